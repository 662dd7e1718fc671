"""`hmaw study`."""

from pathlib import Path
from typing import Annotated

import typer

from hmaw.cli import options
from hmaw.cli.failures import FAILED
from hmaw.cli.flags import LimitFlags, ModelFlags


def study(
    *,
    source: Annotated[str, typer.Argument(metavar="FILE", help=f"A YAML file, or one of: {options.STUDIES}.")],
    small: Annotated[bool, options.flag("--small", "Use the file's small form.")] = False,
    data: Annotated[
        Path | None,
        options.flag("--data", "A folder with a folder of upstream files for each benchmark.", "their public sources"),
    ] = None,
    only: Annotated[list[str] | None, options.flag("--benchmark", "Run only this one. Repeat for more.", "all")] = None,
    pages: options.Report = None,
    store: Annotated[Path | None, options.flag("--store", "The folder for finished cells.", "one in HMAW_HOME")] = None,
    rescore: Annotated[bool, options.flag("--rescore", "Score all stored outputs again.")] = False,
    ray: Annotated[str | None, options.flag("--ray", "A Ray cluster's address, or 'local'.", "run here")] = None,
    model: ModelFlags,
    reflection_model: options.ReflectionModel = None,
    reflection_api_base: options.ReflectionApiBase = None,
    judge_model: options.JudgeModel = None,
    judge_api_base: options.JudgeApiBase = None,
    limits: LimitFlags,
    modules: options.Module = None,
    unsafe_no_sandbox: options.UnsafeNoSandbox = False,
    dry_run: Annotated[bool, options.flag("--dry-run", "List the cells, estimate the cost, and send nothing.")] = False,
    no_track: options.NoTrack = False,
    keep_identifiers: options.KeepIdentifiers = False,
    as_json: options.Json = False,
) -> None:
    """Run a grid of benchmarks, teams, protocols, sizes, optimisers, models and seeds.

    --model replaces the file's models, and may list several with commas. Finished cells are never run twice.
    """
    from hmaw._util.progress import say
    from hmaw.cli import display, outputs
    from hmaw.cli.builders.models import Models
    from hmaw.cli.builders.studies import StudyFile
    from hmaw.evals.reports.render.page import check_destination
    from hmaw.tracking.runs import TRACKED_PARAMS

    for path in pages or ():
        check_destination(path.expanduser())
    others = {"reflection": (reflection_model, reflection_api_base), "judge": (judge_model, judge_api_base)}
    grid = StudyFile(source, small, Models(**vars(model)), others, data, modules or []).study(only)
    grid.keep_identifiers |= keep_identifiers
    if dry_run:
        display.print_result(grid.plan(store=store, rescore=rescore), as_json)
        return
    with TRACKED_PARAMS.set({"file": source, "small": small}), display.running():
        report = grid.run(store=store, rescore=rescore, ray=ray, progress=True, track=not no_track, **vars(limits))
    display.say_where_tracked(report.run_id)
    if report.path:
        say(f"Load it in Python with hmaw.evals.StudyReport.load({str(report.path)!r}).")
    display.print_result(report, as_json)
    if report.failures:
        shortfall = outputs.Shortfall(f"{len(report.failures)} of {len(report.cells)} cells have no result")
        outputs.write_reports(report, pages, shortfall)
        raise typer.Exit(FAILED)
    outputs.write_reports(report, pages)
