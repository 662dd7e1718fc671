"""`hmaw eval`."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from hmaw.cli import options
from hmaw.cli.groups import DataFlags, LimitFlags, MetricFlags, ModelFlags, TeamFlags

if TYPE_CHECKING:
    from hmaw import Team


def evaluate(
    *,
    data: DataFlags,
    team: options.Team = "hierarchy",
    against: Annotated[
        str | None, typer.Option("--against", help="A team to compare with, row by row.", show_default="none")
    ] = None,
    out: options.RowsOut = None,
    pages: options.Report = None,
    split: Annotated[
        Literal["all", "train", "test"], typer.Option("--split", help="test has no row that `hmaw optimize` uses.")
    ] = "all",
    limit: options.Limit = None,
    seed: options.Seed = 0,
    metric: MetricFlags,
    shape: TeamFlags,
    model: ModelFlags,
    limits: LimitFlags,
    dry_run: Annotated[
        bool, options.flag("--dry-run", "Check the rows, show the first request, and send nothing.")
    ] = False,
    trace: options.Trace = False,
    no_track: options.NoTrack = False,
    as_json: options.Json = False,
) -> None:
    """Score a team on data, or compare two."""

    from hmaw import evals
    from hmaw._context import TRACKED_PARAMS
    from hmaw._util.progress import say
    from hmaw.cli import display, outputs, preview
    from hmaw.cli.builders.data import Data
    from hmaw.cli.builders.metrics import Metrics
    from hmaw.cli.builders.teams import Teams
    from hmaw.evals.metrics.grading import calls_of

    teams, source, metrics = Teams.of(shape, model), Data(**vars(data)), Metrics(**vars(metric))
    names = [team, *filter(None, [against])]
    source.check_out(out, *names)
    source.check_reports(pages, out)
    programs, benchmark = source.with_teams(teams, names, metrics)
    rows = preview.checked(programs[0], source.rows(benchmark, split, limit, seed))
    source.warn_if_seen(benchmark, split, names)
    calls = len(rows) * sum(program.calls_per_query + calls_of(benchmark.metric) for program in programs)
    on = " against ".join(dict.fromkeys(map(_model_of, programs)))
    calls = min(calls, limits.max_calls or calls)
    say(f"{len(rows)} rows of {benchmark.signature.signature}, on {on}: about {calls} calls.")
    if dry_run:
        request = preview.request_for(programs[0], rows[0])
        if as_json:
            display.print_json({"n": len(rows), "calls": calls, "request": request})
        else:
            preview.print_request(request)
        return

    settings: dict[str, Any] = vars(limits) | {"progress": True, "track": not no_track}
    report: evals.Evaluation | evals.Comparison
    params = {"data": data.source, "split": split, "limit": limit, "seed": seed}
    with TRACKED_PARAMS.set(params), display.running(trace):
        if against:
            report = evals.compare(programs[0], programs[1], rows, **settings)
        else:
            report = evals.evaluate(programs[0], rows, **settings)
    display.say_where_tracked(report.run_id)
    if as_json:
        display.print_json(report.to_dict())
    else:
        display.print_report(report, [f"{team} with {shape.prompts}" if shape.prompts else team, *names[1:]])
    shortfall = outputs.shortfall_of(report)
    if out:  # After the result is printed, which a full disk must not cost.
        outputs.write(report.save, out, shortfall)
    outputs.write_reports(report, pages, shortfall)


def _model_of(team: "Team") -> str:
    from hmaw.team import runs_here

    return team.default_model.model if runs_here(team) and team.default_model else "its own models"
