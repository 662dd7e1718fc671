"""A script, and the record of the requests that it answered."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from hmaw._util.text import to_text
from hmaw.errors import RunError


@dataclass(frozen=True)
class Chat:
    """One request. `body` is its chat-completions JSON."""

    body: dict[str, Any]

    @property
    def messages(self) -> list[dict[str, Any]]:
        return self.body["messages"]

    @property
    def system(self) -> str:
        return "\n\n".join(to_text(message["content"]) for message in self.messages if message["role"] == "system")

    @property
    def last(self) -> str:
        """The final message, which holds the inputs."""
        return to_text(self.messages[-1]["content"])

    @property
    def text(self) -> str:
        """Every message, joined."""
        return "\n\n".join(to_text(message.get("content") or "") for message in self.messages)

    @property
    def tools(self) -> list[str]:
        """The names of the tools that it offers natively."""
        return [tool["function"]["name"] for tool in self.body.get("tools") or ()]

    @property
    def tool_results(self) -> list[str]:
        """What the native tool calls so far returned."""
        return [to_text(message["content"]) for message in self.messages if message["role"] == "tool"]


@dataclass(frozen=True)
class Fault:
    """A reply that is an HTTP error, such as `Fault(429, retry_after=1)`."""

    status: int
    message: str = "A scripted fault."
    retry_after: float | None = None


class UseTool:
    """A reply that calls a tool, such as `UseTool("add", a=1, b=2)`: natively where that is offered, else in text."""

    def __init__(self, name: str, /, **arguments: Any) -> None:
        self.name, self.arguments = name, arguments


Script: TypeAlias = str | dict[str, Any] | Fault | UseTool | Sequence[Any] | Callable[[Chat], Any]


class Player:
    """Answers chats from a script: one reply, a list of replies in order, or a function of the `Chat`.

    A reply is text, a `Fault`, a `UseTool`, or data to send as JSON. A word counts as a token, and `max_tokens` cuts
    a reply off.
    """

    def __init__(self, script: Script, latency: float) -> None:
        self.requests: list[Chat] = []
        self.peak_concurrency = 0
        self._script, self._latency = script, latency
        self._lock, self._in_flight = threading.Lock(), 0

    def answer(self, body: dict[str, Any]) -> dict[str, Any] | Fault:
        """Make the chat completion for a request's `body`."""
        chat = Chat(body)
        with self._lock:
            number = len(self.requests)
            self.requests.append(chat)
            self._in_flight += 1
            self.peak_concurrency = max(self.peak_concurrency, self._in_flight)
        try:
            time.sleep(self._latency)
            reply = self._reply(chat, number)
        finally:
            with self._lock:
                self._in_flight -= 1
        return reply if isinstance(reply, Fault) else _completion(chat, reply)

    def _reply(self, chat: Chat, number: int) -> Any:
        if callable(self._script):
            return self._script(chat)
        if not isinstance(self._script, list | tuple):
            return self._script
        if number >= len(self._script):
            raise RunError(f"The script has {len(self._script)} replies, and this is request {number + 1}.")
        return self._script[number]


def _completion(chat: Chat, reply: Any) -> dict[str, Any]:
    text = to_text({"tool": reply.name, "arguments": reply.arguments} if isinstance(reply, UseTool) else reply)
    limit = chat.body.get("max_tokens") or chat.body.get("max_completion_tokens")
    finish = "stop"
    if limit and len(text.split()) > limit:
        text, finish = " ".join(text.split()[:limit]), "length"
    read, written = len(chat.text.split()), len(text.split())
    message: dict[str, Any] = {"role": "assistant", "content": text}
    if isinstance(reply, UseTool) and chat.tools:
        function = {"name": reply.name, "arguments": to_text(reply.arguments)}
        call = {"index": 0, "id": f"call_{len(chat.messages)}", "type": "function", "function": function}
        message, finish = message | {"content": None, "tool_calls": [call]}, "tool_calls"
    return {
        "id": "scripted",
        "object": "chat.completion",
        "created": 0,
        "model": chat.body["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
    }
