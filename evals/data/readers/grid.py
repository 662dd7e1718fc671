"""Find the table in a grid of text cells, as CSV files and worksheets hold."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from hmaw.errors import InputError
from hmaw.evals.data.columns import CHATS, INPUTS, LABELS
from hmaw.evals.data.odd_rows import leave_out

Record = dict[str, Any]

SIZE_LIMIT = 512 << 20
PREAMBLE = 12  # The lines among which the header must be.


def records_of(
    lines: Iterable[tuple[int, list[str]]], origin: object, remedy: str, faults: Sequence[str] = ()
) -> list[Record]:
    """The rows below the header, from each line's number and cells. `remedy` is for a row that is wider than it.

    `faults` are those of lines that could not be split into cells.
    """
    rows = [(line, cells) for line, untrimmed in lines if (cells := _trimmed(untrimmed))]
    # A title above the header fills one cell, where the table's rows fill several.
    if sum(_filled(cells) > 1 for _, cells in rows) >= max(2, len(rows) / 2):
        while _filled(rows[0][1]) == 1 and rows[0][1][0].strip():
            rows.pop(0)
    if not rows:
        leave_out(faults, 0)
        return []
    # Any other preamble is known only by the usual names of the header below it.
    if not any(cell.strip().lower() in INPUTS + CHATS + LABELS for cell in rows[0][1]):
        start = next((place for place, (_, cells) in enumerate(rows[:PREAMBLE]) if is_usual_header(cells)), 0)
        if start:
            warnings.warn(f"Took line {rows[start][0]} of {origin} for its header.", stacklevel=6)
        rows = rows[start:]
    header = [name.strip() for name in rows[0][1]]
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"{origin} has two columns named {repeated[0]!r}. Rename one.")
    too_wide = [
        f"Line {line} of {origin} has {len(cells)} cells, but the header has {len(header)}. {remedy}"
        for line, cells in rows
        if len(cells) > len(header)
    ]
    fitting = [cells for _, cells in rows[1:] if len(cells) <= len(header) and cells != rows[0][1]]
    leave_out([*faults, *too_wide], len(fitting))
    body = [cells + [""] * (len(header) - len(cells)) for cells in fitting]
    return [
        {name: cell if "\n" in cell else cell.strip() for name, cell in zip(header, cells, strict=True) if name}
        for cells in body
    ]


def chosen_part(parts: Sequence[str], part: str | None, origin: object) -> str:
    """`part`, or else the only one: of a workbook's sheets, a JSON object's lists or a data set's splits."""
    if part in parts or (part is None and len(parts) == 1):
        return part or parts[0]
    if not parts:
        raise InputError(f"{origin} has no parts, so it has no {part!r}. Leave out --part, or part=.")
    fault = "holds several tables" if part is None else f"has no {part!r}"
    raise InputError(f"{origin} {fault}. Name one of {', '.join(parts)} with --part, or part=.")


def is_usual_header(cells: list[str]) -> bool:
    names = {cell.strip().lower() for cell in cells}
    return bool(names.intersection(INPUTS + CHATS) and (len(cells) == 1 or names.intersection(LABELS)))


def _trimmed(cells: list[str]) -> list[str]:
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
