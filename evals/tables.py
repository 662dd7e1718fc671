"""Read a CSV, JSON or JSON Lines file into records. Cells of a CSV file stay text, exactly as written."""

import codecs
import csv
import io
import json
import re
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

from hmaw.errors import InputError
from hmaw.files import read_bytes

Record = dict[str, Any]

SIZE_LIMIT = 512 << 20
_SEPARATORS = ",\t;|"


def read_records(path: Path) -> list[Record]:
    readers = {".csv": _read_csv, ".tsv": _read_csv, ".json": _read_json, ".jsonl": _read_json, ".ndjson": _read_json}
    content = read_bytes(path, SIZE_LIMIT)
    if path.suffix.lower() not in readers:
        raise InputError(f"Cannot tell the format of {path}. Use a file that ends in {', '.join(readers)}.")
    text = _decode(content, path)
    if not text.strip():
        raise InputError(f"{path} is empty. It needs column names and at least one row.")
    if not (records := readers[path.suffix.lower()](text, path)):
        raise InputError(f"{path} has no rows. Add at least one.")
    return records


def _decode(content: bytes, path: Path) -> str:
    try:
        text = content.decode(json.detect_encoding(content))  # UTF-8, 16 or 32, with or without a byte-order mark.
    except UnicodeDecodeError as error:
        if content.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise InputError(f"{path} is damaged at byte {error.start}. Save it again as UTF-8.") from error
        text = content.decode("cp1252", errors="replace")
        if "\0" not in text:
            warnings.warn(f"{path} is not UTF-8, so it was read as Windows-1252.", stacklevel=4)
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Export it as CSV in UTF-8.")
    return re.sub(r"\r\n?", "\n", text.rstrip("\x1a"))


def _read_json(text: str, path: Path) -> list[Record]:
    """A list of objects, an object around one such list, or one object after another."""
    decoder, values, position = json.JSONDecoder(), [], 0
    gap = re.compile(r"[\s\ufeff]*")
    while (position := gap.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not valid JSON: {error}. Mend it there.") from error
        values.append(value)
    if len(values) == 1 and isinstance(values[0], dict) and path.suffix.lower() == ".json":
        lists = {key: rows for key, rows in values[0].items() if isinstance(rows, list) and _are_records(rows)}
        if len(lists) > 1:
            raise InputError(f"{path} holds several lists of rows: {', '.join(lists)}. Save one of them on its own.")
        values = list(lists.values()) or _transposed(values[0]) or values
    if len(values) == 1 and isinstance(values[0], list):
        values = values[0]
    for number, value in enumerate(values, 1):
        if not isinstance(value, dict):
            raise InputError(f'Row {number} of {path} is not an object such as {{"question": "…", "answer": "…"}}.')
    return values


def _transposed(columns: dict[str, Any]) -> list[Record]:
    """The rows of a table saved column by column, as pandas and `datasets` do. Empty if it is no such table."""
    cells = [dict(enumerate(column)) if isinstance(column, list) else column for column in columns.values()]
    if not cells or not all(isinstance(column, dict) and column.keys() == cells[0].keys() for column in cells):
        return []
    return [{name: column[row] for name, column in zip(columns, cells, strict=True)} for row in cells[0]]


def _are_records(values: list[Any]) -> bool:
    return bool(values) and all(isinstance(value, dict) for value in values)


def _read_csv(text: str, path: Path) -> list[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), SIZE_LIMIT))
    if stated := re.match(r'"?sep=(.)"?\n', text):  # Excel's hint.
        separator, text = stated[1], text[stated.end() - 1 :]
    elif re.match(r"[a-z_]+\n", text):  # The name of the only column, whose rows may hold any other separator.
        separator = ","
    else:
        separator = max(_SEPARATORS, key=lambda candidate: _regularity(text[:100_000], candidate))
    quoting: Any = csv.QUOTE_NONE if separator == "\t" and _is_unquoted_tsv(text) else csv.QUOTE_MINIMAL
    reader = csv.reader(io.StringIO(text), delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
    rows, line = [], 1
    try:
        for cells in reader:
            if cells := _trimmed(cells):
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"Line {line} of {path} has a stray or unclosed quote ({error}). Mend it there.") from error

    # A title above the header fills one cell, where the table's rows fill several.
    if sum(_filled(cells) > 1 for _, cells in rows) >= max(2, len(rows) / 2):
        while _filled(rows[0][1]) == 1 and rows[0][1][0].strip():
            rows.pop(0)
    if not rows:
        return []
    header = [name.strip() for name in rows[0][1]]
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]!r}. Rename one.")
    for line, cells in rows:
        if len(cells) > len(header):
            raise InputError(
                f"Line {line} of {path} has {len(cells)} cells, but the header has {len(header)}. "
                f"Put quotes around any text that holds {separator!r}."
            )
    body = [cells + [""] * (len(header) - len(cells)) for _, cells in rows[1:] if cells != rows[0][1]]
    return [{name: cell for name, cell in zip(header, cells, strict=True) if name} for cells in body]


def _is_unquoted_tsv(text: str) -> bool:
    """Whether each line is one row, and its quotes are not those of a quoted cell. Most TSV files never quote."""
    lines = [line.split("\t") for line in text.split("\n") if line.strip()]
    opened = [cell for cells in lines for cell in cells if cell.startswith('"')]
    return len(set(map(len, lines))) == 1 and not all(re.fullmatch(r'"([^"]|"")*"', cell) for cell in opened)


def _trimmed(cells: list[str]) -> list[str]:
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _regularity(sample: str, separator: str) -> int:
    """How many rows `separator` splits into the number of cells that the first split row has, if it splits most."""
    widths = [len(cells) for cells in csv.reader(io.StringIO(sample), delimiter=separator) if cells]
    split = [width for width in widths if width > 1]
    return split.count(split[0]) if split and len(split) >= len(widths) / 2 else 0
