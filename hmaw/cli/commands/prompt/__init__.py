"""`hmaw prompt`."""

import typer

from hmaw.cli.commands.prompt.compare import compare
from hmaw.cli.commands.prompt.generate import generate
from hmaw.cli.commands.prompt.notes import notes
from hmaw.cli.commands.prompt.registry import pull, push
from hmaw.cli.flags import expanded

app = typer.Typer(help="Write, compare and annotate system prompts, or keep a team's in MLflow.", rich_markup_mode=None)
for command in (generate, compare, notes, push, pull):
    app.command()(expanded(command))
