"""JSON and JSON Lines."""

import json
import re
from pathlib import Path
from typing import Any

from hmaw.errors import InputError
from hmaw.evals.data.readers.grid import Record, chosen_part, is_usual_header


def read_json(text: str, path: Path, part: str | None) -> list[Record]:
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
        values = _inner_rows(values[0], path, part) or values
    elif part is not None:
        chosen_part([], part, path)
    if len(values) == 1 and isinstance(values[0], list):
        values = values[0]
    if _are(values, list):
        values = _named(values)
    for number, value in enumerate(values, 1):
        if not isinstance(value, dict):
            raise InputError(f'Row {number} of {path} is not an object such as {{"question": "…", "answer": "…"}}.')
    return values


def _inner_rows(whole: dict[str, Any], path: Path, part: str | None) -> list[Any]:
    if whole.keys() >= {"columns", "data"} and _are(whole["data"], list):  # As pandas saves with orient="split".
        return [dict(zip(map(str, whole["columns"]), cells, strict=False)) for cells in whole["data"]]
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
