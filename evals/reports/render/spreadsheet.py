"""Write CSV that a spreadsheet opens as UTF-8, and in which it runs no formula."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

from hmaw._util.text import to_text

BYTE_ORDER_MARK = "\ufeff"  # Excel needs it to read UTF-8.

# A spreadsheet would run such a cell as a formula. A signed number is harmless.
_FORMULA = re.compile(r"(?![-+]?\d+(?:\.\d+)?\Z)(?:[\t\r]|\s*[-+=@\uff0b\uff0d\uff1d\uff20])")


def as_csv(records: Sequence[dict[str, Any]]) -> str:
    columns = list(dict.fromkeys(name for record in records for name in record))
    rows: list[list[Any]] = [columns, *([record.get(name) for name in columns] for record in records)]
    return BYTE_ORDER_MARK + "".join(csv_line(map(spreadsheet_cell, row)) for row in rows)


def csv_line(cells: Iterable[str]) -> str:
    text = io.StringIO(newline="")
    csv.writer(text, quoting=csv.QUOTE_ALL).writerow(cells)
    return text.getvalue()


def spreadsheet_cell(value: Any) -> str:
    text = "" if value is None else to_text(value)
    return f"'{text}" if isinstance(value, str) and _FORMULA.match(text) else text
