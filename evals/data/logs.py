"""Read logged conversations, from a file or from traces."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hmaw._util.text import to_text
from hmaw.chat.formats import ChatMessage, is_chat, messages_in
from hmaw.chat.lines import SYSTEM_ROLES
from hmaw.errors import InputError
from hmaw.evals.data.columns import CHATS
from hmaw.evals.data.groups import groups_in
from hmaw.evals.data.layouts.table import DataTable
from hmaw.evals.data.sources import read_origin
from hmaw.evals.data.traces import Trace, is_traces, read_traces
from hmaw.evals.fingerprints import fingerprint
from hmaw.evals.rows.cells import structured
from hmaw.evals.rows.odd_rows import leave_out
from hmaw.evals.rows.ratings import COMMENT, EXPECTED, RATING, rewards_in

_RATINGS = (RATING, "thumbs", "thumb")


@dataclass
class Log:
    """One conversation. A message of the assistant's may have a `rating`, a `comment` and an `expected` reply.

    Attributes:
        columns: Its record's cells, under their fields' names.
        is_served: Whether its system messages came from a client of `hmaw serve`, beside the team's own prompt.
        reward: The rating of the whole conversation, from 0 to 1.
    """

    number: int
    messages: list[ChatMessage]
    group: str
    columns: dict[str, Any] = field(default_factory=dict)
    is_served: bool = False
    reward: float | None = None


def read_logs(source: Any, group: str | None, part: str | None, encoding: str | None) -> list[Log]:
    traces = read_traces(source) if is_traces(source) else []
    table = (
        DataTable.of(list(map(_record, traces)), source)
        if traces
        else DataTable.of(*read_origin(source, part, encoding))
    )
    name = chat_column(table)
    if name is None:
        raise InputError(f"{table.origin} has no column of conversations. Name it {', '.join(CHATS)}.")
    logs, faults = [], []
    rows = zip(table.rows, groups_in(table, group), rewards_in(table.rows), strict=True)
    for number, (row, given, reward) in enumerate(rows, 1):
        try:
            messages = logged_messages(row, name)
        except InputError as error:
            faults.append(f"Row {number} of {table.origin}: {error}")
            continue
        trace = traces[number - 1] if traces else None
        key = given or (trace and trace.session) or _opening_of(messages)
        logs.append(Log(number, messages, key, row, bool(trace and trace.is_served), reward))
    leave_out(faults, len(logs))
    return logs


def chat_column(table: DataTable) -> str | None:
    """Find the column of conversations: one with a usual name, or else the only one that holds chats."""
    if name := next((name for name in CHATS if name in table.headings), None):
        return name
    names = [name for name in table.headings if any(is_chat(structured(row.get(name))) for row in table.rows)]
    return names[0] if len(names) == 1 else None


def logged_messages(row: Mapping[str, Any], name: str) -> list[ChatMessage]:
    """Read the messages in a row's column `name`, adding the row's system text, rating and comment."""
    cell = structured(row.get(name))
    if not (isinstance(cell, list | dict) and cell):
        raise InputError("It holds no list of messages.")
    messages = messages_in(cell)
    system = row.get("system")
    if (isinstance(system, str) and system.strip()) or (isinstance(system, list) and system):
        messages[:0] = messages_in([{"role": "system", "content": system}])
    _rate_last_reply(messages, row)
    return messages


def _record(trace: Trace) -> dict[str, Any]:
    messages = trace.inputs.get("messages")
    if not isinstance(messages, list):
        return {}
    replies = trace.reply if isinstance(trace.reply, list) else [trace.reply]
    replies = replies if is_chat(replies) else [{"role": "assistant", "content": to_text(trace.reply)}]
    remarks = {RATING: trace.rating, COMMENT: trace.comment, EXPECTED: next(iter(trace.expected.values()), None)}
    return trace.inputs | remarks | {"messages": [*messages, *replies]}


def _rate_last_reply(messages: list[ChatMessage], row: Mapping[str, Any]) -> None:
    """Attach a row's rating, comment and expected reply to the assistant's last message."""
    remarks = {
        RATING: next((row[name] for name in _RATINGS if name in row), None),
        COMMENT: row.get(COMMENT),
        EXPECTED: row.get(EXPECTED),
    }
    for message in [each for each in messages if each["role"] == "assistant"][-1:]:
        message.update({name: value for name, value in remarks.items() if message.get(name) is None})


def _opening_of(messages: list[ChatMessage]) -> str:
    """Fingerprint the first exchange, which all logs of one growing conversation share."""
    return fingerprint([each["content"] for each in messages if each["role"] not in SYSTEM_ROLES][:2])
