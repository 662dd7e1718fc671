"""`hmaw show`."""

from typing import Annotated

import typer

from hmaw.cli import options
from hmaw.cli.groups import ModelFlags, TeamFlags


def show(
    team: Annotated[str, typer.Argument(metavar="TEAM", help=options.TEAMS)],
    shape: TeamFlags,
    as_json: options.Json = False,
) -> None:
    """Draw a team, and print its agents' prompts.

    --json prints its team file.
    """
    from hmaw import teamfile
    from hmaw.cli.teams import Teams
    from hmaw.views.roster import print_team

    teams = Teams.of(shape, ModelFlags())
    (program,) = teams.open([team])
    if isinstance(program, str):
        program = teams.for_queries(team)
    if as_json:
        print(teamfile.dumps(program), end="")
    else:
        print_team(program)
