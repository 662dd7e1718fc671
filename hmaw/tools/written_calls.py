"""Read the tool calls that a model wrote in its text."""

import re
from collections.abc import Collection
from typing import Any

from hmaw._util.text import is_closed, to_text
from hmaw.answers import without_thoughts
from hmaw.answers.json_text import json_objects, json_value, unfenced
from hmaw.chat.tool_call import ToolCall

NO_TOOL = "none"

# What chat templates put before a call. A server without a parser for its model leaves it in the text.
_OPENING = re.compile(r"(?<!`)(?:<tool_call>|\[TOOL_CALLS\]|<\|python_tag\|>)(?=\s*(?:[\[{<`]|\w+\s*[\n<(\[{]|\Z))")
_SENTENCE = re.compile(r"^[^\W\d].*(?<![{}\[\]>,\s])[ \t]*$", re.MULTILINE)


def asked_for(reply: str) -> list[ToolCall]:
    """Read the calls in a reply that was asked for its next call. A sentence that only mentions one makes none.

    Raises ValueError if they cannot be read safely.
    """
    text = without_thoughts(reply)
    calls = _calls_in(text, json_objects(text))
    if len(calls) > 1:
        set_apart = _calls_in(text, json_objects(_SENTENCE.sub("", text)))
        calls = set_apart if set_apart and all(call in calls for call in set_apart) else calls[-1:]
    return [call for call in calls if call.name != NO_TOOL]


def left_in(reply: str, names: Collection[str]) -> list[ToolCall]:
    """Read the native calls that a server left unparsed: in a chat template's markup, or as the whole reply.

    Raises ValueError if they cannot be read safely.
    """
    text = without_thoughts(reply)
    openings = [found for found in _OPENING.finditer(text) if text.count("```", 0, found.start()) % 2 == 0]
    if openings:
        text = text[openings[0].start() :]
        if calls := _calls_in(text, json_objects(text)):
            return calls
        raise ValueError("Its tool call is not JSON.")
    opening = re.match(r'\[?\s*\{\s*"(?:name|tool)":\s*"([^"]+)",\s*"(?:arguments|parameters)"', unfenced(text))
    return _calls_in(text, json_objects(text)) if opening and opening[1] in names else []


def _calls_in(text: str, objects: list[dict[str, Any]]) -> list[ToolCall]:
    # Small models leave out the outermost brace. The arguments are whole if their own is there.
    if objects and not (is_closed(text) or re.search(r"\}[\s`]*(?:</tool_call>)?\Z", text)):
        raise ValueError("Its tool call is cut off.")
    calls = []
    for found in objects:
        arguments = found.get("arguments", found.get("parameters"))
        name = found.get("tool") or (found.get("name") if arguments is not None or len(found) == 1 else None)
        arguments = json_value(arguments) if isinstance(arguments, str) and arguments.strip() else arguments
        if name:
            calls.append(ToolCall(to_text(name), arguments if isinstance(arguments, dict) else {}))
    return calls
