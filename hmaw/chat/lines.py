"""Conversations as OpenAI's chat messages."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from hmaw._util.text import to_text
from hmaw.errors import InputError

SYSTEM_ROLES = ("system", "developer")
_ROLES = (*SYSTEM_ROLES, "user", "assistant", "tool")


class Line(NamedTuple):
    """One message, as text."""

    role: str
    text: str


def read_message(message: Any, *, text_only: bool = False) -> Line:
    """Read a message as text. Other parts and tool calls are noted in brackets, or refused with `text_only`."""
    message = message.model_dump() if hasattr(message, "model_dump") else message
    if not (isinstance(message, Mapping) and isinstance(message.get("role"), str)):
        raise InputError(f"A message is an object with a role and content; got {to_text(message)[:60]!r}.")
    content = message.get("content") or message.get("refusal") or []
    parts = content if isinstance(content, list) else [content]
    texts = [_text_of(part, text_only) for part in parts]
    if calls := message.get("tool_calls") or message.get("function_call"):
        if text_only:
            raise InputError("Tool calls cannot be read here. Send text only.")
        texts.append(f"[calls {to_text(calls)}]")
    return Line(message["role"], "\n".join(texts))


def is_conversation(value: Any) -> bool:
    """Whether `value` is a list of messages in OpenAI's form. `formats.is_chat` accepts every form."""
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(each, Mapping) and each.get("role") in _ROLES and "content" in each for each in value)
    )


def as_text(lines: Iterable[Line]) -> str:
    """Write out a conversation. Each speaker's words are indented, so that none can pose as another speaker."""
    return "\n".join(f"{' '.join(line.role.split())}:\n{textwrap.indent(line.text, '  ')}" for line in lines)


def _text_of(part: Any, text_only: bool) -> str:
    text = part.get("text", part.get("refusal")) if isinstance(part, Mapping) else part
    if isinstance(text, str):
        return text.encode(errors="replace").decode()  # JSON can hold half of a character, and no model takes that.
    kind = part.get("type") if isinstance(part, Mapping) else type(part).__name__
    if text_only:
        raise InputError(f"Content of the type {to_text(kind)[:40]} cannot be read here. Send text only.")
    return f"[{kind}]"


def system_text(messages: Sequence[Mapping[str, Any]]) -> str:
    return "\n\n".join(read_message(message).text for message in messages if message["role"] in SYSTEM_ROLES)
