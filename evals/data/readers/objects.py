"""JSON and JSON Lines."""

import json
import re
from pathlib import Path
from typing import Any

from hmaw._util.chat import is_conversation
from hmaw.errors import InputError
from hmaw.evals.data.odd_rows import leave_out
from hmaw.evals.data.readers.grid import Record, chosen_part, is_usual_header

MOST_FAULTS = 1000

_GAP = re.compile(r"[\s\ufeff]*")


def read_json(text: str, path: Path, part: str | None) -> list[Record]:
    """A list of objects, an object around one such list, or one object after another."""
    values, faults = _values_in(text, path)
    if len(values) == 1 and isinstance(values[0], dict) and path.suffix.lower() == ".json":
        values = _inner_rows(values[0], path, part) or values
    elif part is not None:
        chosen_part([], part, path)
    if len(values) == 1 and isinstance(values[0], list):
        values = values[0]
    if _are(values, list):
        values = _named(values)
    records = []
    for number, value in enumerate(values, 1):
        if isinstance(value, dict):
            records.append(value)
        else:
            faults.append(f'Row {number} of {path} is not an object such as {{"question": "…", "answer": "…"}}.')
    leave_out(faults, len(records))
    return records


def _values_in(text: str, path: Path) -> tuple[list[Any], list[str]]:
    """The values that follow one another, and the faults. After a fault, it goes on at a line that opens an object."""
    decoder, position = json.JSONDecoder(), 0
    values: list[Any] = []
    faults: list[str] = []
    while (position := _GAP.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            following = text.find("\n{", position)
            if (
                text[position] == "["
                or len(faults) >= MOST_FAULTS
                or not (values or _is_line(text, position, following))
            ):
                raise InputError(f"{path} is not valid JSON: {error}. Mend it there.") from error
            line = text.count("\n", 0, position) + 1
            faults.append(f"{path} is not valid JSON at line {line}: {getattr(error, 'msg', error)}. Mend it there.")
            position = len(text) if following < 0 else following
        else:
            values.append(value)
    return values, faults


def _is_line(text: str, start: int, end: int) -> bool:
    """Whether a first value that is broken was one line of JSON Lines, and not what holds all the rows."""
    return end > 0 and "\n" not in text[start:end].strip() and not text[start:end].rstrip().endswith("[")


def _inner_rows(whole: dict[str, Any], path: Path, part: str | None) -> list[Any]:
    if whole.keys() >= {"columns", "data"} and _are(whole["data"], list):  # As pandas saves with orient="split".
        return [dict(zip(map(str, whole["columns"]), cells, strict=False)) for cells in whole["data"]]
    if part is None and any(map(is_conversation, whole.values())):
        return [whole]
    kind = list if all(_are(rows, list) for rows in whole.values()) else dict
    lists = {key: rows for key, rows in whole.items() if _are(rows, kind)}
    return lists[chosen_part(list(lists), part, path)] if lists or part else _transposed(whole)


def _named(rows: list[list[Any]]) -> list[Record]:
    """Rows that are lists, such as [text, label], under the first one if it has the usual names."""
    has_header = is_usual_header(list(map(str, rows[0])))
    header = rows[0] if has_header else [f"column_{place + 1}" for place in range(max(map(len, rows)))]
    return [dict(zip(map(str, header), cells, strict=False)) for cells in rows[has_header:]]


def _transposed(columns: dict[str, Any]) -> list[Record]:
    """The rows of a table saved column by column, as pandas and `datasets` do. Empty if it is no such table."""
    cells = [dict(enumerate(column)) if isinstance(column, list) else column for column in columns.values()]
    if not cells or not all(isinstance(column, dict) and column.keys() == cells[0].keys() for column in cells):
        return []
    return [{name: column[row] for name, column in zip(columns, cells, strict=True)} for row in cells[0]]


def _are(values: Any, kind: type) -> bool:
    return isinstance(values, list) and bool(values) and all(isinstance(value, kind) for value in values)
