"""`hmaw export`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from hmaw.cli import options
from hmaw.cli.flags import ModelFlags, TeamFlags
from hmaw.errors import InputError


def export_team(
    *,
    team: options.TeamArgument,
    out: Annotated[Path, typer.Option("--out", help="The JSON file to write.")],
    shape: TeamFlags,
    model: ModelFlags,
) -> None:
    """Write a team's exact requests as templates, for use without hmaw. It sends nothing."""
    from hmaw._util.files import check_writable, write_atomically
    from hmaw._util.progress import say
    from hmaw.cli import outputs
    from hmaw.cli.builders.teams import Teams
    from hmaw.teamfile.exporting import FORMAT, export

    check_writable(out := out.expanduser())
    if outputs.is_taken(out):
        with out.open("rb") as file:
            if FORMAT.encode() not in file.read(100):
                raise InputError(f"{out} exists, and is not an export. Name another file.")
    document = export(Teams.of(shape, model).for_queries(team))
    write_atomically(out, json.dumps(document, indent=2, ensure_ascii=False) + "\n")
    agents = len(document["steps"])
    say(f"Wrote {out}, with the requests of {agents} {'agent' if agents == 1 else 'agents'}.")
    if not document["replayable"]:
        say("They do not make up the whole team. Not exported:")
        say("\n".join(f"- {each}" for each in document["not_exported"]))
