"""An input that is sent as the very messages it holds, tool calls included."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import dspy
from dspy import lm15
from pydantic_core import core_schema

from hmaw._context import Key
from hmaw._util.text import clip, to_text
from hmaw.chat.formats import ChatMessage, image_url, messages_in, tools_in
from hmaw.chat.lines import SYSTEM_ROLES, Line, as_text, read_message, system_text
from hmaw.chat.tool_call import ToolCall
from hmaw.errors import InputError
from hmaw.signatures import Signature

_SENT = ("role", "content", "tool_calls", "tool_call_id")
NOTHING = "(empty)"  # Stands for a text that is empty, which Anthropic refuses.

# The agent that wrote the last reply of the conversation that is being answered, where that is known.
LAST_SPEAKER = Key[str]("hmaw_last_speaker", "")


class Conversation(list[ChatMessage]):
    """OpenAI's chat messages, up to the assistant's next turn.

    Attributes:
        tools: The definitions of the tools that the assistant may call. hmaw offers them, and runs none.
        memo: A cache with an entry for each message, which a conversation's `openings` share.
    """

    tools: Sequence[ChatMessage] = ()
    memo: list[str] | None = None

    @classmethod
    def of(cls, messages: Any, tools: Sequence[ChatMessage] = ()) -> Self:
        """Convert `messages`, in any form of chat, and check that they can be sent. A text is from the user."""
        if isinstance(messages, cls) and not tools:
            return messages
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        if not isinstance(messages, list):
            raise InputError(f"A conversation is a list of messages; got {clip(to_text(messages), 60)!r}.")
        conversation = cls(map(_without_extras, messages_in(messages)))
        conversation.tools = tools_in(tools) if tools else ()
        if conversation.request.messages[-1].role == "assistant":
            raise InputError("A conversation must end with the user's message, or with a tool's result.")
        return conversation

    def openings(self, lengths: Iterable[int]) -> Iterator[Self]:
        """Yield a prefix of the conversation for each of `lengths`. All share their messages and one `memo`."""
        memo: list[str] = []
        for length in lengths:
            opening = type(self)(self[:length])
            opening.tools, opening.memo = self.tools, memo
            yield opening

    @property
    def system(self) -> str:
        return system_text(self)

    @property
    def request(self) -> lm15.Request:
        """The tools and the messages in DSPy's form, without the system messages."""
        said = (_without_empty_text(message) for message in self if message["role"] not in SYSTEM_ROLES)
        return _read(_with_distinct_ids(filter(None, said)), self.tools)

    def as_text(self, attachments: dict[str, dspy.Type]) -> str:
        """Write it out for a judge or a reflector. Each image is named in the text, and added to `attachments`."""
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
    """Return the name of the input that is a `Conversation`, if there is one."""
    return next((name for name, field in signature.input_fields.items() if field.annotation is Conversation), None)


def _without_extras(message: ChatMessage) -> ChatMessage:
    """Drop the keys that a log added. A tool's result that answers no call id becomes a user's message."""
    if message["role"] == "tool" and "tool_call_id" not in message:
        return {"role": "user", "content": message["content"]}
    return {key: message[key] for key in _SENT if key in message}


def _without_empty_text(message: ChatMessage) -> ChatMessage | None:
    """Drop empty text from a message. Return None for a reply with no text and no tool call."""
    content = message["content"]
    if isinstance(content, list):
        content = [part for part in content if part.get("text", NOTHING).strip()]
    elif not (content or "").strip():
        content = None
    if content or message.get("tool_calls"):
        return message | {"content": content or None}
    return None if message["role"] == "assistant" else message | {"content": NOTHING}


def _with_distinct_ids(messages: Iterable[ChatMessage]) -> list[ChatMessage]:
    """Number each later use of a tool call's id, and give its result the same. Anthropic refuses a repeat."""
    uses, awaited, renamed = Counter[str](), defaultdict[str, list[str]](list), []
    for message in messages:
        if "tool_calls" in message:
            awaited.clear()
            calls = []
            for call in message["tool_calls"]:
                key = call["id"]
                while uses[key]:
                    uses[call["id"]] += 1
                    key = f"{call['id']}_{uses[call['id']]}"
                uses[key] += 1
                awaited[call["id"]].append(key)
                calls.append(call | {"id": key})
            message = message | {"tool_calls": calls}
        elif keys := awaited.get(message.get("tool_call_id", "")):
            message = message | {"tool_call_id": keys.pop(0)}
        renamed.append(message)
    return renamed


def reply_text(message: Mapping[str, Any]) -> str:
    """Write a message's text, and then a line for each tool that it calls."""
    text = read_message({"role": message["role"], "content": message.get("content")}).text
    return with_calls(text, calls_in(message))


def calls_in(message: Mapping[str, Any]) -> list[ToolCall]:
    if not message.get("tool_calls"):
        return []
    (reply,) = _read([{"role": "assistant", "content": None, "tool_calls": message["tool_calls"]}]).messages
    return [ToolCall(part.name, dict(part.input)) for part in reply.parts if isinstance(part, lm15.ToolCallPart)]


def with_calls(text: str, calls: Sequence[ToolCall]) -> str:
    return "\n".join(filter(None, [text, *(call.request for call in calls)]))


def _read(messages: list[ChatMessage], tools: Sequence[ChatMessage] = ()) -> lm15.Request:
    try:
        return lm15.request_from_openai_chat({"model": "-", "messages": messages} | ({"tools": tools} if tools else {}))
    except (AttributeError, LookupError, TypeError, ValueError, lm15.LM15Error) as error:
        raise InputError(f"These messages cannot be sent: {clip(str(error), 200)}") from None


def _image_urls(message: Mapping[str, Any]) -> list[str]:
    parts = content if isinstance(content := message.get("content"), list) else []
    return [image_url(part) for part in parts if isinstance(part, Mapping) and "image_url" in part]
