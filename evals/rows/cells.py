"""What a cell holds, whichever format it was saved in."""

import ast
import json
import re
import warnings
from typing import Any

_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|NV|(?:DIV/0|NULL|NUM|REF|SPILL|VALUE)!|NAME\?)")
# NumPy prints a list without commas, and Python would join its texts into one.
_ITEM = re.compile(r"""("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|\})(\s+(?=["'{]))?""", re.DOTALL)
_LONGEST_LITERAL = 1 << 20


def is_blank(cell: Any) -> bool:
    """Tell whether a cell is missing, empty, or a spreadsheet error such as #N/A."""
    if isinstance(cell, str):
        return not cell.strip() or bool(_SPREADSHEET_ERROR.fullmatch(cell))
    return cell is None or (isinstance(cell, float) and cell != cell)


def structured(cell: Any) -> Any:
    """Decode a cell that holds a list or an object, as JSON or as Python prints it. Return others unchanged."""
    if not (isinstance(cell, str) and cell.startswith(("[", "{"))):
        return cell
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        if len(cell) > _LONGEST_LITERAL:
            return cell
    try:
        with warnings.catch_warnings(action="ignore"):  # Of odd escapes.
            value = ast.literal_eval(_ITEM.sub(lambda item: item[1] + ("," if item[2] else ""), cell.strip()))
    except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        return cell
    return value if isinstance(value, list | dict) else cell
