"""An agent's inputs as the messages of a request."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dspy
import pydantic
from dspy import lm15
from pydantic.fields import FieldInfo

from hmaw._dspy import format_field_value, parts_from_text
from hmaw._util.text import fix_surrogates, to_text
from hmaw.chat.conversation import Conversation
from hmaw.chat.formats import is_chat, messages_in
from hmaw.chat.lines import SYSTEM_ROLES, read_message, system_text
from hmaw.errors import InputError
from hmaw.prompting.templates import filled, placeholders_in

Fields = Mapping[str, FieldInfo]


def heading(name: str) -> str:
    return f"{name.replace('_', ' ').strip().capitalize()}:"


def with_placeholders_filled(template: str, fields: Fields, values: Mapping[str, Any]) -> tuple[str, Fields]:
    """Fill the template, and return it with the inputs left for the request, which always keeps at least one."""
    placed = [
        name for name in placeholders_in(template) if name in fields and fields[name].annotation is not Conversation
    ]
    if media := [name for name in placed if _holds_media(values.get(name))]:
        raise InputError(f"Only text can fill a placeholder, and {media[0]} is not text. Take {{{media[0]}}} out.")
    texts = {name: "" if values.get(name) is None else _text_of(name, fields[name], values[name]) for name in placed}
    left = {name: field for name, field in fields.items() if name not in placed}
    return filled(template, texts), left or dict(list(fields.items())[-1:])


def _from_conversation(name: str, fields: Fields, values: Mapping[str, Any]) -> tuple[str, list[lm15.Message]]:
    """Send a `Conversation` as its own messages, and any other inputs after it as the user's."""
    conversation = Conversation.of(values[name])
    messages = list(conversation.request.messages)
    others = {key: field for key, field in fields.items() if key != name and values.get(key) is not None}
    if others:
        parts = _request(others, values).parts
        if messages[-1].role == "user":
            parts = (*messages.pop().parts, lm15.TextPart("\n\n"), *parts)
        messages.append(_from_user(parts))
    return conversation.system, messages


def messages_for(fields: Fields, values: Mapping[str, Any], said: str | None = None) -> tuple[str, list[lm15.Message]]:
    """Return a request's system text and messages. A text input that holds a chat is sent as messages.

    A demonstration cannot change the system text that was `said` already. If its own differs, that opens its turns.
    """
    if logged := [name for name, field in fields.items() if field.annotation is Conversation and name in values]:
        return _from_conversation(logged[0], fields, values)
    texts = (name for name, field in fields.items() if field.annotation is str)
    name = next((name for name in texts if isinstance(values.get(name), list) and is_chat(values[name])), None)
    if name is None:
        return "", [_request(fields, values)]
    chat = messages_in(values[name])
    system = system_text(chat)
    *earlier, last = _alternating(chat, opening="" if said in (None, system) else system)
    request = _request(fields, dict(values.items()) | {name: last.text})
    return system, [*(block.message() for block in earlier), last.with_images(request)]


def _request(fields: Fields, values: Mapping[str, Any]) -> lm15.Message:
    """Make the user's message: a lone input as it is, or several under headings. Text never becomes an image."""
    parts: list[Any] = []
    for name, field in fields.items():
        if (value := values.get(name)) is None:
            continue
        if len(fields) > 1:
            parts.append(lm15.TextPart(("\n\n" if parts else "") + f"{heading(name)}\n"))
        text = _text_of(name, field, value)
        parts += parts_from_text(text) if _holds_media(value) else [lm15.TextPart(text)]
    return _from_user(parts)


def _text_of(name: str, field: FieldInfo, value: Any) -> str:
    """Write an input as text, with a list's objects as JSON. Refuse a value that has no text."""
    if kind := _textless_type(value):
        raise InputError(f"The input {name} holds a value of the type {kind.__name__}, which has no text to send.")
    if isinstance(value, list) and field.annotation is str and not _holds_media(value):
        value = list(map(to_text, value))
    return fix_surrogates(format_field_value(field, value))


def _textless_type(value: Any) -> type | None:
    """Find the type of any part of `value` that would be written as "<… at 0x…>"."""
    if isinstance(value, str | int | float | pydantic.BaseModel):
        return None
    if isinstance(value, list | tuple | Mapping):
        return next(filter(None, map(_textless_type, value.values() if isinstance(value, Mapping) else value)), None)
    return type(value) if re.fullmatch(r"<.* at 0x\w+>", to_text(value)) else None


def _from_user(parts: Sequence[Any]) -> lm15.Message:
    if all(isinstance(part, lm15.TextPart) for part in parts):
        return lm15.Message.user("".join(part.text for part in parts))
    return lm15.Message.user(tuple(parts))


def _holds_media(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_media, value))
    return bool(dspy.Type.extract_custom_type_from_annotation(type(value)))


@dataclass
class _Block:
    """All that one side says before the other speaks. Some servers insist that the two sides alternate."""

    is_reply: bool
    text: str = ""
    images: tuple[dspy.Image, ...] = ()

    def message(self) -> lm15.Message:
        return lm15.Message.assistant(self.text) if self.is_reply else self.with_images(lm15.Message.user(self.text))

    def with_images(self, message: lm15.Message) -> lm15.Message:
        parts = [part for image in self.images for part in image.format()]
        return lm15.Message.user((*message.parts, *parts)) if parts else message


def _alternating(messages: Sequence[Mapping[str, Any]], opening: str = "") -> list[_Block]:
    """Merge messages into blocks that alternate and end with the user's, who is given `opening` and tools' results."""
    blocks = [_Block(False, opening)] if opening else []
    for message in messages:
        if message["role"] in SYSTEM_ROLES:
            continue
        is_reply = message["role"] == "assistant"
        if not blocks or blocks[-1].is_reply != is_reply:
            blocks.append(_Block(is_reply))
        parts = message["content"] if isinstance(message["content"], list) else [message["content"] or ""]
        images = [part for part in parts if isinstance(part, Mapping) and part.get("type") == "image_url"]
        text = read_message({**message, "content": [part for part in parts if part not in images]}).text
        if message["role"] == "tool":
            text = f"Tool result:\n{text}"
        blocks[-1].text = "\n\n".join(filter(None, [blocks[-1].text, text]))
        blocks[-1].images += tuple(dspy.Image(part["image_url"]["url"]) for part in images if not is_reply)
    if not blocks or blocks[-1].is_reply:
        blocks.append(_Block(False))
    return blocks
