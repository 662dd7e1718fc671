"""The column that says which rows belong together, such as a conversation's id."""

import re

from hmaw._util.text import to_text
from hmaw.errors import InputError
from hmaw.evals.data.layouts.table import DataTable
from hmaw.evals.rows.cells import is_blank

NO_GROUP = "none"
MANY_KEYS = 10  # A column with fewer values may hold categories, and not ids.

_OWNERS = "conversation|conv|dialog|dialogue|chat|thread|session|customer|user|account|patient|document|doc|ticket|case"
_OWNERS += "|client|group"
_SURE_KEY = re.compile(rf"(?:\w+_)?(?:{_OWNERS})_?(?:id|uuid|key|no|number)")
_LIKELY_KEY = re.compile(rf"(?:\w+_)?(?:{_OWNERS})|\w+_(?:id|uuid)")
_CLASS_KEY = re.compile("label|class|categor|intent|topic|type")


def groups_in(table: DataTable, heading: str | None) -> list[str | None]:
    """Return each row's group, from the named column or from one that looks like a key. None for a blank cell."""
    name = _guessed_key(table) if heading is None else named_key(table, heading)
    if name is None:
        return [None] * len(table.rows)
    table.used.append(name)
    groups = [None if is_blank(cell := row.get(name)) else _text(cell) for row in table.rows]
    if not any(groups):
        raise InputError(f"The column {heading!r} of {table.origin} is empty, so it groups nothing. Name another.")
    return groups


def named_key(table: DataTable, heading: str) -> str | None:
    return None if heading == NO_GROUP and NO_GROUP not in table.headings else table.find(heading)


def _guessed_key(table: DataTable) -> str | None:
    """Choose among the key columns: the coarsest that has many values, or else the finest."""
    counts = {name: count for name in table.headings if (count := _count_of_keys(table, name))}
    many = [name for name, count in counts.items() if count >= MANY_KEYS]
    return min(many, key=counts.__getitem__) if many else max(counts, key=counts.__getitem__, default=None)


def _count_of_keys(table: DataTable, name: str) -> int:
    """Count a column's distinct values, if it is named like a key and they repeat. Otherwise return 0."""
    is_sure = bool(_SURE_KEY.fullmatch(name))
    is_likely = _LIKELY_KEY.fullmatch(name) and name not in (*table.inputs, *table.used)
    if not (is_sure or is_likely) or name in table.labels or _CLASS_KEY.search(name):
        return 0
    cells = table.values(name)
    count = len(set(map(_text, cells)))
    if not 1 < count < len(cells) or any(isinstance(cell, list | dict) for cell in cells):
        return 0
    return count if is_sure or (count >= MANY_KEYS and not _stands_for_label(table, name)) else 0


def _stands_for_label(table: DataTable, name: str) -> bool:
    """Whether a column and a label determine each other, as a queue's id and its name do."""
    keys = [_text(row.get(name)) for row in table.rows]
    labels = ([_text(row.get(label)) for row in table.rows] for label in table.labels)
    return any(len(set(keys)) == len(set(each)) == len(set(zip(keys, each, strict=True))) for each in labels)


def _text(cell: object) -> str:
    """Write a cell as text, so that a spreadsheet's 7.0 equals a text file's 7."""
    return to_text(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()
