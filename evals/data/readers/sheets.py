"""Excel workbooks. Each cell becomes the text that Excel shows for it."""

import datetime
import io
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from hmaw.errors import InputError
from hmaw.evals.data.readers.grid import SIZE_LIMIT, Record, chosen_part, records_of

# A workbook is read whole, and takes about ten times the size of its XML.
XML_LIMIT = SIZE_LIMIT // 4


def read_workbook(content: bytes, path: Path, part: str | None) -> list[Record]:
    sheets = {sheet.title: sheet for sheet in _open(content, path).worksheets}
    grids = {title: _grid(sheet) for title, sheet in sheets.items()}
    # A cover or a page of notes has one cell to a line.
    shown = [title for title, grid in grids.items() if grid and sheets[title].sheet_state == "visible"]
    tables = [title for title in shown if any(sum(map(bool, cells)) > 1 for _, cells in grids[title])] or shown
    if part is None and not tables:
        return []
    title = chosen_part(tables if part is None else list(sheets), part, path)
    if part is None and len(shown) > 1:
        warnings.warn(f"Read the sheet {title!r} of {path}. Choose another with --part, or part=.", stacklevel=4)
    return records_of(grids[title], path, "Name every column.")


def _open(content: bytes, path: Path) -> Any:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= XML_LIMIT:
            with warnings.catch_warnings(action="ignore"):  # Of styles and extensions that it drops.
                return openpyxl.load_workbook(io.BytesIO(content), data_only=True, keep_links=False)
    except Exception as error:  # It raises whatever its XML and ZIP readers do.
        raise InputError(f"{path} is not a workbook that can be read ({error}). Save it again, as CSV.") from error
    raise InputError(f"{path} unpacks to more than the limit of {XML_LIMIT >> 20} MB. Save it as CSV.")


def _grid(sheet: Any) -> list[tuple[int, list[str]]]:
    """Only the cells that hold something are visited: a stray format can make a sheet a million rows long."""
    texts = {place: _shown(cell) for place, cell in sheet._cells.items() if cell.value is not None}
    for merged in sheet.merged_cells.ranges:  # A value merged down a column stands in each of its rows.
        if text := texts.get((merged.min_row, merged.min_col)):
            texts |= {(row, merged.min_col): text for row in range(merged.min_row, merged.max_row + 1)}
    columns = sorted({column for _, column in texts})
    return [(row, [texts.get((row, column), "") for column in columns]) for row in sorted({row for row, _ in texts})]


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
