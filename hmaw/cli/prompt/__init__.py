"""`hmaw prompt`."""

import typer

from hmaw.cli.groups import expanded
from hmaw.cli.prompt.compare import compare
from hmaw.cli.prompt.generate import generate
from hmaw.cli.prompt.notes import notes
from hmaw.cli.prompt.registry import pull, push

app = typer.Typer(help="Write, compare and annotate system prompts, or keep a team's in MLflow.", rich_markup_mode=None)
for command in (generate, compare, notes, push, pull):
    app.command()(expanded(command))
