"""JSON and JSON Lines."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from hmaw.chat.lines import is_conversation
from hmaw.errors import InputError
from hmaw.evals.data.readers.grid import Entry, Record, chosen_part, is_usual_header

_GAP = re.compile(r"[\s\ufeff]*")
_DECODER = json.JSONDecoder()


def read_json(lines: Iterable[str], path: Path, part: str | None) -> Iterator[Entry]:
    """Read a JSON file. It may also be one object that holds the rows in lists, of which `part` names one."""
    values = list(_values_in(lines, path))
    if len(values) == 1 and isinstance(values[0], dict):
        values = _inner_rows(values[0], path, part) or values
    elif part is not None:
        chosen_part([], part, path)
    return _entries(iter(values), path)


def read_json_lines(lines: Iterable[str], path: Path) -> Iterator[Entry]:
    """Stream one object after another, or read one list of them."""
    return _entries(_values_in(lines, path), path)


def _entries(values: Iterator[Any], path: Path) -> Iterator[Entry]:
    first = list(islice(values, 2))
    if len(first) == 1 and isinstance(first[0], list):
        first = first[0]
    if _are(first, list) and _are(first := [*first, *values], list):
        first = _named(first)
    for number, value in enumerate(chain(first, values), 1):
        if isinstance(value, Entry | dict):
            yield value if isinstance(value, Entry) else Entry.of(value)
        else:
            fault = f'Row {number} of {path} is not an object such as {{"question": "…", "answer": "…"}}.'
            yield Entry({}, {}, fault, json.dumps(value, ensure_ascii=False))


def _values_in(lines: Iterable[str], path: Path) -> Iterator[Any]:
    """Yield each JSON value in turn, and an `Entry` for each broken line."""
    blocks = _blocks(lines)
    for number, block in blocks:
        try:
            yield from json_values("".join(block))
        except (ValueError, RecursionError):
            if number == 1 and _may_hold_the_rest(block):
                yield from _whole("".join(chain(block, *(later for _, later in blocks))), path)
            else:
                yield from _line_by_line(block, number, path)


def _blocks(lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    """Cut before each line that opens an object. Each block comes with the number of its first line."""
    start, block, is_filled = 1, list[str](), False
    for number, line in enumerate(lines, 1):
        if is_filled and line.startswith("{"):
            yield start, block
            start, block = number, []
        block.append(line)
        is_filled = is_filled or not line.isspace()
    yield start, block


def _may_hold_the_rest(block: list[str]) -> bool:
    """Tell whether an incomplete first block may open one JSON value that holds all the rows."""
    filled = [line.strip() for line in block if line.strip()]
    return filled[0].startswith("[") or filled[0] == "{" or filled[-1].endswith("[")


def _whole(text: str, path: Path) -> list[Any]:
    try:
        return json_values(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Mend it there.") from error


def _line_by_line(block: list[str], start: int, path: Path) -> Iterator[Any]:
    for number, line in enumerate(block, start):
        try:
            yield from json_values(line)
        except (ValueError, RecursionError) as error:
            fault = f"{path} is not valid JSON at line {number}: {getattr(error, 'msg', error)}. Mend it there."
            yield Entry({}, {}, fault, line.strip())


def json_values(text: str) -> list[Any]:
    """Decode the JSON values that follow one another in `text`."""
    values, position = [], 0
    while (position := _GAP.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        value, position = _DECODER.raw_decode(text, position)
        values.append(value)
    return values


def _inner_rows(whole: dict[str, Any], path: Path, part: str | None) -> list[Any]:
    if whole.keys() >= {"columns", "data"} and _are(whole["data"], list):  # As pandas saves with orient="split".
        return [dict(zip(map(str, whole["columns"]), cells, strict=False)) for cells in whole["data"]]
    if part is None and any(map(is_conversation, whole.values())):
        return [whole]
    kind = list if all(_are(rows, list) for rows in whole.values()) else dict
    lists = {key: rows for key, rows in whole.items() if _are(rows, kind)}
    return lists[chosen_part(list(lists), part, path)] if lists or part else _transposed(whole)


def _named(rows: list[list[Any]]) -> list[Record]:
    """Turn rows that are lists into records. The first row is the header, if it has the usual names."""
    has_header = is_usual_header(list(map(str, rows[0])))
    header = rows[0] if has_header else [f"column_{place + 1}" for place in range(max(map(len, rows)))]
    return [dict(zip(map(str, header), cells, strict=False)) for cells in rows[has_header:]]


def _transposed(columns: dict[str, Any]) -> list[Record]:
    """Return the rows of a table saved by column, as pandas and `datasets` do. Empty for anything else."""
    cells = [dict(enumerate(column)) if isinstance(column, list) else column for column in columns.values()]
    if not cells or not all(isinstance(column, dict) and column.keys() == cells[0].keys() for column in cells):
        return []
    return [{name: column[row] for name, column in zip(columns, cells, strict=True)} for row in cells[0]]


def _are(values: Any, kind: type) -> bool:
    return isinstance(values, list) and bool(values) and all(isinstance(value, kind) for value in values)
