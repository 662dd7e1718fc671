"""`hmaw prompt`."""

import typer

from hmaw.cli.groups import expanded
from hmaw.cli.prompt.compare import compare
from hmaw.cli.prompt.generate import generate
from hmaw.cli.prompt.notes import notes

app = typer.Typer(help="Write a system prompt, compare several, or add notes to one.", rich_markup_mode=None)
for command in (generate, compare, notes):
    app.command()(expanded(command))
