"""Excel workbooks. Each cell becomes the text that Excel shows for it."""

import datetime
import io
import re
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hmaw.errors import InputError
from hmaw.evals.data.readers.grid import SIZE_LIMIT, Entry, chosen_part, entries_of

XML_LIMIT = SIZE_LIMIT // 4

Grid = list[tuple[int, list[str]]]


def read_workbook(content: bytes, path: Path, part: str | None) -> Iterable[Entry]:
    grids, visible = _read_sheets(content, path)
    shown = [title for title in visible if grids[title]]
    # A cover or a page of notes has one cell to a line.
    tables = [title for title in shown if any(sum(map(bool, cells)) > 1 for _, cells in grids[title])] or shown
    if part is None and not tables:
        return []
    title = chosen_part(tables if part is None else list(grids), part, path)
    if part is None and len(shown) > 1:
        warnings.warn(f"Read the sheet {title!r} of {path}. Choose another with --part, or part=.", stacklevel=4)
    return entries_of(grids[title], path, "Name every column.")


def _read_sheets(content: bytes, path: Path) -> tuple[dict[str, Grid], list[str]]:
    """Return each sheet's cells by its title, and the titles of the visible sheets."""
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= XML_LIMIT:
            with warnings.catch_warnings(action="ignore"):  # Of styles and extensions that it drops.
                # In its other mode, openpyxl makes an object for every cell of a merged or a linked range.
                book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
                grids = {sheet.title: _grid(sheet) for sheet in book.worksheets}
            return grids, [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
    except Exception as error:  # It raises whatever its XML and ZIP readers do.
        raise InputError(f"{path} is not a workbook that can be read ({error}). Save it again, as CSV.") from error
    raise InputError(f"{path} unpacks to more than the limit of {XML_LIMIT >> 20} MB. Save it as CSV.")


def _grid(sheet: Any) -> Grid:
    """Return only the rows and columns that hold something. Stray formatting can span a million rows."""
    sheet.reset_dimensions()
    cells = (cell for row in sheet.iter_rows() for cell in row if cell.value is not None)
    texts = {(cell.row, cell.column): _shown(cell) for cell in cells}
    rows = sorted({row for row, _ in texts})
    for column, top, _, bottom in _merged_ranges(sheet):  # A value merged down a column stands in each of its rows.
        if text := texts.get((top, column)):
            texts |= {(row, column): text for row in rows[bisect_left(rows, top) : bisect_right(rows, bottom)]}
    columns = sorted({column for _, column in texts})
    return [(row, [texts.get((row, column), "") for column in columns]) for row in rows]


def _merged_ranges(sheet: Any) -> list[tuple[int, int, int, int]]:
    """Return the left, top, right and bottom of each merged range. A read-only sheet does not list them."""
    from openpyxl.utils import range_boundaries

    with sheet._get_source() as source:
        references = re.findall(rb"""mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)["']\s*/?>""", source.read())
    return [range_boundaries(reference.decode()) for reference in references]


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if not isinstance(value, int | float):
        return str(value).replace("_x000D_", "").replace("\r\n", "\n")
    if not (padded := re.fullmatch(r"(0+)(?:\.(0+))?(%?)", cell.number_format)):
        return str(value) if isinstance(value, int) else f"{value:.15g}"
    whole, places, percent = len(padded[1]), len(padded[2] or ""), padded[3]
    return f"{value * (100 if percent else 1):0{whole + bool(places) + places}.{places}f}{percent}"
