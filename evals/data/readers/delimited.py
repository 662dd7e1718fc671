"""CSV and its relatives. Cells stay text, exactly as written."""

import csv
import io
import re
from pathlib import Path
from typing import Any

from hmaw.errors import InputError
from hmaw.evals.data.columns import INPUTS
from hmaw.evals.data.readers.grid import SIZE_LIMIT, Record, records_of

MOST_STRAY_QUOTES = 100

_SEPARATORS, _NO_SEPARATOR = ",\t;|", "\x1f"
_STATED = re.compile(r'"?sep=(.)"?\n')  # Excel's hint.


def read_csv(text: str, path: Path) -> list[Record]:
    dialect = dialect_of(text)
    if stated := _STATED.match(text):
        text = text[stated.end() - 1 :]
    lines = re.findall(r".*\n|.+", text)  # A StringIO would take four bytes for each character.
    rows, faults, done = [], [], 0
    while done < len(lines):
        start = done
        rest = (lines[place] for place in range(start, len(lines)))
        reader = csv.reader(rest, **dialect)
        try:
            for cells in reader:
                rows.append((done + 1, cells))
                done = start + reader.line_num
        except csv.Error as error:
            done += 1  # The next row is looked for on the next line.
            faults.append(f"Line {done} of {path} has a stray or unclosed quote ({error}). Mend it there.")
            if not any(cells for _, cells in rows) or len(faults) > MOST_STRAY_QUOTES:
                raise InputError(faults[0]) from error
    return records_of(rows, path, f"Put quotes around any text that holds {dialect['delimiter']!r}.", faults)


def dialect_of(text: str) -> dict[str, Any]:
    """The options with which Python's `csv` reads `text`."""
    csv.field_size_limit(max(csv.field_size_limit(), SIZE_LIMIT))
    if stated := _STATED.match(text):
        separator, text = stated[1], text[stated.end() - 1 :]
    elif re.match(r"\w+\n[\[{]", text):  # One column, of lists or objects whose commas have no quotes around them.
        separator = _NO_SEPARATOR
    else:
        # The name of the only column, whose rows may hold any other separator.
        first = text.partition("\n")[0]
        candidates = "," if re.fullmatch(r"[a-z_]+", first) or first.lower() in INPUTS else _SEPARATORS
        regularity = {candidate: _regularity(text[:100_000], candidate) for candidate in candidates}
        separator = max(regularity, key=regularity.__getitem__)
        if not regularity[separator] and re.fullmatch(r"[\w ]+", first):
            separator = _NO_SEPARATOR
    quoting = csv.QUOTE_NONE if separator == "\t" and _is_unquoted_tsv(text) else csv.QUOTE_MINIMAL
    return {"delimiter": separator, "quoting": quoting, "skipinitialspace": True, "strict": True}


def _is_unquoted_tsv(text: str) -> bool:
    """Whether each line is one row, and its quotes are not those of a quoted cell. Most TSV files never quote."""
    lines = [line.split("\t") for line in text.split("\n") if line.strip()]
    opened = [cell for cells in lines for cell in cells if cell.startswith('"')]
    return len(set(map(len, lines))) == 1 and not all(re.fullmatch(r'"([^"]|"")*"', cell) for cell in opened)


def _regularity(sample: str, separator: str) -> int:
    """How many rows `separator` splits into the number of cells that the first split row has, if it splits most."""
    widths = [len(cells) for cells in csv.reader(io.StringIO(sample), delimiter=separator) if cells]
    split = [width for width in widths if width > 1]
    return split.count(split[0]) if split and len(split) >= len(widths) / 2 else 0
