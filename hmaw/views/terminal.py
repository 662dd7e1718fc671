"""A run in a terminal."""

from collections.abc import Sequence
from importlib import import_module

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hmaw._util.text import clip, printable
from hmaw.turns.turn import Turn
from hmaw.views.diagram import Diagram
from hmaw.views.facts import HEADINGS, contribution_rows, footer, note_on


def show_run(turns: Sequence[Turn]) -> None:
    """Print each turn and then the summary. In a notebook, display the transcript's HTML."""
    if Console().is_jupyter:
        import_module("IPython.display").display(turns)
        return
    for turn in turns:
        print_section(turn.id, body_of(turn), note_on(turn))
    print_summary(turns)


def print_section(title: str, body: str, note: str = "", *, stderr: bool = False) -> None:
    console = Console(stderr=stderr)
    console.print(Text.assemble((printable(title), "bold cyan"), (f"  {printable(note)}" if note else "", "dim")))
    if body:
        lines = Text(printable(body)).wrap(console, max(20, console.width - 2))
        print(*(f"  {line.plain}".rstrip() for line in lines), "", sep="\n", file=console.file)


def body_of(turn: Turn, *, with_text: bool = True) -> str:
    """Write a turn's tool calls, and then what it said or why it failed."""
    said = f"Failed: {turn.error}" if turn.error else turn.text if with_text else ""
    return "\n".join(filter(None, [*(clip(" ".join(str(call).split()), 300) for call in turn.tool_calls), said]))


def print_summary(turns: Sequence[Turn], *, stderr: bool = False) -> None:
    """Print who spoke to whom, and each agent's part and cost."""
    console = Console(stderr=stderr)
    table = Table(*HEADINGS, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    table.columns[0].overflow = "fold"
    for column in table.columns[1:]:
        column.justify = "right"
    for row in contribution_rows(turns):
        table.add_row(*map(Text, row))
    print(Diagram.of_run(turns).text(), end="\n\n", file=console.file)
    console.print(table)
    print(f"\n{footer(turns)}", file=console.file)
