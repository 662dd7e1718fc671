"""An input that is sent as the very messages it holds, tool calls included."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Self

import dspy
from dspy import lm15
from pydantic_core import core_schema

from hmaw._util.chat import SYSTEM_ROLES, Line, as_text, read_message
from hmaw._util.conversations import system_text
from hmaw._util.text import clip, to_text
from hmaw.errors import InputError
from hmaw.signatures import Signature
from hmaw.tools.toolbox import ToolCall

Message = dict[str, Any]

_SENT = ("role", "content", "tool_calls", "tool_call_id")
_IMAGE_URL = re.compile(r"data:image/[\w.+-]+;base64,.|https?://.")


class Conversation(list[Message]):
    """OpenAI's chat messages, up to the assistant's next turn.

    Attributes:
        tools: The definitions of the tools that the assistant may call. hmaw offers them, and runs none.
    """

    tools: Sequence[Message] = ()

    @classmethod
    def of(cls, messages: Any, tools: Sequence[Message] = ()) -> Self:
        """Check that `messages` can be sent. A text is one message from the user."""
        if isinstance(messages, cls) and not tools:
            return messages
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        if not (isinstance(messages, list) and all(isinstance(each, Mapping) for each in messages)):
            raise InputError(f"A conversation is a list of messages; got {clip(to_text(messages), 60)!r}.")
        conversation = cls(map(sendable, messages))
        conversation.tools = tools
        if conversation.request.messages[-1].role == "assistant":
            raise InputError("A conversation must end with the user's message, or with a tool's result.")
        return conversation

    @property
    def system(self) -> str:
        return system_text(self)

    @property
    def request(self) -> lm15.Request:
        """The tools and the messages in DSPy's form, without the system messages."""
        return _read([message for message in self if message["role"] not in SYSTEM_ROLES], self.tools)

    def as_text(self, attachments: dict[str, dspy.Type]) -> str:
        """For a judge or a reflector to read. Its images are named in the text, and added to `attachments`."""
        lines = []
        for message in self:
            texts = [reply_text(message)]
            for url in _image_urls(message):
                name = f"attachment_{len(attachments) + 1}"
                attachments[name] = dspy.Image(url)
                texts.append(f"({name.replace('_', ' ')})")
            lines.append(Line(message["role"], "\n".join(texts)))
        return as_text(lines)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        given = core_schema.union_schema([core_schema.list_schema(core_schema.dict_schema()), core_schema.str_schema()])
        return core_schema.no_info_wrap_validator_function(
            lambda value, check: cls.of(value if isinstance(value, cls) else check(value)), given
        )


def conversation_input(signature: Signature) -> str | None:
    """The name of the input that is a `Conversation`, if one is."""
    return next((name for name, field in signature.input_fields.items() if field.annotation is Conversation), None)


def sendable(message: Mapping[str, Any]) -> Message:
    """A message without what a log may add to it."""
    if not isinstance(message.get("role"), str):
        raise InputError(f"A message is an object with a role and content; got {clip(to_text(message), 60)!r}.")
    _image_urls(message)  # Refuses the path of a file.
    return {"role": message["role"], "content": None} | {
        key: message[key] for key in _SENT if message.get(key) not in (None, [])
    }


def image_url(part: Mapping[str, Any]) -> str:
    """The address in a message's image part. Only the model's provider fetches it, and it cannot name a file."""
    given = part.get("image_url")
    url = given.get("url") if isinstance(given, Mapping) else given
    if not (isinstance(url, str) and _IMAGE_URL.match(url)):
        raise InputError("An image's url must be an http(s) address, or data:image/...;base64.")
    return url


def reply_text(message: Mapping[str, Any]) -> str:
    """A message's text, then a line for each tool that it calls."""
    text = read_message({"role": message["role"], "content": message.get("content")}).text
    return with_calls(text, calls_in(message))


def calls_in(message: Mapping[str, Any]) -> list[ToolCall]:
    if not message.get("tool_calls"):
        return []
    (reply,) = _read([{"role": "assistant", "content": None, "tool_calls": message["tool_calls"]}]).messages
    return [ToolCall(part.name, dict(part.input)) for part in reply.parts if isinstance(part, lm15.ToolCallPart)]


def with_calls(text: str, calls: Sequence[ToolCall]) -> str:
    return "\n".join(filter(None, [text, *(call.request for call in calls)]))


def _read(messages: list[Message], tools: Sequence[Message] = ()) -> lm15.Request:
    try:
        return lm15.request_from_openai_chat({"model": "-", "messages": messages} | ({"tools": tools} if tools else {}))
    except (AttributeError, LookupError, TypeError, ValueError, lm15.LM15Error) as error:
        raise InputError(f"These messages cannot be sent: {clip(str(error), 200)}") from None


def _image_urls(message: Mapping[str, Any]) -> list[str]:
    parts = content if isinstance(content := message.get("content"), list) else []
    return [image_url(part) for part in parts if isinstance(part, Mapping) and "image_url" in part]
