"""Read a file of rows into records: dictionaries from a column's name to its cell."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from hmaw._util.decoding import Lines, open_lines
from hmaw._util.files import check_size, read_bytes
from hmaw.errors import InputError
from hmaw.evals.data.readers.delimited import read_csv
from hmaw.evals.data.readers.frames import read_parquet
from hmaw.evals.data.readers.grid import SIZE_LIMIT, Entry, Record, chosen_part
from hmaw.evals.data.readers.objects import read_json, read_json_lines
from hmaw.evals.data.readers.sheets import read_workbook
from hmaw.evals.rows.odd_rows import leave_out

__all__ = [
    "JSON_SUFFIXES",
    "SIZE_LIMIT",
    "STREAMED_SUFFIXES",
    "SUFFIXES",
    "TABLE_SUFFIXES",
    "Entry",
    "Record",
    "json_lines",
    "read_entries",
    "read_records",
]

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_EXCEL = (".xlsx", ".xlsm")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
STREAMED_SUFFIXES = (*TABLE_SUFFIXES, ".jsonl", ".ndjson")
SUFFIXES = (*TABLE_SUFFIXES, *JSON_SUFFIXES, ".parquet", *_EXCEL)


def read_records(path: Path, part: str | None = None, encoding: str | None = None) -> list[Record]:
    """Read a whole file, without its faulty rows. `part` names a workbook's sheet, or a JSON object's list."""
    _check_size(path)
    if not (records := list(_without_faulty(read_entries(path, part, encoding)))):
        raise InputError(f"{path} has no rows. Add at least one.")
    return records


def json_lines(path: Path) -> Iterator[Record]:
    """Stream a file of any size and any name as JSON Lines, without its faulty rows."""
    with open_lines(path) as lines:
        yield from _without_faulty(read_json_lines(lines, path))


def read_entries(path: Path, part: str | None = None, encoding: str | None = None) -> Iterator[Entry]:
    """Yield every row in order, faulty ones too. A file with one of the `STREAMED_SUFFIXES` may be of any size."""
    suffix = path.suffix.lower()
    if suffix not in STREAMED_SUFFIXES:
        _check_size(path)
    if suffix not in SUFFIXES and path.is_file():
        raise InputError(f"Cannot tell the format of {path}. Use a file that ends in {', '.join(SUFFIXES)}.")
    if part is not None and suffix not in (".json", *_EXCEL):
        chosen_part([], part, path)
    if suffix in _EXCEL:
        yield from read_workbook(read_bytes(path, SIZE_LIMIT), path, part)
    elif suffix == ".parquet":
        yield from map(Entry.of, read_parquet(read_bytes(path, SIZE_LIMIT), path))
    else:
        with open_lines(path, encoding) as written:
            lines = _Unfenced(written)
            if not any(map(str.strip, lines)):
                raise InputError(f"{path} is empty. It needs column names and at least one row.")
            if suffix == ".json":
                yield from read_json(lines, path, part)
            else:
                yield from read_json_lines(lines, path) if suffix in JSON_SUFFIXES else read_csv(lines, path)


def _check_size(path: Path) -> None:
    check_size(path, path.stat().st_size if path.is_file() else 0, SIZE_LIMIT)


def _without_faulty(entries: Iterable[Entry]) -> Iterator[Record]:
    faults, kept = [], 0
    for entry in entries:
        if entry.fault:
            faults.append(entry.fault)
        else:
            kept += 1
            yield entry.record
    leave_out(faults, kept)


class _Unfenced:
    """A file's lines, with any Markdown code fence around them blanked, as in a table copied from a chat."""

    def __init__(self, lines: Lines) -> None:
        self._lines, self._fence = lines, set[int]()
        filled = ((place, line.strip()) for place, line in enumerate(lines) if line.strip())
        first, opening = next(filled, (0, ""))
        if re.fullmatch(r"```\w*", opening):
            last, closing = max(filled, default=(0, ""))
            self._fence = {first, last} if closing == "```" else set()

    def __iter__(self) -> Iterator[str]:
        return ("\n" if place in self._fence else line for place, line in enumerate(self._lines))
