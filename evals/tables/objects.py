"""JSON and JSON Lines."""

import json
import re
from pathlib import Path
from typing import Any

from hmaw.errors import InputError
from hmaw.evals.tables.grid import Record, chosen_part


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
        lists = {key: rows for key, rows in values[0].items() if isinstance(rows, list) and _are_records(rows)}
        values = lists[chosen_part(list(lists), part, path)] if lists else _transposed(values[0]) or values
    elif part is not None:
        chosen_part([], part, path)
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
