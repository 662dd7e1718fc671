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
    """Whether it is missing, empty, or a spreadsheet's error such as #N/A."""
    if isinstance(cell, str):
        return not cell.strip() or bool(_SPREADSHEET_ERROR.fullmatch(cell))
    return cell is None or (isinstance(cell, float) and cell != cell)


def structured(cell: Any) -> Any:
    """The list or the object in a cell that a table holds as JSON or as Python prints it. Any other cell is itself."""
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
