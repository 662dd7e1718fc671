"""Texts side by side, in a terminal or a notebook."""

import io
import shutil
from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hmaw._util.text import printable

NARROWEST = 24  # Characters. Columns that would be narrower go on below.
_CELL = "white-space:pre-wrap;overflow-wrap:anywhere;text-align:left;vertical-align:top;padding:.3em .7em"


class Columns(NamedTuple):
    """A titled table. With `even`, its columns share the whole width."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    even: bool = True


def to_text(columns: Columns) -> str:
    width = max(NARROWEST, shutil.get_terminal_size().columns)
    across = width // NARROWEST if columns.even else len(columns.headings)
    file = io.StringIO()
    console = Console(file=file, width=width, color_system=None, force_jupyter=False)
    if columns.title:
        console.print(Text(f"> {printable(columns.title)}" if columns.even else printable(columns.title)))
    for start in range(0, len(columns.headings), across):
        table = Table(box=box.MINIMAL, show_edge=False, pad_edge=False, expand=columns.even)
        for heading in columns.headings[start : start + across]:
            table.add_column(Text(printable(heading)), ratio=1 if columns.even else None, overflow="fold")
        for row in columns.rows:
            table.add_row(*(Text(printable(cell)) for cell in row[start : start + across]))
        console.print(table)
    return "\n".join(line.rstrip() for line in file.getvalue().splitlines())


def to_html(tables: Iterable[Columns], footer: str) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f'<{tag} style="{_CELL}">{escape(cell)}</{tag}>' for cell in cells) + "</tr>"

    parts = [
        f'<p style="white-space:pre-wrap;margin:1em 0 .2em"><b>{escape(table.title)}</b></p>'
        f'<table style="{"table-layout:fixed;width:100%" if table.even else ""}">'
        f"{row('th', table.headings)}{''.join(row('td', cells) for cells in table.rows)}</table>"
        for table in tables
    ]
    closing = f'<p style="white-space:pre-wrap">{escape(footer)}</p>'
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}{closing}</div>'
