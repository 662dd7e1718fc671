"""`hmaw explain`."""

from typing import Annotated, Literal

import typer

from hmaw.cli import options
from hmaw.cli.flags import DataFlags, MetricFlags, ModelFlags, TeamFlags


def explain(
    *,
    data: DataFlags,
    team: options.Team = "hierarchy",
    pages: options.Report = None,
    split: Annotated[
        Literal["all", "train", "test"], typer.Option("--split", help="train leaves the test half unread.")
    ] = "all",
    limit: options.Limit = None,
    seed: options.Seed = 0,
    reflection_model: Annotated[
        str | None, options.flag("--reflection-model", "The model that corrects an agent's text.", "--model")
    ] = None,
    reflection_api_base: options.ReflectionApiBase = None,
    metric: MetricFlags,
    shape: TeamFlags,
    model: ModelFlags,
    concurrency: options.Concurrency = options.CONCURRENCY,
    max_calls: Annotated[
        int | None, options.flag("--max-calls", "The most requests to send.", "twice the evaluation's", min=1)
    ] = None,
    max_cost: options.MaxCost = None,
    checkpoint: options.Checkpoint = None,
    dry_run: options.DryRun = False,
    no_track: options.NoTrack = False,
    as_json: options.Json = False,
) -> None:
    """Find the agent at fault, by replaying failed rows with one turn changed."""
    from hmaw import evals
    from hmaw._util.progress import duration, say
    from hmaw.cli import display, outputs, preview
    from hmaw.cli.builders.data import Data
    from hmaw.cli.builders.metrics import Metrics
    from hmaw.cli.builders.teams import Teams
    from hmaw.evals.explanation import plan_for
    from hmaw.evals.rows.workspace import warn_of_real_tools
    from hmaw.tracking.runs import TRACKED_PARAMS

    teams, source = Teams.of(shape, model), Data(**vars(data))
    source.check_reports(pages, team)
    (program,), benchmark = source.with_teams(teams, [team], Metrics(**vars(metric)))
    reflector = teams.models.reflector(reflection_model, reflection_api_base, program)
    rows = preview.checked(program, source.rows(benchmark, split, limit, seed))
    plan = plan_for(program, rows, benchmark.metric, max_calls)
    say(f"{len(rows)} rows of {benchmark.signature.signature}: {plan}.")
    if dry_run:
        warn_of_real_tools([program], rows[0])
        preview.print_dry_run(program, rows[0], {"n": len(rows), "calls": sum(plan), **plan._asdict()}, as_json)
        return

    params = {"data": data.source, "split": split, "limit": limit, "seed": seed}
    with TRACKED_PARAMS.set(params), display.running():
        report = evals.explain(
            program,
            rows,
            reflection_model=reflector,
            max_calls=max_calls,
            max_cost=max_cost,
            concurrency=concurrency,
            checkpoint=checkpoint,
            progress=True,
            track=not no_track,
        )
    display.say_where_tracked(report.run_id)
    if as_json:
        display.print_json(report.to_dict())
    else:
        display.print_text(f"\n{report}\nSpent {report.usage}, in {duration(report.seconds)}.")
    outputs.write_reports(report, pages, outputs.shortfall_of(report.evaluation))
