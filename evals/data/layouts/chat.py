"""Rows that are conversations, in any form of chat: as a column of messages, or as a prompt with its completion."""

import warnings

from hmaw._util.text import clip, normalise, to_text
from hmaw.answers import without_thoughts
from hmaw.chat.formats import ChatMessage, is_chat, messages_in
from hmaw.chat.lines import as_text, read_message
from hmaw.errors import InputError
from hmaw.evals.data.columns import CHATS, INPUTS
from hmaw.evals.data.layouts.table import DataTable
from hmaw.evals.rows.cells import structured
from hmaw.evals.rows.ratings import NEUTRAL, is_excluded, rewards_in

_REPLIES = ("completion", "output", "response")
_VERDICTS = ("label", "target", "ideal", "answer", "expected", "gold", "class")


def read(table: DataTable, has_history: bool) -> None:
    """Make each conversation's last reply the label, unless another column is, and the earlier messages the input.

    If the signature `has_history`, the messages are kept whole, for its `dspy.History` input.
    """
    chats = [name for name in table.headings if _holds_chats(table, name)]
    replies = [name for name in chats if name in _REPLIES and name not in table.inputs]
    has_prompt = len(chats) > 1 or any(name in INPUTS for name in table.headings if name not in chats)
    if not table.labels and has_prompt:
        table.labels = replies[:1]
    for name in [name for name in table.labels if name in chats]:
        is_input_too = len(chats) == 1 and not table.inputs and not (name in replies and has_prompt)
        if is_input_too:
            table.labels.remove(name)
            _split(table, name, _flattened(table, name))
            return
        chats.remove(name)
        for row, messages in zip(table.rows, _flattened(table, name), strict=True):
            row[name] = _reply_in(messages) if messages else row.get(name)
    inputs = [name for name in chats if name in table.inputs or not table.inputs]
    if not inputs:
        _refuse_unknown_chats(table)
    elif not has_history:
        _read_input(table, inputs[0], _flattened(table, inputs[0]))
    else:
        for name in inputs:
            for row, messages in zip(table.rows, _messages(table, name), strict=True):
                row[name] = messages or row.get(name)


def _read_input(table: DataTable, name: str, chats: list[list[ChatMessage]]) -> None:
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


def _split(table: DataTable, name: str, chats: list[list[ChatMessage]], label: str | None = None) -> None:
    """Remove the last reply from each conversation. It becomes the label, unless `label` names another."""
    replies = [
        _reply_in(messages) if messages and _is_to_learn(messages[-1], reward) else ""
        for messages, reward in zip(chats, rewards_in(table.rows), strict=True)
    ]
    for row, messages in zip(table.rows, chats, strict=True):
        system = row.get("system")  # ShareGPT's files may keep it in a column.
        opening = [{"role": "system", "content": system}] if isinstance(system, str) and system.strip() else []
        row[name] = _request_in(messages, opening)
    if "system" in table.headings and "system" not in table.inputs:
        table.remove("system")
    label = label or table.add(f"the last reply of {table.headings[name]}", replies, "answer", "reply")
    table.inputs, table.labels = table.inputs or [name], table.labels or [label]


def _is_in_replies(table: DataTable, label: str, replies: list[str]) -> bool:
    said = (normalise(row.get(label)) in normalise(reply) for row, reply in zip(table.rows, replies, strict=True))
    return sum(said) >= 0.9 * sum(map(bool, replies))


def _reply_in(messages: list[ChatMessage]) -> str:
    is_reply = messages and messages[-1]["role"] == "assistant" and not messages[-1].get("is_call")
    return without_thoughts(read_message(messages[-1]).text) if is_reply else ""


def _request_in(messages: list[ChatMessage], opening: list[ChatMessage] | None = None) -> list[ChatMessage] | str:
    """Return the messages before the assistant's last reply. A single text message is returned as plain text."""
    turns = [*(opening or ()), *({"role": each["role"], "content": each["content"]} for each in messages)]
    while turns and turns[-1]["role"] == "assistant":
        turns.pop()
    if all(turn["role"] == "system" for turn in turns):
        return ""
    return turns[0]["content"] if len(turns) == 1 and isinstance(turns[0]["content"], str) else turns


def _is_to_learn(reply: ChatMessage, reward: float | None) -> bool:
    return not reply["is_excluded"] and (reward is None or reward >= NEUTRAL)


def _holds_chats(table: DataTable, name: str) -> bool:
    count = sum(is_chat(structured(row.get(name))) for row in table.rows)
    return count > (0 if name == "input" else len(table.rows) / 2)  # Inspect's input may be text in some rows.


def _refuse_unknown_chats(table: DataTable) -> None:
    """Refuse conversations in an unknown format. Sent as plain data, they would show the team the reply."""
    for name in [] if table.labels or set(_VERDICTS) & {each.rstrip("_") for each in table.headings} else CHATS:
        cells = table.values(name) if not table.inputs else []
        if cells and all(isinstance(cell, list) and cell and isinstance(cell[0], dict) for cell in cells):
            shown = clip(to_text(cells[0][0]), 80)
            raise InputError(
                f"hmaw does not know the form of the {name} in {table.origin}, such as {shown}. "
                "Give each message a role and content, or to send them as data, name the column with --input."
            )


def _messages(table: DataTable, name: str) -> list[list[ChatMessage]]:
    """Return each row's messages, or an empty list. A cell that cannot be read is blanked, with a warning."""
    chats, faults = [], []
    for number, row in enumerate(table.rows, 1):
        try:
            chats.append(messages_in(cell) if is_chat(cell := structured(row.get(name))) else [])
        except InputError as error:
            chats.append([])
            faults.append(f"Row {number} of {table.origin}: {error}")
            row[name] = ""
    if faults and not any(chats):
        raise InputError(faults[0])
    if faults:
        warnings.warn(f"{len(faults)} conversation(s) cannot be read. {faults[0]}", stacklevel=2)
    return chats


def _flattened(table: DataTable, name: str) -> list[list[ChatMessage]]:
    return [list(map(_as_text_or_images, messages)) for messages in _messages(table, name)]


def _as_text_or_images(message: ChatMessage) -> ChatMessage:
    """Flatten a message to text, with its tool calls. One that has images keeps its parts."""
    flat = {"role": message["role"], "is_call": "tool_calls" in message, "is_excluded": is_excluded(message)}
    parts = message["content"] if isinstance(message["content"], list) else []
    has_images = any(part["type"] == "image_url" for part in parts)
    return flat | {"content": parts if has_images else read_message(message).text.strip()}
