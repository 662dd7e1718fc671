"""Turns from an outside system's requests and replies. A tool loop's several requests make one turn."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import json_repair

from hmaw._util.text import to_json, to_text
from hmaw.chat.lines import SYSTEM_ROLES, as_text, read_message
from hmaw.chat.tool_call import ToolCall
from hmaw.transcript import Turn
from hmaw.turns.recording import Recording
from hmaw.usage import Usage


@dataclass(eq=False)
class TurnDraft:
    """A turn in progress. `waiting` has the ids of the tool calls whose results its agent may yet read."""

    turn: Turn
    said: str = ""
    tools: dict[str, ToolCall] = field(default_factory=dict)
    waiting: set[str] = field(default_factory=set)
    usage: Usage = field(default_factory=Usage)
    ended: float | None = None
    error: str | None = None


class TurnBuilder:
    """Builds turns from requests and replies. `names` gives each agent's name within the outermost team."""

    def __init__(self, run: Recording, names: Mapping[str, str]) -> None:
        self.drafts: list[TurnDraft] = []
        self._run, self._names, self._flushed = run, names, 0

    def begin(self, agent: str, messages: Any, model: str) -> TurnDraft:
        listed = [{"role": "user", "content": messages}] if isinstance(messages, str) else list(map(_plain, messages))
        name, lines = self._names.get(agent, agent), [read_message(message) for message in listed]
        results = {str(sent.get("tool_call_id")): line.text for sent, line in zip(listed, lines, strict=True)}
        for key, text in results.items():
            self.tool_result(key, text)
        answered = [draft for draft in self.drafts if draft.waiting & results.keys()]
        for draft in answered:
            draft.waiting = set()
        if own := [draft for draft in answered if draft.turn.agent == name]:
            own[-1].ended = None
            return own[-1]
        incoming = [line for line in lines if line.role not in SYSTEM_ROLES] or lines
        # A framework does not say whom an agent read, but their words are in its request.
        everything = "\n".join(line.text for line in lines)
        read = [draft for draft in self.drafts if draft in answered or (draft.said and draft.said in everything)]
        turn = Turn(
            agent=name,
            round=self._run.next_round(name),
            reads=tuple(draft.turn.id for draft in read) or self._run.reads,
            inputs={"input": incoming[0].text if len(incoming) == 1 else as_text(incoming)},
            model=model,
            started=time.time(),
        )
        self.drafts.append(TurnDraft(turn))
        return self.drafts[-1]

    def end(self, draft: TurnDraft, reply: Any) -> None:
        message = _plain(reply) if isinstance(reply, Mapping) or hasattr(reply, "role") else {"content": reply}
        content = message.get("content") or ""
        content = content if isinstance(content, str | list) else to_text(content)
        draft.said = read_message({"role": "assistant", "content": content}).text.strip() or draft.said
        for call in message.get("tool_calls") or ():
            given = call["function"]["arguments"]
            arguments = json_repair.loads(given) if isinstance(given, str) else given
            draft.tools[call["id"]] = ToolCall(
                call["function"]["name"], arguments if isinstance(arguments, dict) else {}
            )
            draft.waiting.add(call["id"])
        self.flush()

    def tool_result(self, key: str, text: str) -> None:
        for draft in self.drafts:
            if key in draft.tools and draft.tools[key].result is None:
                draft.tools[key] = replace(draft.tools[key], result=text)

    def flush(self, *, everything: bool = False) -> None:
        """Add the finished turns to the transcript, in the order in which they began."""
        for draft in self.drafts[self._flushed :]:
            if not everything and (draft.ended is None or draft.waiting):
                return
            self._flushed += 1
            self._run.add(
                replace(
                    draft.turn,
                    outputs={} if draft.error or not draft.said else {"output": draft.said},
                    tool_calls=tuple(draft.tools.values()),
                    usage=draft.usage,
                    seconds=(draft.ended or time.time()) - draft.turn.started,
                    error=draft.error,
                )
            )


def assistant_message(text: Any, calls: list[tuple[str, str, Any]]) -> dict[str, Any]:
    """An OpenAI message with tool calls, each as its id, its name and its arguments."""
    listed = [{"id": key, "function": {"name": name, "arguments": arguments}} for key, name, arguments in calls]
    return {"role": "assistant", "content": text, "tool_calls": listed}


def _plain(message: Any) -> dict[str, Any]:
    return to_json(message.model_dump() if hasattr(message, "model_dump") else dict(message))
