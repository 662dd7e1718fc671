"""The rows to answer. They are read again for each pass, so that the file is never held in memory."""

import hashlib
import json
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import dspy

from hmaw._util.text import to_json
from hmaw.chat.conversation import conversation_input
from hmaw.errors import InputError, RunError
from hmaw.evals.batch.inputs import NO_INPUT, InputReader, LogReader
from hmaw.evals.data.layouts.table import DataTable
from hmaw.evals.data.logs import chat_column
from hmaw.evals.data.readers import STREAMED_SUFFIXES, TABLE_SUFFIXES, Entry, Record, read_entries
from hmaw.evals.data.sources import folder_of, read_origin
from hmaw.evals.rows.examples import offered_inputs
from hmaw.signatures import Signature
from hmaw.teams.assistant import Assistant

ROWS_SAMPLED = 200  # The first rows, which decide the input columns.


class Task(NamedTuple):
    """A row to answer: its number, its cells, and its inputs or the reason why it has none."""

    number: int
    entry: Entry
    row: dspy.Example | str


class Source:
    """A file or a hub id, read once to count its rows and to refuse a bad one before anything is paid for.

    Attributes:
        columns: As they were written.
        first: The inputs of its first rows.
        is_table: Whether it is a CSV file or the like.
    """

    def __init__(
        self,
        source: str,
        *,
        part: str | None,
        encoding: str | None,
        inputs: Sequence[str],
        signature: Signature | None,
        assistant: Assistant | None,
    ) -> None:
        self._path, self._part, self._encoding = Path(source).expanduser(), part, encoding
        self.is_table, self._stamp = self._path.suffix.lower() in TABLE_SUFFIXES, None
        self._held: list[Entry] | None = None
        if folder_of(source) is None:
            self._held = list(map(Entry.of, read_origin(source, part, encoding)[0]))
        elif self._path.suffix.lower() not in STREAMED_SUFFIXES:
            self._held = list(read_entries(self._path, part, encoding))
        else:
            self._stamp = self._stamp_now()
        self._survey()
        self._reader: InputReader | LogReader = InputReader(source, inputs, signature)
        reads_logs = signature and conversation_input(signature) and not inputs
        if reads_logs and (column := chat_column(DataTable.of([each.record for each in self._sample], source))):
            self._reader = LogReader(column, assistant, self._records)
        first = self._examples(self._sample, 1)
        self.first = [row for row in first if not isinstance(row, str)]
        if not self.first:
            remedy = "Name its column with --input." if first[0] == NO_INPUT else first[0]
            raise InputError(f"The first rows of {self._path} have no input. {remedy}")

    def tasks(self) -> Iterator[Task]:
        """Yield every row. Raises RunError if the file has changed."""
        count, seen = 0, Counter[bytes]()
        for entries in self._chunks():
            with warnings.catch_warnings(action="ignore"):  # The first rows have given these warnings.
                rows = self._examples(entries, count + 1)
            for entry, row in zip(entries, rows, strict=True):
                count += 1
                if not isinstance(row, str):
                    # The key of its tool calls does not change when rows, or unread columns, are added.
                    asked = _digest([offered_inputs(row), entry.record.get("id")])
                    seen[asked] += 1
                    vars(row)["_key"] = f"{asked.hex()}:{seen[asked]}"
                yield Task(count, entry, row)

    def _chunks(self) -> Iterator[list[Entry]]:
        entries = self._entries()
        while True:
            try:
                with warnings.catch_warnings(action="ignore"):  # The first pass has given these warnings.
                    chunk = list(islice(entries, ROWS_SAMPLED))
            finally:
                if self._stamp and self._stamp != self._stamp_now():
                    raise RunError(f"{self._path} changed while it was being read. Run this on a copy of it.")
            if not chunk:
                return
            yield chunk

    def _examples(self, entries: Sequence[Entry], first_number: int) -> list[dspy.Example | str]:
        records = [dict.fromkeys(self._read_columns, "") | each.record for each in entries]
        return self._reader.read(records, range(first_number, first_number + len(records)))

    def _records(self) -> Iterator[Record]:
        return (entry.record for chunk in self._chunks() for entry in chunk)

    def _entries(self) -> Iterator[Entry]:
        return read_entries(self._path, self._part, self._encoding) if self._held is None else iter(self._held)

    def _survey(self) -> None:
        columns: dict[str, None] = {}
        self._read_columns: dict[str, None] = {}
        self._sample: list[Entry] = []
        self.count, odd, fault, digest = 0, 0, None, hashlib.sha256()
        for entry in self._entries():
            self.count += 1
            columns |= dict.fromkeys(entry.cells)
            self._read_columns |= dict.fromkeys(entry.record)
            digest.update(json.dumps([entry.cells, entry.rest], default=str).encode())
            odd += bool(entry.fault)
            fault = fault or entry.fault
            if self.count <= ROWS_SAMPLED:
                self._sample.append(entry)
        if odd >= self.count / 2:
            raise InputError(fault or f"{self._path} has no rows. Add at least one.")
        self.columns, self.digest = list(columns), digest.hexdigest()

    def _stamp_now(self) -> tuple[int, ...]:
        if not self._path.is_file():
            return ()
        status = self._path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns


def _digest(value: object) -> bytes:
    return hashlib.sha256(json.dumps(value, default=to_json).encode()).digest()[:12]
