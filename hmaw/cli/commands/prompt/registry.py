"""`hmaw prompt push` and `hmaw prompt pull`."""

from typing import TYPE_CHECKING, Annotated

import typer

from hmaw.cli import options
from hmaw.cli.flags import ModelFlags, TeamFlags

if TYPE_CHECKING:
    import hmaw

Name = Annotated[str, typer.Argument(metavar="NAME", help="Each agent's prompt is NAME.AGENT in the registry.")]


def push(
    *,
    team: options.TeamArgument,
    name: Name,
    alias: Annotated[
        str | None, options.flag("--alias", "An alias to point at this version, such as production.", "none")
    ] = None,
    message: Annotated[str | None, options.flag("--message", "What changed.", "none")] = None,
    shape: TeamFlags,
    as_json: options.Json = False,
) -> None:
    """Put a team's instructions in MLflow's prompt registry."""
    from hmaw.cli import display
    from hmaw.tracking import push_prompts

    versions = push_prompts(_opened(team, shape), name, alias=alias, message=message)
    if as_json:
        display.print_json({"versions": versions})
    else:
        display.print_text("\n".join(f"prompts:/{name}.{agent}/{version}" for agent, version in versions.items()))


def pull(
    *,
    team: options.TeamArgument,
    name: Name,
    out: options.TeamOut,
    version: Annotated[int | None, options.flag("--version", "The version to pull.", "the latest", min=1)] = None,
    alias: Annotated[str | None, options.flag("--alias", "The alias to pull, in place of --version.", "none")] = None,
    shape: TeamFlags,
) -> None:
    """Save a team with instructions from MLflow's prompt registry."""
    from hmaw import teamfile
    from hmaw._util.progress import say
    from hmaw.tracking import pull_prompts

    teamfile.check_destination(out)
    teamfile.save(pull_prompts(_opened(team, shape), name, version=version, alias=alias), out)
    say(f"Wrote {out}.")


def _opened(source: str, shape: TeamFlags) -> "hmaw.Team":
    from hmaw.cli.builders.teams import Teams

    return Teams.of(shape, ModelFlags()).as_stored([source])[0]
