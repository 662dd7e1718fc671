"""Logged conversations, from a file or from traces, in one form."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hmaw._util.chat import SYSTEM_ROLES
from hmaw._util.text import to_text
from hmaw.conversation import Message
from hmaw.errors import InputError
from hmaw.evals.data.cells import structured
from hmaw.evals.data.columns import CHATS
from hmaw.evals.data.groups import groups_in
from hmaw.evals.data.layouts.chat import ROLES
from hmaw.evals.data.layouts.table import Table
from hmaw.evals.data.odd_rows import leave_out
from hmaw.evals.data.sources import read_origin
from hmaw.evals.data.traces import Trace, is_traces, read_traces
from hmaw.evals.fingerprints import fingerprint
from hmaw.evals.ratings import COMMENT, EXPECTED, RATING

_RATINGS = (RATING, "thumbs", "thumb")


@dataclass
class Log:
    """One conversation. A message of the assistant's may have a `rating`, a `comment` and an `expected` reply.

    Attributes:
        columns: Its record's cells, under their fields' names.
        is_served: Whether its system messages came from a client of `hmaw serve`, beside the team's own prompt.
    """

    number: int
    messages: list[Message]
    group: str
    columns: dict[str, Any] = field(default_factory=dict)
    is_served: bool = False


def read_logs(source: Any, group: str | None, part: str | None, encoding: str | None) -> list[Log]:
    traces = read_traces(source) if is_traces(source) else []
    table = Table.of(list(map(_record, traces)), source) if traces else Table.of(*read_origin(source, part, encoding))
    name = next((name for name in CHATS if name in table.headings), None)
    if name is None:
        raise InputError(f"{table.origin} has no column of conversations. Name it {', '.join(CHATS)}.")
    logs, faults = [], []
    for number, (row, given) in enumerate(zip(table.rows, groups_in(table, group), strict=True), 1):
        cell = structured(row.get(name))
        if not (isinstance(cell, list) and cell and all(isinstance(each, Mapping) for each in cell)):
            faults.append(f"Row {number} of {table.origin} holds no list of messages.")
            continue
        messages = list(map(_message, cell))
        if isinstance(system := row.get("system"), str) and system.strip():
            messages.insert(0, {"role": "system", "content": system})
        _rate_last_reply(messages, row)
        trace = traces[number - 1] if traces else None
        key = given or (trace and trace.session) or _opening_of(messages)
        logs.append(Log(number, messages, key, row, bool(trace and trace.is_served)))
    leave_out(faults, len(logs))
    return logs


def _record(trace: Trace) -> dict[str, Any]:
    messages = trace.inputs.get("messages")
    if not isinstance(messages, list):
        return {}
    is_message = isinstance(trace.reply, Mapping) and "role" in trace.reply
    reply = trace.reply if is_message else {"role": "assistant", "content": to_text(trace.reply)}
    remarks = {RATING: trace.rating, COMMENT: trace.comment, EXPECTED: next(iter(trace.expected.values()), None)}
    return trace.inputs | remarks | {"messages": [*messages, reply]}


def _message(given: Mapping[str, Any]) -> Message:
    """In OpenAI's form, from that or from ShareGPT's."""
    role = str(given.get("role", given.get("from"))).strip().lower()
    return {**given, "role": ROLES.get(role, role), "content": given.get("content", given.get("value"))}


def _rate_last_reply(messages: list[Message], row: Mapping[str, Any]) -> None:
    """What a record says of the whole conversation is taken to be about its last reply."""
    remarks = {
        RATING: next((row[name] for name in _RATINGS if name in row), None),
        COMMENT: row.get(COMMENT),
        EXPECTED: row.get(EXPECTED),
    }
    for message in [each for each in messages if each["role"] == "assistant"][-1:]:
        message.update({name: value for name, value in remarks.items() if message.get(name) is None})


def _opening_of(messages: list[Message]) -> str:
    """Shared by the logs of one conversation as it grew, since all begin with its first exchange."""
    return fingerprint([each["content"] for each in messages if each["role"] not in SYSTEM_ROLES][:2])
