"""A run in a terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hmaw._util.text import clip, printable
from hmaw.views.diagram import Diagram
from hmaw.views.facts import HEADINGS, contribution_rows, footer

if TYPE_CHECKING:
    from hmaw.transcript import Transcript, Turn


def print_section(title: str, body: str, note: str = "", *, stderr: bool = False) -> None:
    console = Console(stderr=stderr)
    console.print(Text.assemble((printable(title), "bold cyan"), (f"  {printable(note)}" if note else "", "dim")))
    if body:
        lines = Text(printable(body)).wrap(console, max(20, console.width - 2))
        print(*(f"  {line.plain}".rstrip() for line in lines), "", sep="\n", file=console.file)


def body_of(turn: Turn, *, with_text: bool = True) -> str:
    """Its tool calls, then what it said or why it failed."""
    said = f"Failed: {turn.error}" if turn.error else turn.text if with_text else ""
    return "\n".join(filter(None, [*(clip(" ".join(str(call).split()), 300) for call in turn.tool_calls), said]))


def print_summary(transcript: Transcript, *, stderr: bool = False) -> None:
    """Who spoke to whom, and each agent's part and cost."""
    console = Console(stderr=stderr)
    table = Table(*HEADINGS, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    table.columns[0].overflow = "fold"
    for column in table.columns[1:]:
        column.justify = "right"
    for row in contribution_rows(transcript):
        table.add_row(*map(Text, row))
    print(Diagram.of_run(transcript).text(), end="\n\n", file=console.file)
    console.print(table)
    print(f"\n{footer(transcript)}", file=console.file)
