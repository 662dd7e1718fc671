"""The column that says which rows belong together, such as a conversation's id."""

import re
import warnings

from hmaw._util.text import to_text
from hmaw.errors import InputError
from hmaw.evals.data.cells import is_blank
from hmaw.evals.data.layouts.table import Table

_OWNERS = "conversation|conv|dialog|dialogue|chat|thread|session|customer|user|account|patient|document|doc|ticket|case"
_KEY = re.compile(rf"(?:\w+_)?(?:{_OWNERS})(?:_?(?:id|uuid|key|no|number))?|\w+_(?:id|uuid)")
_CLASS_KEY = re.compile("label|class|categor|intent|topic|type")


def groups_in(table: Table, heading: str | None) -> list[str | None]:
    """Each row's group. A row whose cell is blank has none."""
    if heading is None:
        return [None] * len(table.rows)
    name = table.find(heading)
    table.used.append(name)
    groups = [None if is_blank(cell := row.get(name)) else _text(cell) for row in table.rows]
    if not any(groups):
        raise InputError(f"The column {heading!r} of {table.origin} is empty, so it groups nothing. Name another.")
    return groups


def point_out_keys(table: Table) -> None:
    """Warn of a column that is named like a key, and whose values recur."""
    for name, heading in table.headings.items():
        if name in (*table.inputs, *table.labels) or not _KEY.fullmatch(name) or _CLASS_KEY.search(name):
            continue
        keys = list(map(_text, table.values(name)))
        if 1 < len(set(keys)) < len(keys):
            warnings.warn(
                f"The {len(keys)} rows of {table.origin} have only {len(set(keys))} values of {heading}. Rows that "
                f"share one may be alike, which flatters a gain. Keep them together with --group {name}, or group=.",
                stacklevel=3,
            )
            return


def _text(cell: object) -> str:
    """A spreadsheet's 7.0 is a text file's 7."""
    return to_text(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()
