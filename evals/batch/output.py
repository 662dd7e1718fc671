"""The file of answers. It grows as rows end, and a note beside it says how far, so that a killed run can resume."""

import csv
import io
import json
import os
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from hmaw._util.files import write_atomically
from hmaw._util.text import to_json
from hmaw.evals.data.readers import Record
from hmaw.evals.reports.export import spreadsheet_cell

FORMAT, VERSION = "hmaw-run", 1
_BLOCK = 1 << 20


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
    """Writes to `out`, unless that holds something else. Then it writes beside it, and `finish` may replace it."""

    def __init__(self, out: Path, job: str, columns: Sequence[str]) -> None:
        self._out, self._columns = out, columns
        self._note = out.with_name(f".{out.name}.progress")
        self.progress = self._resumed(job) or Progress(job, self._free_name())
        self.path = out.with_name(self.progress.name)

    def add(self, records: Sequence[Record], failed: int) -> None:
        content = self._text_of(records).encode(errors="backslashreplace")
        if not self.progress.size:
            self._save_note()  # So that a kill during the first write leaves a file that is known as this job's.
        with self.path.open("ab") as file:
            file.truncate(self.progress.size)  # A kill may have left part of a row.
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        self.progress.rows += len(records)
        self.progress.failed += failed
        self.progress.size += len(content)
        self.progress.checksum = zlib.crc32(content, self.progress.checksum)
        self._save_note()

    def finish(self, may_replace: bool) -> None:
        if may_replace:
            self.path = self.path.replace(self._out)
        self._note.unlink(missing_ok=True)

    def _save_note(self) -> None:
        write_atomically(self._note, json.dumps({"format": FORMAT, "version": VERSION, **asdict(self.progress)}))

    def _resumed(self, job: str) -> Progress | None:
        """The note, if it is this job's and the file still begins with what it says."""
        with suppress(AttributeError, KeyError, OSError, TypeError, ValueError):
            note = json.loads(self._note.read_bytes())
            is_known = (note.pop("format"), note.pop("version")) == (FORMAT, VERSION)
            progress = Progress(**note)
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

    def _text_of(self, records: Sequence[Record]) -> str:
        if self._out.suffix.lower() != ".csv":
            return "".join(json.dumps(to_json(record), ensure_ascii=False) + "\n" for record in records)
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_ALL)
        if not self.progress.size:
            text.write("\ufeff")  # Excel needs it to read UTF-8.
            writer.writerow(map(spreadsheet_cell, self._columns))
        writer.writerows([spreadsheet_cell(record.get(name)) for name in self._columns] for record in records)
        return text.getvalue()


def _checksum(path: Path, size: int) -> int:
    checksum = 0
    with path.open("rb") as file:
        for start in range(0, size, _BLOCK):
            checksum = zlib.crc32(file.read(min(_BLOCK, size - start)), checksum)
    return checksum
