"""`hmaw optimize`."""

import json
import shlex
import warnings
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from hmaw.cli import options
from hmaw.cli.groups import DataFlags, MetricFlags, ModelFlags, TeamFlags

if TYPE_CHECKING:
    from hmaw import Team
    from hmaw.optimizers import Optimization


def optimize(
    *,
    data: DataFlags,
    out: options.TeamOut,
    optimizer: Annotated[
        Literal["mipro", "gepa", "ape"],
        typer.Option(
            "--optimizer",
            help="mipro searches instructions and demonstrations; gepa reflects on mistakes; "
            "ape infers one instruction from labelled rows.",
        ),
    ] = "mipro",
    max_calls: Annotated[
        int, typer.Option("--max-calls", help="The most requests to send, confirmation included.", min=1)
    ] = 600,
    team: options.Team = "hierarchy",
    split: options.TrainingSplit = None,
    limit: options.Limit = None,
    seed: options.Seed = 0,
    metric: MetricFlags,
    shape: TeamFlags,
    model: ModelFlags,
    reflection_model: Annotated[
        str | None,
        typer.Option("--reflection-model", help="The model that writes instructions.", show_default="--model"),
    ] = None,
    reflection_api_base: Annotated[
        str | None,
        typer.Option(
            "--reflection-api-base", help="Its server, or 'provider' for its provider's.", show_default="--api-base"
        ),
    ] = None,
    concurrency: options.Concurrency = options.CONCURRENCY,
    max_cost: options.MaxCost = None,
    register: Annotated[
        str | None, options.flag("--register", "Log the result as an MLflow model, under this name.", "none")
    ] = None,
    no_track: options.NoTrack = False,
    as_json: options.Json = False,
) -> None:
    """Optimise a team's prompts, and test the gain.

    Writes the better team, or the seed if no gain is confirmed.
    """
    import dspy

    from hmaw.bridges import External
    from hmaw.cli import display
    from hmaw.cli.data import Data
    from hmaw.cli.metrics import Metrics, other_model
    from hmaw.cli.teams import Teams
    from hmaw.files import write_atomically
    from hmaw.optimizers import APE, MASGEPA, MASMIPRO
    from hmaw.progress import say
    from hmaw.tracking.models import needs_of
    from hmaw.tracking.store import check_name

    out = out.expanduser()
    teams, source, metrics = Teams.of(shape, model), Data(**vars(data)), Metrics(**vars(metric))
    source.check_team_out(out)
    (student,), benchmark = source.with_teams(teams, [team], metrics)
    _file_of(student)  # Find out now, not after the search, if this team cannot be saved.
    if register is not None:
        check_name(register)
        needs_of(student)

    reflector = None
    if reflection_model or reflection_api_base:
        reflector = other_model(teams.models, "reflection", reflection_model, reflection_api_base, student)
    teleprompter = {"mipro": MASMIPRO, "gepa": MASGEPA, "ape": APE}[optimizer](
        max_calls=max_calls,
        max_cost=max_cost,
        reflection_model=reflector,
        concurrency=concurrency,
        seed=seed,
        progress=True,
        track=not no_track,
    )
    rows = source.training_rows(benchmark, split, limit, seed)
    say(f"{len(rows)} rows of {student.signature.signature}.")
    with dspy.context(hmaw_params={"data": data.source, "limit": limit}), display.running():
        result = teleprompter.compile(student, trainset=rows)
    write_atomically(out, _file_of(result))

    display.say_where_tracked(result.report.run_id)
    address = _register(result, register) if register else None
    if as_json:
        display.print_json(result.report.to_dict() | {"out": str(out), "model_uri": address})
    else:
        flags = ["--team", team, "--prompts", str(out)] if isinstance(result, External) else ["--team", str(out)]
        _print_report(result.report, shlex.join(flags))


def _file_of(team: "Team") -> str:
    """A team file, or the prompts alone for another framework's team."""
    from hmaw import teamfile
    from hmaw.bridges import External

    if isinstance(team, External):
        return json.dumps(team.prompts, indent=2, ensure_ascii=False) + "\n"
    return teamfile.dumps(team)


def _register(team: "Team", name: str) -> str | None:
    from hmaw.progress import say
    from hmaw.tracking import log_model
    from hmaw.tracking.store import cause_of

    try:
        address = log_model(team, name)
    except Exception as error:
        warnings.warn(f"The team was saved, but not registered: {cause_of(error)}", stacklevel=2)
        return None
    say(f"Registered as {address}.")
    return address


def _print_report(report: "Optimization", flags: str) -> None:
    from hmaw.cli import display
    from hmaw.progress import duration
    from hmaw.views.terminal import print_section

    print()
    for name, change in report.changes.items():
        rewritten = change.instructions_after != change.instructions_before
        text = f"Before: {change.instructions_before}\nAfter: {change.instructions_after}" if rewritten else ""
        print_section(name, text, str(change) + ("" if report.accepted else ", not kept"))
    before, after = report.before, report.after
    table = [display.score_row("Before", before.score, before.ci)]
    if after:
        table += [display.score_row("After", after.score, after.ci), display.gain_row(report.gain, report.gain_ci)]
    else:
        table += [("After", "unchanged", "")]
    display.print_scores(table)
    print(report.conclusion)
    print(f"Spent {report.usage}, in {duration(report.seconds)}.")
    written = "the better team" if report.accepted else "the seed team"
    display.print_text(f'Wrote {written}. Try: hmaw ask {flags} "..."')
