"""`hmaw show`."""

from typing import Annotated

import typer

from hmaw.cli import options


def show(
    team: Annotated[str, typer.Argument(metavar="TEAM", help=options.TEAMS)],
    size: options.Size = None,
    rounds: options.Rounds = None,
    protocol: options.Protocol = None,
    setting: options.Setting = None,
    as_json: options.Json = False,
) -> None:
    """Draw a team, and print its agents' prompts.

    --json prints its team file.
    """
    from hmaw import teamfile
    from hmaw.cli.models import Models
    from hmaw.cli.teams import Teams
    from hmaw.signatures import as_signature
    from hmaw.views.roster import print_team

    teams = Teams(Models(), size=size, setting=setting, rounds=rounds, protocol=protocol)
    (program,) = teams.open([team])
    if isinstance(program, str):
        program = teams.build(program, as_signature("question -> answer"))
    if as_json:
        print(teamfile.dumps(program), end="")
    else:
        print_team(program)
