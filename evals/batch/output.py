"""The file of answers. It grows as rows finish, and a progress file beside it lets a killed run resume."""

import json
import os
import re
import shutil
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from hmaw._util.files import replacing, write_atomically
from hmaw._util.text import to_json
from hmaw.evals.batch.source import Source
from hmaw.evals.data.readers.delimited import csv_rows
from hmaw.evals.data.readers.grid import Record, Unnamed
from hmaw.evals.data.readers.objects import read_json_lines
from hmaw.evals.reports.render.spreadsheet import BYTE_ORDER_MARK, csv_line, spreadsheet_cell

FORMAT, VERSION = "hmaw-run", 1
_BLOCK = 1 << 20
# A formula needs one of these to call a function or a program, or to read a cell.
_ACTS = re.compile(r"=|[\w.]\s*[(|!]")


@dataclass
class Progress:
    """How much of the file `name` a `job` has written: its rows, those that failed, its bytes and their CRC-32."""

    job: str
    name: str
    rows: int = 0
    failed: int = 0
    size: int = 0
    checksum: int = 0


class Output:
    """Writes to `out`. If that holds something else, it writes to a file beside it, which `finish` may move there.

    The last of the `added_columns` says why a row failed.
    """

    def __init__(self, out: Path, job: str, source: Source, added_columns: Sequence[str]) -> None:
        self._out, self._source, self._added = out, source, added_columns
        self._is_csv = out.suffix.lower() == ".csv"
        self._progress_file = out.with_name(f".{out.name}.progress")
        self.progress = self._resumed(job) or Progress(job, self._free_name())
        self.path = out.with_name(self.progress.name)

    def add(self, records: Sequence[Record]) -> None:
        content = _encoded(("" if self.progress.size else self._header()) + "".join(map(self._line_of, records)))
        if not self.progress.size:
            self._save_progress()  # So that a kill during the first write leaves a file that is known as this job's.
        with self.path.open("ab") as file:
            if self.path != self._out and self._out.exists():
                shutil.copymode(self._out, self.path)
            file.truncate(self.progress.size)  # A kill may have left part of a row.
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        self.progress.rows += len(records)
        self.progress.failed += sum(record[self._added[-1]] is not None for record in records)
        self.progress.size += len(content)
        self.progress.checksum = zlib.crc32(content, self.progress.checksum)
        self._save_progress()

    def failed_rows(self) -> set[int]:
        """Read back the numbers of the rows that failed."""
        written = enumerate(self._written(), 1) if self.progress.failed else ()
        return {number for number, (_, has_failed) in written if has_failed}

    def amend(self, records: Mapping[int, Record]) -> None:
        """Replace rows that failed, by their numbers."""
        if not records:
            return
        with replacing(self.path) as file:
            file.write(_encoded(self._header()))
            for number, (line, _) in enumerate(self._written(), 1):
                file.write(_encoded(self._line_of(records[number]) if number in records else line))
        self.progress.failed -= sum(record[self._added[-1]] is None for record in records.values())
        self.progress.size = self.path.stat().st_size
        self.progress.checksum = _checksum(self.path, self.progress.size)
        self._save_progress()

    def finish(self, may_replace: bool) -> None:
        """End the run. If rows failed, the progress file stays, so that the same command retries only those."""
        if may_replace and self.path != self._out:
            with self.path.open("rb") as partial, replacing(self._out) as file:
                shutil.copyfileobj(partial, file)
            self.path.unlink()
            self.path, self.progress.name = self._out, self._out.name
        if self.progress.failed:
            self._save_progress()
        else:
            self._progress_file.unlink(missing_ok=True)

    def _save_progress(self) -> None:
        saved = {"format": FORMAT, "version": VERSION, **asdict(self.progress)}
        write_atomically(self._progress_file, json.dumps(saved))

    def _resumed(self, job: str) -> Progress | None:
        """Return the saved progress, if it is this job's and the file of answers still matches it."""
        with suppress(AttributeError, KeyError, OSError, TypeError, ValueError):
            saved = json.loads(self._progress_file.read_bytes())
            is_known = (saved.pop("format"), saved.pop("version")) == (FORMAT, VERSION)
            progress = Progress(**saved)
            path = self._out.with_name(progress.name)
            if is_known and progress.job == job and _checksum(path, progress.size) == progress.checksum:
                return progress
        return None

    def _free_name(self) -> str:
        path, number = self._out, 0
        while path.exists() and path.stat().st_size:
            number += 1
            path = self._out.with_stem(f"{self._out.stem}.partial{f'-{number}' if number > 1 else ''}")
        return path.name

    def _header(self) -> str:
        if not self._is_csv:
            return ""
        own = ("" if isinstance(name, Unnamed) else self._own_cell(name) for name in self._source.columns)
        return BYTE_ORDER_MARK + csv_line([*own, *self._added])

    def _line_of(self, record: Record) -> str:
        if not self._is_csv:
            return _json_of(record) + "\n"
        own = (self._own_cell(record.get(name)) for name in self._source.columns)
        return csv_line([*own, *(spreadsheet_cell(record[name]) for name in self._added)])

    def _own_cell(self, value: Any) -> str:
        """Return the user's cell unchanged, unless writing it as CSV would newly make it a formula."""
        is_kept = isinstance(value, str) and (self._source.is_table or not _ACTS.search(value))
        return value if is_kept else _json_of(value) if isinstance(value, list | dict) else spreadsheet_cell(value)

    def _written(self) -> Iterator[tuple[str, bool]]:
        """Yield the line of each row that `progress` counts, and whether the row failed."""
        with self.path.open(encoding="utf-8-sig", newline="") as file:
            if self._is_csv:
                for cells in islice(csv_rows(file), 1, 1 + self.progress.rows):
                    yield csv_line(cells), bool(cells[-1])
            else:
                for entry in read_json_lines(islice(file, self.progress.rows), self.path):
                    yield self._line_of(entry.record), entry.record[self._added[-1]] is not None


def _json_of(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, default=to_json)
    except (TypeError, ValueError):  # A number or a key that JSON cannot hold.
        return json.dumps(to_json(value), ensure_ascii=False)


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # Half of a character is written as JSON's escape for it.


def _checksum(path: Path, size: int) -> int:
    checksum = 0
    with path.open("rb") as file:
        for start in range(0, size, _BLOCK):
            checksum = zlib.crc32(file.read(min(_BLOCK, size - start)), checksum)
    return checksum
