"""Rows that are conversations: OpenAI's messages, ShareGPT's conversations, and Inspect's input and target."""

import warnings
from collections.abc import Mapping
from typing import Any

from hmaw._util.chat import as_text, read_message
from hmaw._util.text import normalise
from hmaw.answers import without_thoughts
from hmaw.evals.data.cells import structured
from hmaw.evals.data.layouts.table import Table

Message = dict[str, Any]

ROLES = {"human": "user", "prompter": "user", "gpt": "assistant", "chatgpt": "assistant", "bot": "assistant"}
ROLES |= {"model": "assistant", "ai": "assistant", "developer": "system", "function": "tool", "observation": "tool"}
_REPLIES = ("completion", "output", "response")
_VERDICTS = ("label", "target", "ideal", "answer", "expected", "gold", "class")


def read(table: Table, has_history: bool) -> None:
    """The last reply becomes the label, unless another column is. What came before it is the input.

    A signature that `has_history` says for itself what becomes of earlier turns.
    """
    chats = {name: found for name in table.headings if (found := _conversations(table, name))}
    if not table.labels and len(chats) > 1:
        table.labels = [name for name in chats if name in _REPLIES][:1]
    for name in [name for name in table.labels if name in chats]:
        is_read_too = len(chats) == 1 and not table.inputs
        if is_read_too:
            table.labels.remove(name)
            return _split(table, name, chats[name])
        for row, messages in zip(table.rows, chats.pop(name), strict=True):
            row[name] = _reply_in(messages) if messages else row.get(name)
    read_ones = [name for name in chats if name in table.inputs or not table.inputs]
    if read_ones and not has_history:
        _read_input(table, read_ones[0], chats[read_ones[0]])
    return None


def _read_input(table: Table, name: str, chats: list[list[Message]]) -> None:
    replies = [_reply_in(messages) for messages in chats]
    if sum(map(bool, replies)) <= len(replies) / 2:
        if not table.labels and any(messages and messages[-1]["role"] == "assistant" for messages in chats):
            warnings.warn(
                f"Most conversations of {table.origin} end in no reply of text, so none is taken for a label. "
                "The assistant's last turns and tool calls are not sent.",
                stacklevel=5,
            )
        table.inputs = table.inputs or [name, *(each for each in ("choices", "options") if each in table.headings)]
        for row, messages in zip(table.rows, chats, strict=True):
            if messages:
                row[name] = _request_in(messages)
        return
    label = next(iter(table.labels), None) or next((each for each in _VERDICTS if each in table.headings), None)
    if label is None or _is_in_replies(table, label, replies):
        _split(table, name, chats, label)
        return
    if not table.labels:
        warnings.warn(
            f"Took {label} for a verdict on each whole conversation. To learn the last reply, give --label {name}.",
            stacklevel=5,
        )
    table.inputs, table.labels = table.inputs or [name], table.labels or [label]
    for row, messages in zip(table.rows, chats, strict=True):
        row[name] = as_text(map(read_message, messages))


def _split(table: Table, name: str, chats: list[list[Message]], label: str | None = None) -> None:
    """Take each last reply out of the input. It is the label, where there is no other."""
    replies = [_reply_in(messages) for messages in chats]
    for row, messages in zip(table.rows, chats, strict=True):
        system = row.get("system")  # ShareGPT's files may keep it in a column.
        opening = [{"role": "system", "content": system}] if isinstance(system, str) and system.strip() else []
        row[name] = _request_in(messages, opening)
    if "system" in table.headings and "system" not in table.inputs:
        table.remove("system")
    label = label or table.add(f"the last reply of {table.headings[name]}", replies, "answer", "reply")
    table.inputs, table.labels = table.inputs or [name], table.labels or [label]


def _is_in_replies(table: Table, label: str, replies: list[str]) -> bool:
    said = (normalise(row.get(label)) in normalise(reply) for row, reply in zip(table.rows, replies, strict=True))
    return sum(said) >= 0.9 * sum(map(bool, replies))


def _reply_in(messages: list[Message]) -> str:
    is_reply = messages and messages[-1]["role"] == "assistant" and not messages[-1].get("is_call")
    return without_thoughts(read_message(messages[-1]).text) if is_reply else ""


def _request_in(messages: list[Message], opening: list[Message] | None = None) -> list[Message] | str:
    """The turns up to the assistant's last. One message of text is just that text."""
    turns = [*(opening or ()), *({"role": each["role"], "content": each["content"]} for each in messages)]
    while turns and turns[-1]["role"] == "assistant":
        turns.pop()
    if all(turn["role"] == "system" for turn in turns):
        return ""
    return turns[0]["content"] if len(turns) == 1 and isinstance(turns[0]["content"], str) else turns


def _conversations(table: Table, name: str) -> list[list[Message]] | None:
    """Each row's messages, if the column holds conversations. A row that has none gets an empty list."""
    chats = [_messages(structured(row.get(name))) for row in table.rows]
    is_mixed = name == "input" and any(chats)  # Inspect's may be text in some rows.
    return chats if is_mixed or sum(map(bool, chats)) > len(chats) / 2 else None


def _messages(cell: Any) -> list[Message]:
    if not (isinstance(cell, list) and all(isinstance(each, Mapping) for each in cell)):
        return []
    messages = []
    for each in cell:
        given = {str(key).lower(): value for key, value in each.items()}
        is_exchange = len(given) == 2 and sorted(ROLES.get(key, key) for key in given) == ["assistant", "user"]
        if is_exchange:  # As in {"human": …, "assistant": …}.
            order = sorted(given, key=lambda key: ROLES.get(key, key) == "assistant")
            messages += [_message({"role": key, "content": given[key]}) for key in order]
        else:
            messages.append(_message(given))
    return [message for message in messages if message] if all(messages) else []


def _message(given: Message) -> Message | None:
    """In OpenAI's form, with a tool call as text. None if it is no message, or holds what cannot be sent."""
    role = str(given.get("role", given.get("from"))).strip().lower()
    role = ROLES.get(role, role)
    content = next((given[key] for key in ("content", "value", "text", "parts") if given.get(key) is not None), "")
    if role not in ("system", "user", "assistant", "tool"):
        return None
    parts = [_part(part) for part in (content if isinstance(content, list) else [content])]
    if None in parts:
        return None
    if any(part and part["type"] == "image_url" for part in parts):
        return {"role": role, "content": parts}
    calls = given.get("tool_calls") or given.get("function_call")
    text = read_message({"role": role, "content": parts, "tool_calls": calls}).text
    return {"role": role, "content": text.strip(), "is_call": bool(calls)}


def _part(part: Any) -> Message | None:
    if not isinstance(part, Mapping):
        return {"type": "text", "text": str(part)}
    if isinstance(part.get("text"), str):
        return {"type": "text", "text": part["text"]}
    image = part.get("image_url", part.get("image"))
    url = image.get("url") if isinstance(image, Mapping) else image
    is_url = isinstance(url, str) and url.startswith(("data:", "http://", "https://"))
    return {"type": "image_url", "image_url": {"url": url}} if is_url else None
