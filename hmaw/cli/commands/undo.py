"""`hmaw undo`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hmaw.cli import options
from hmaw.cli.flags import ModelFlags, TeamFlags
from hmaw.errors import InputError

if TYPE_CHECKING:
    from hmaw import Team


def undo(
    *,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A team file that `hmaw optimize` wrote.")],
    agent: Annotated[str | None, options.flag("--agent", "Undo only this agent.", "all")] = None,
    to_seed: Annotated[
        bool, options.flag("--to-seed", "Restore the exact file that the latest optimisation started from.")
    ] = False,
    out: Annotated[Path | None, options.flag("--out", "Where to write the result.", "FILE")] = None,
    tools: options.Tool = None,
    modules: options.Module = None,
) -> None:
    """Take out what optimisers added to a team.

    Your own edits and the team's models are kept. The file that is replaced is kept beside the new one.
    """
    from hmaw import teamfile
    from hmaw._util.progress import say
    from hmaw.cli import outputs
    from hmaw.cli.builders.teams import Teams
    from hmaw.programs.program import Program
    from hmaw.teamfile.difference import difference, print_difference

    file = file.expanduser()
    teamfile.check_destination(out := (out or file).expanduser())
    if to_seed and agent:
        raise InputError("--to-seed is for the whole team. Leave out --agent.")
    team = Teams.of(TeamFlags(tools=tools, modules=modules), ModelFlags()).as_saved(str(file))
    if team is None:
        raise InputError(f"{file} is not a team file. Name one that hmaw optimize wrote.")
    if to_seed:
        text = _seed_of(team, file)
    else:
        is_plain = isinstance(team, Program)
        undone = teamfile.undo(team.program if isinstance(team, Program) else team, agent)
        undone = Program(undone, team.signature) if is_plain else undone
        changes, text = difference(team, undone), teamfile.dumps(undone)
        if not any(changes["agents"].values()):
            raise InputError(f"{file} records nothing that an optimiser added{f' to {agent}' if agent else ''}.")
        print_difference(changes, (str(file), str(out)))
    outputs.replace_keeping_copy(out, text)
    say(f"Wrote {out}.")


def _seed_of(team: "Team", file: Path) -> str:
    """Find the file that the team's latest run was given: beside `file`, or else in MLflow."""
    from hmaw.members.provenance import provenance_of, text_hash
    from hmaw.teamfile import SIZE_LIMIT
    from hmaw.teamfile.download import local_file

    origin = provenance_of(team).origin
    if origin is None or origin.seed is None:
        raise InputError(f"{file} does not record its seed. Leave out --to-seed, to take out what was added.")

    def seed_among(paths: list[Path]) -> str | None:
        files = (path for path in paths if path.is_file() and path.stat().st_size <= SIZE_LIMIT)
        texts = (path.read_bytes().decode(errors="replace") for path in files)
        return next((text for text in texts if text_hash(text) == origin.seed), None)

    text = seed_among(list(file.parent.glob("*.json")))
    if text is None and origin.run:
        with local_file(f"runs:/{origin.run}/seed.json") as logged:
            text = seed_among([logged])
    if text is None:
        raise InputError(f"The seed of {file} is neither beside it nor in MLflow. Restore it from version control.")
    return text
