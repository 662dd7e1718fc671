"""Read what was said, from chat messages or from a transcript, to take notes on it."""

from collections.abc import Mapping
from typing import Any

from hmaw._util.text import fields_as_text
from hmaw.chat.lines import Line, read_message
from hmaw.errors import InputError
from hmaw.transcript import Result, Turn


def lines_of(conversation: Any) -> list[Line]:
    """Read chat messages or a transcript, also from a request, a result, or the output of `hmaw ask --json`."""
    if isinstance(conversation, Result):
        conversation = conversation.transcript
    elif isinstance(conversation, Mapping):
        conversation = conversation.get("messages") or conversation.get("transcript")
    lines: list[Line] = []
    asked: list[Any] = []
    for item in conversation if isinstance(conversation, list | tuple) else ():
        turn = item.to_dict() if isinstance(item, Turn) else item
        if not (isinstance(turn, Mapping) and "agent" in turn and isinstance(turn.get("outputs"), dict)):
            lines.append(read_message(item))
            continue
        # Only what came from outside the team, and only once.
        inputs = turn.get("inputs") if isinstance(turn.get("inputs"), dict) and not turn.get("reads") else None
        if inputs and inputs not in asked:
            asked.append(inputs)
            lines.append(Line("user", fields_as_text(inputs)))
        lines += [Line("tool", fields_as_text({"call": call})) for call in turn.get("tool_calls") or ()]
        said = f"[failed: {turn['error']}]" if turn.get("error") else fields_as_text(turn["outputs"])
        lines.append(Line(str(turn["agent"]), said))
    if not lines:
        raise InputError("A conversation is a list of chat messages, each with a role and content, or a transcript.")
    return lines
