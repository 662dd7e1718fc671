"""`hmaw eval`."""

import math
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from hmaw.cli import options
from hmaw.cli.failures import FAILED, NOT_ACCEPTED
from hmaw.cli.flags import AcceptanceFlags, DataFlags, LimitFlags, MetricFlags, ModelFlags, TeamFlags
from hmaw.errors import InputError

if TYPE_CHECKING:
    from hmaw import Team
    from hmaw.cli.outputs import Shortfall
    from hmaw.evals import Comparison, Evaluation
    from hmaw.evals.ci.acceptance import Acceptance
    from hmaw.evals.metrics import Metric


def evaluate(
    *,
    data: DataFlags,
    team: options.Team = "hierarchy",
    against: Annotated[
        str | None,
        options.flag("--against", "A team, or an earlier run's --out .jsonl, to compare with row by row.", "none"),
    ] = None,
    out: options.RowsOut = None,
    pages: options.Report = None,
    split: Annotated[
        Literal["all", "train", "test"],
        typer.Option("--split", help="test is the half that `hmaw optimize` keeps from its search by default."),
    ] = "all",
    limit: options.Limit = None,
    seed: options.Seed = 0,
    repeats: Annotated[
        int, options.flag("--repeats", "Run each row this often, to tell flaky from broken.", min=1)
    ] = 1,
    conditions: AcceptanceFlags,
    metric: MetricFlags,
    shape: TeamFlags,
    model: ModelFlags,
    limits: LimitFlags,
    dry_run: Annotated[
        bool, options.flag("--dry-run", "Check the rows, show the first request, and send nothing.")
    ] = False,
    trace: options.Trace = False,
    no_track: options.NoTrack = False,
    keep_identifiers: options.KeepIdentifiers = False,
    as_json: options.Json = False,
) -> None:
    """Score a team on data, or compare two."""
    from hmaw import evals
    from hmaw._util.progress import say
    from hmaw.cli import display, outputs, preview
    from hmaw.cli.builders.data import Data
    from hmaw.cli.builders.metrics import Metrics
    from hmaw.cli.builders.teams import Teams
    from hmaw.evals.ci.acceptance import Acceptance
    from hmaw.evals.ci.baselines import Baseline
    from hmaw.evals.evaluation import replies_for
    from hmaw.evals.metrics.grading import calls_of
    from hmaw.evals.rows.customer import expected_calls
    from hmaw.tracking.runs import TRACKED_PARAMS

    teams, source, metrics = Teams.of(shape, model), Data(**vars(data)), Metrics(**vars(metric))
    names = [team, *filter(None, [against])]
    source.check_out(out, *names)
    source.check_reports(pages, out)
    if conditions.fail_if_worse and not against:
        raise InputError("--fail-if-worse needs --against: a team, or the .jsonl file of an earlier run's --out.")
    if against and against.lower().endswith(".csv"):
        raise InputError("--against reads an earlier run from a .jsonl file. Save it with --out NAME.jsonl.")
    baseline = Baseline.of(against) if against and against.lower().endswith(".jsonl") else None
    programs, benchmark = source.with_teams(teams, [team] if baseline else names, metrics)
    floor = _floor(conditions.fail_under, benchmark.metric)
    rows = preview.checked(programs[0], source.rows(benchmark, split, limit, seed))
    if baseline:
        baseline.check(rows)
    source.warn_if_seen(benchmark, split, [team] if baseline else names)
    calls = (
        repeats * len(rows) * sum(expected_calls(program, rows) + calls_of(benchmark.metric) for program in programs)
    )
    on = " against ".join(dict.fromkeys(map(_model_of, programs)))
    calls = min(calls, limits.max_calls or calls)
    say(f"{len(rows)} rows of {benchmark.signature.signature}, on {on}: about {calls} calls.")
    if dry_run:
        preview.print_dry_run(programs[0], rows[0], {"n": len(rows), "calls": calls}, as_json)
        return

    settings: dict[str, Any] = vars(limits) | {"repeats": repeats, "progress": True, "track": not no_track}
    settings["keep_identifiers"] = keep_identifiers
    report: evals.Evaluation | evals.Comparison
    params = {"data": data.source, "split": split, "limit": limit, "seed": seed}
    fresh = replies_for(rows) if against or floor is not None else nullcontext()
    with TRACKED_PARAMS.set(params), display.running(trace, keep_identifiers), fresh:
        if len(programs) > 1:
            report = evals.compare(programs[0], programs[1], rows, **settings)
        else:
            report = evals.evaluate(programs[0], rows, **settings)
        shown = baseline.compare(report) if baseline else report
    display.say_where_tracked(report.run_id)
    acceptance = None
    if floor is not None or conditions.fail_if_worse:
        comparison = shown if isinstance(shown, evals.Comparison) and conditions.fail_if_worse else None
        acceptance = Acceptance(report, floor, comparison)
    if as_json:
        display.print_json(shown.to_dict() | ({"gate": acceptance.to_dict()} if acceptance else {}))
    else:
        display.print_report(shown, [f"{team} with {shape.prompts}" if shape.prompts else team, *names[1:]])
        if acceptance:
            display.print_text(str(acceptance))
    shortfall = outputs.shortfall_of(report)
    if out:  # After the result is printed, which a full disk must not cost.
        outputs.write(report.save, out, shortfall)
    _write_reports(shown, acceptance, pages or [], shortfall)
    if acceptance and not acceptance.passed:
        raise typer.Exit(FAILED if acceptance.incomplete else NOT_ACCEPTED)


def _floor(text: str | None, metric: "Metric") -> float | None:
    """Parse --fail-under. A floor outside 0 to 1 is refused, unless the metric is the user's own."""
    from hmaw.evals.fingerprints.usercode import is_users

    if text is None:
        return None
    try:
        floor = options.parse_score(text)
    except ValueError:
        floor = math.nan
    if not math.isfinite(floor) or not (is_users(metric) or 0 <= floor <= 1):
        raise InputError(f"--fail-under takes a score, such as 0.8 or 80%; got {text!r}.")
    return round(floor, 9)


def _write_reports(
    report: "Evaluation | Comparison", acceptance: "Acceptance | None", paths: list[Path], shortfall: "Shortfall | None"
) -> None:
    """Write the reports. With --fail-under or --fail-if-worse, a Markdown report is the gate's summary."""
    from hmaw._util.files import write_atomically
    from hmaw._util.text import fix_surrogates
    from hmaw.cli import outputs

    for path in paths:
        if acceptance and path.suffix.lower() == ".md":
            summary = fix_surrogates(acceptance.to_markdown())
            outputs.write(partial(write_atomically, text=summary), path, shortfall)
        else:
            outputs.write(report.write, path, shortfall)


def _model_of(team: "Team") -> str:

    return team.default_model.model if team.runs_here and team.default_model else "its own models"
