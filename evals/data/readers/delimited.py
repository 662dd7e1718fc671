"""CSV and its relatives. Cells stay text, exactly as written."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from hmaw.errors import InputError
from hmaw.evals.data.columns import INPUTS
from hmaw.evals.data.readers.grid import ROWS_SAMPLED, SIZE_LIMIT, Entry, GridRow, entries_of

MOST_STRAY_QUOTES = 100

_SEPARATORS, _NO_SEPARATOR = ",\t;|", "\x1f"
_STATED = re.compile(r'"?sep=(.)"?[\r\n]+')  # Excel's hint.


def read_csv(lines: Iterable[str], path: Path) -> Iterator[Entry]:
    """Stream the rows in `lines`, which is iterated more than once."""
    sample = list(islice(lines, ROWS_SAMPLED))
    stated = _STATED.fullmatch(sample[0])
    skipped = 1 if stated else 0
    separator = stated[1] if stated else _separator_in(sample)
    is_unquoted = separator == "\t" and _is_unquoted_tsv(islice(lines, skipped, None))
    dialect = {
        "delimiter": separator,
        "quoting": csv.QUOTE_NONE if is_unquoted else csv.QUOTE_MINIMAL,
        "skipinitialspace": _has_spaces_before_quotes(sample, separator),
        "strict": True,
    }
    rows = _split(islice(lines, skipped, None), skipped + 1, dialect, path)
    return entries_of(rows, path, f"Put quotes around any text that holds {separator!r}.")


def csv_rows(lines: Iterable[str], **dialect: Any) -> Iterator[list[str]]:
    """Split lines into rows of cells, which may be of any length. Nothing is guessed."""
    csv.field_size_limit(max(csv.field_size_limit(), SIZE_LIMIT))
    return csv.reader(lines, **dialect)


def _split(lines: Iterator[str], number: int, dialect: dict[str, Any], path: Path) -> Iterator[GridRow | Entry]:
    """Yield each row's line number and cells. After a stray quote, report that line and go on from the next."""
    taken: list[str] = []
    put_back: deque[str] = deque()

    def take() -> str | None:
        line = put_back.popleft() if put_back else next(lines, None)
        if line is not None:
            taken.append(line)
        return line

    faults: list[str] = []
    has_header = False
    while True:
        try:
            for cells in csv_rows(iter(take, None), **dialect):
                has_header = has_header or any(cells)
                yield number, cells
                number += len(taken)
                taken.clear()
            return
        except csv.Error as error:
            faults.append(f"Line {number} of {path} has a stray or unclosed quote ({error}). Mend it there.")
            if not has_header or len(faults) > MOST_STRAY_QUOTES:
                raise InputError(faults[0]) from error
            yield Entry({}, {}, faults[-1], taken[0].rstrip("\r\n"))
            put_back.extendleft(reversed(taken[1:]))
            number += 1
            taken.clear()


def _separator_in(sample: list[str]) -> str:
    first, second, *_ = [*(line.rstrip("\r\n") for line in sample if line.strip()), "", ""]
    if re.fullmatch(r"\w+", first) and second.startswith(("[", "{")):
        return _NO_SEPARATOR  # One column, of lists or objects whose commas have no quotes around them.
    # The name of the only column, whose rows may hold any other separator.
    candidates = "," if re.fullmatch(r"[a-z_]+", first) or first.lower() in INPUTS else _SEPARATORS
    regularity = {candidate: _regularity(sample, candidate) for candidate in candidates}
    separator = max(regularity, key=regularity.__getitem__)
    return _NO_SEPARATOR if not regularity[separator] and re.fullmatch(r"[\w ]+", first) else separator


def _regularity(sample: list[str], separator: str) -> int:
    """Count the rows that `separator` splits into as many cells as the first. 0 if it splits under half."""
    widths = [len(cells) for cells in csv_rows(sample, delimiter=separator) if cells]
    split = [width for width in widths if width > 1]
    return split.count(split[0]) if split and len(split) >= len(widths) / 2 else 0


def _has_spaces_before_quotes(sample: list[str], separator: str) -> bool:
    """Tell whether the file is written as `a, "b, c"`. Only then are leading spaces dropped."""
    rows = csv_rows(sample, delimiter=separator)
    return any(cell.startswith(" ") and cell.lstrip(" ").startswith('"') for cells in rows for cell in cells)


def _is_unquoted_tsv(lines: Iterable[str]) -> bool:
    """Tell whether each line is one row, whose quotes are ordinary characters, as in most TSV files."""
    widths, has_bare_quote = set(), False
    for cells in (line.rstrip("\r\n").split("\t") for line in lines if line.strip()):
        widths.add(len(cells))
        has_bare_quote |= any(cell.startswith('"') and not re.fullmatch(r'"([^"]|"")*"', cell) for cell in cells)
    return len(widths) == 1 and has_bare_quote
