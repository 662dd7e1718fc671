"""Find the table in a grid of text cells, as CSV files and worksheets hold."""

import json
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from hmaw._util.decoding import with_unix_ends
from hmaw.errors import InputError
from hmaw.evals.data.columns import CHATS, INPUTS, LABELS

Record = dict[str, Any]
GridRow = tuple[int, list[str]]  # A line's number, and its cells.

SIZE_LIMIT = 512 << 20
PREAMBLE = 12  # The lines among which the header must be.
ROWS_SAMPLED = 1000  # The first rows, from which a table's format is inferred.


class Entry(NamedTuple):
    """One row of a file.

    Attributes:
        record: What is read: the columns that have a heading, without the spaces around a one-line cell.
        cells: The row as it was written.
        fault: Why it cannot be read, as a sentence that names it.
        rest: The text of a faulty row that is in none of its `cells`.
    """

    record: Record
    cells: Record
    fault: str | None = None
    rest: str | None = None

    @classmethod
    def of(cls, record: Record) -> "Entry":
        return cls(record, record)


class Unnamed(str):
    """The key, in an entry's `cells`, of a column that has no heading."""

    __slots__ = ()


def entries_of(grid: Iterable[GridRow | Entry], origin: object, remedy: str) -> Iterator[Entry]:
    """Yield the rows below the header. `remedy` is for a row that is wider than it.

    An `Entry` in the `grid` is a line that could not be split into cells.
    """
    rows = (row for row in grid if isinstance(row, Entry) or _filled(row[1]))
    first = list(islice(rows, ROWS_SAMPLED))
    split = [row for row in first if not isinstance(row, Entry)]
    if not split:
        return
    start = _header_place(split, origin)
    header = _Header(split[start][1], [cells for _, cells in split[start + 1 :]], origin)
    for row in chain(first, rows):
        if isinstance(row, Entry):
            yield row
        elif row[0] > split[start][0] and not header.is_repeated_by(row[1]):
            yield header.entry(*row, remedy)


class _Header:
    """A table's headings, and how the `sample` of rows below them is written."""

    def __init__(self, written: list[str], sample: list[list[str]], origin: object) -> None:
        self._origin, self._names = origin, _names_in(written)
        self._keys = [each if each.strip() else Unnamed(f"Unnamed: {place}") for place, each in enumerate(written)]
        # Langfuse exports every cell as JSON, so that a text has quotes around it, and a missing value is "".
        cells = [cell for row in sample for cell in row if cell]
        self._is_json = len(written) > 1 and all(map(_is_json, cells)) and any(cell[0] == '"' for cell in cells)
        if repeated := [name for name, count in Counter(self._names).items() if name and count > 1]:
            raise InputError(f"{origin} has two columns named {repeated[0]!r}. Rename one.")
        if any(len(row) == len(written) and _filled(row[len(self._names) :]) for row in sample):
            warnings.warn(
                f"What follows {self._names[-1]} in {origin} has no heading, so it is not read.", stacklevel=2
            )

    def is_repeated_by(self, cells: list[str]) -> bool:
        """Whether `cells` are the header again, as where files were joined."""
        return cells[0].strip(" \ufeff") == self._names[0] and _names_in(cells) == self._names

    def entry(self, line: int, cells: list[str], remedy: str) -> Entry:
        written = dict(zip(self._keys, cells, strict=False))
        if len(cells) != len(self._keys) and _filled(cells[len(self._names) :]):
            fault = f"Line {line} of {self._origin} has {len(cells)} cells, but the header has {len(self._keys)}."
            return Entry({}, written, f"{fault} {remedy}", ", ".join(cells[len(self._keys) :]))
        padded = chain(cells, [""] * (len(self._names) - len(cells)))
        return Entry({name: self._read(cell) for name, cell in zip(self._names, padded, strict=False) if name}, written)

    def _read(self, cell: str) -> str:
        if self._is_json and cell.startswith(('"', "null")) and _is_json(cell):
            cell = json.loads(cell) or ""
        cell = with_unix_ends(cell)
        return cell if "\n" in cell else cell.strip()


def _header_place(rows: list[GridRow], origin: object) -> int:
    start = 0
    # A title above the header fills one cell, where the table's rows fill several.
    if sum(_filled(cells) > 1 for _, cells in rows) >= max(2, len(rows) / 2):
        start = next(place for place, (_, cells) in enumerate(rows) if _filled(cells) > 1 or not cells[0].strip())
    if any(cell.strip().lower() in INPUTS + CHATS + LABELS for cell in rows[start][1]):
        return start
    # Any other preamble is known only by the usual names of the header below it.
    for place, (line, cells) in enumerate(rows[start : start + PREAMBLE], start):
        if is_usual_header(_names_in(cells)):
            warnings.warn(f"Took line {line} of {origin} for its header.", stacklevel=2)
            return place
    return start


def chosen_part(parts: Sequence[str], part: str | None, origin: object) -> str:
    """Return `part`, or else the only part. Parts are sheets, a JSON object's lists, or a data set's splits."""
    if part in parts or (part is None and len(parts) == 1):
        return part or parts[0]
    if not parts:
        raise InputError(f"{origin} has no parts, so it has no {part!r}. Leave out --part, or part=.")
    fault = "holds several tables" if part is None else f"has no {part!r}"
    raise InputError(f"{origin} {fault}. Name one of {', '.join(parts)} with --part, or part=.")


def is_usual_header(cells: list[str]) -> bool:
    names = {cell.strip().lower() for cell in cells}
    return bool(names.intersection(INPUTS + CHATS) and (len(cells) == 1 or names.intersection(LABELS)))


def _names_in(cells: list[str]) -> list[str]:
    """Return the headings, without the blank ones at the end."""
    names = [with_unix_ends(cell).lstrip("\ufeff").strip() for cell in cells]
    while names[1:] and not names[-1]:
        names.pop()
    return names


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _is_json(cell: str) -> bool:
    try:
        json.loads(cell)
    except (ValueError, RecursionError):
        return False
    return True
