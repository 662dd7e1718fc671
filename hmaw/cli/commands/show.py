"""`hmaw show`."""

from typing import TYPE_CHECKING, Annotated

import typer

from hmaw.cli import options
from hmaw.cli.flags import ModelFlags, TeamFlags
from hmaw.errors import InputError, check_choice

if TYPE_CHECKING:
    from hmaw import Team


def show(
    *,
    team: options.TeamArgument,
    other: Annotated[str | None, typer.Argument(metavar="[OTHER]", help="A team to compare it with.")] = None,
    instructions: Annotated[
        bool, options.flag("--instructions", "Print only the instructions, as plain text.")
    ] = False,
    agent: Annotated[str | None, options.flag("--agent", "Print only this agent's instructions.", "all")] = None,
    replacements: options.ReplaceModel = None,
    shape: TeamFlags,
    as_json: options.Json = False,
) -> None:
    """Draw a team, and print its agents' prompts, or how another's differ.

    --json prints its team file, or the difference.
    """
    from hmaw import teamfile
    from hmaw.cli import display
    from hmaw.cli.builders.teams import Teams
    from hmaw.roster import print_team
    from hmaw.teamfile.difference import difference, print_difference

    if other and (instructions or agent):
        raise InputError("--instructions and --agent are for one team. Leave the other out.")
    teams = Teams.of(shape, ModelFlags(replacements=replacements))
    programs = teams.as_stored([team, other] if other else [team])
    teams.prompted(programs[-1])
    if other:
        changes = difference(*programs)
        display.print_json(changes) if as_json else print_difference(changes, (team, other))
    elif instructions or agent:
        _print_instructions(programs[0], agent, as_json)
    elif as_json:
        print(teamfile.dumps(programs[0]), end="")
    else:
        print_team(programs[0])


def _print_instructions(team: "Team", only: str | None, as_json: bool) -> None:
    from hmaw.cli import display

    if only:
        check_choice("--agent", only, team.agents)
    texts = {
        name: agent.notes.appended_to(agent.instructions) for name, agent in team.agents.items() if only in (None, name)
    }
    if as_json:
        display.print_json(texts)
    else:
        display.print_exactly(
            texts[only] if only else "\n\n".join(f"# {name}\n\n{text}" for name, text in texts.items())
        )
