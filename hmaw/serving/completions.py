"""The team's answer as a chat completion, whole or streamed."""

import json
import time
import uuid
from contextlib import suppress
from dataclasses import replace
from typing import Any

from starlette.responses import Response
from starlette.types import Send

from hmaw._util.text import to_text
from hmaw.answers.thoughts import may_open_thoughts, without_thoughts
from hmaw.chat.conversation import with_calls
from hmaw.chat.tool_call import ToolCall
from hmaw.errors import RunError
from hmaw.serving.errors import ApiError, json_response, limit_too_low
from hmaw.serving.runner import TeamQuery, TeamRunner

_EVENT_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


async def unstreamed(runner: TeamRunner, query: TeamQuery, name: str, send: Send) -> Response:
    text, calls, finish, usage = await _answer(runner, query)
    message = {"role": "assistant", "content": text} | ({"content": text or None, "tool_calls": calls} if calls else {})
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return json_response(_heading("chat.completion", name, query) | {"choices": [choice], "usage": usage})


async def streamed(runner: TeamRunner, query: TeamQuery, name: str, with_usage: bool, send: Send) -> None:
    """Stream the answer. Nothing is sent before its first words, so an early failure gets its own HTTP status."""
    stream = _Stream(send, _heading("chat.completion.chunk", name, query), is_metered=runner.limits.limits_cost)
    try:
        # Words that were sent could not be taken back if they proved to begin a stop sequence.
        is_held = query.stop or query.offers_tools
        text, calls, finish, usage = await _answer(runner, query if is_held else replace(query, listener=stream))
        await stream.say(text.removeprefix(stream.said) if text.startswith(stream.said) else "")
        delta = {"tool_calls": [{"index": place, **call} for place, call in enumerate(calls)]} if calls else {}
        await stream.event(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])
        if with_usage:
            await stream.event(choices=[], usage=usage)
        await stream.end("[DONE]")
    except Exception as failure:
        if not stream.is_open:
            raise
        await stream.end(json.dumps(ApiError.of(failure).body))
    finally:
        stream.is_over = True


async def _answer(runner: TeamRunner, query: TeamQuery) -> tuple[str, list[dict[str, Any]], str, dict[str, int]]:
    """Run the team. Return its text (JSON for several outputs), any tool calls, the finish reason and the tokens."""
    result, outputs, usage, is_cut_off = await runner.run(query)
    tokens = {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens}
    tokens["total_tokens"] = sum(tokens.values())
    text = to_text(*outputs.values()) if len(outputs) == 1 else to_text(outputs)
    calls = [call for turn in result.transcript.final[:1] for call in turn.tool_calls if call.is_open]
    if calls and query.offers_tools:
        return text.removesuffix(with_calls("", calls)).strip(), list(map(_tool_call, calls)), "tool_calls", tokens
    stops = [text.index(stop) for stop in query.stop if stop in text]
    text = text[: min(stops, default=None)]
    if runner.speakers and result.transcript.final:
        runner.speakers.note(query.messages, text, result.transcript.final[0].agent)
    if stops:
        return text, [], "stop", tokens
    if query.max_tokens and len(text.split()) > query.max_tokens and not runner.team.runs_here:
        raise limit_too_low()
    return text, [], "length" if is_cut_off else "stop", tokens


def _tool_call(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": to_text(call.arguments)}
    return {"id": f"call_{uuid.uuid4().hex[:24]}", "type": "function", "function": function}


def _heading(kind: str, name: str, query: TeamQuery) -> dict[str, Any]:
    return {"id": query.id, "object": kind, "created": int(time.time()), "model": name}


class _Stream:
    """Server-sent events. Like a whole reply, they leave out a model's thoughts and the space around its answer.

    A reply that `is_metered` is read to its end even if its client leaves, because only its end says what it cost.
    """

    def __init__(self, send: Send, heading: dict[str, Any], *, is_metered: bool) -> None:
        self._send, self._heading, self._held, self.said = send, heading, "", ""
        self.is_open = self.is_over = False
        self._is_metered = is_metered

    async def send(self, chunk: Any) -> None:
        """Take a chunk of the model's reply from DSPy."""
        if self.is_over and self._is_metered:
            return
        if self.is_over:
            raise RunError("Nobody waits for this reply.")  # It closes the connection to the model.
        self._held += "".join(choice.delta.content or "" for choice in getattr(chunk, "choices", ()))
        if not self.is_open:
            if may_open_thoughts(visible := without_thoughts(self._held)):
                return
            self._held = self._held[self._held.rindex(visible) :]
        if text := self._held.rstrip():
            self._held = self._held[len(text) :]
            await self.say(text)

    async def say(self, text: str) -> None:
        if not self.is_open:
            self.is_open = True
            await self._send({"type": "http.response.start", "status": 200, "headers": _EVENT_HEADERS})
            await self.event(
                choices=[{"index": 0, "delta": {"role": "assistant", "content": ""}, "finish_reason": None}]
            )
        if text:
            self.said += text
            await self.event(choices=[{"index": 0, "delta": {"content": text}, "finish_reason": None}])

    async def event(self, **parts: Any) -> None:
        await self._write(json.dumps(self._heading | parts), more=True)

    async def end(self, data: str) -> None:
        self.is_over = True
        await self._write(data, more=False)

    async def _write(self, data: str, more: bool) -> None:
        with suppress(OSError):  # Its client has left, which cancels the wait for its run.
            await self._send({"type": "http.response.body", "body": f"data: {data}\n\n".encode(), "more_body": more})
