"""Read every row of a file in order, without holding the file in memory where its format allows."""

import csv
import json
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hmaw._util.decoding import encoding_of
from hmaw.errors import InputError
from hmaw.evals.data.readers import TABLE_SUFFIXES, Record
from hmaw.evals.data.readers.delimited import dialect_of, read_csv
from hmaw.evals.data.sources import folder_of, read_origin

SAMPLE_BYTES = 1 << 20  # From which the encoding, the separator and the header are told.


class Line(NamedTuple):
    """A row's cells as they were written, and why it cannot be answered, if it cannot."""

    record: Record
    fault: str | None = None


class RowStream:
    """A source's rows. Each iteration reads a CSV, TSV or JSON Lines file anew. Any other is read once, whole."""

    def __init__(self, source: str, part: str | None = None, encoding: str | None = None) -> None:
        self.path, self.folder = Path(source).expanduser(), folder_of(source)
        self._records: list[Record] | None = None
        suffix = self.path.suffix.lower()
        if not (self.folder and part is None and suffix in (*TABLE_SUFFIXES, ".jsonl", ".ndjson")):
            self._records = read_origin(source, part, encoding)[0]
            return
        with self.path.open("rb") as file:
            self._sample = file.read(SAMPLE_BYTES)
        self._encoding, self._is_table = encoding_of(self._sample, self.path, encoding), suffix in TABLE_SUFFIXES

    def __iter__(self) -> Iterator[Line]:
        if self._records is not None:
            yield from map(Line, self._records)
            return
        try:
            with self.path.open(encoding=self._encoding) as file:
                lines = (line.lstrip("\ufeff").rstrip("\x1a") for line in file if line.strip() != "```")
                yield from self._table_rows(lines) if self._is_table else _json_rows(lines)
        except UnicodeError as error:
            raise InputError(f"{self.path} is not all {self._encoding} ({error}). Name its --encoding.") from error

    def _table_rows(self, lines: Iterable[str]) -> Iterator[Line]:
        text = self._sample.decode(self._encoding, errors="ignore").removeprefix("\ufeff")
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        with warnings.catch_warnings(action="ignore"):  # The sample may end within a row.
            first = read_csv(text, self.path)[:1]
        reader = csv.reader(lines, **dialect_of(text))
        header: list[str] = []
        try:
            for cells in reader:
                if header and any(cell.strip() for cell in cells):
                    yield _row_under(header, cells, reader.line_num)
                elif first and [cell.strip() for cell in cells if cell.strip()] == list(first[0]):
                    header = [cell.strip() for cell in cells]
        except csv.Error as error:
            raise InputError(
                f"{self.path} has a stray or unclosed quote, at or before line {reader.line_num}. Mend it there."
            ) from error


def _row_under(header: list[str], cells: list[str], line: int) -> Line:
    record = {name: cell for name, cell in zip(header, cells, strict=False) if name}
    if not any(cell.strip() for cell in cells[len(header) :]):
        return Line(record)
    return Line(record, f"Line {line} has more cells than the header. The rest are: {cells[len(header) :]}")


def _json_rows(lines: Iterable[str]) -> Iterator[Line]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            value: Any = json.loads(line)
        except (ValueError, RecursionError):
            value = None
        yield Line(value) if isinstance(value, dict) else Line({}, f"Line {number} is no JSON object: {line.strip()}")
