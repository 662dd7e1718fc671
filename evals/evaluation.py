"""Score a team on rows, or compare two teams."""

import random
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, TypeVar

import dspy

from hmaw._util.progress import counter, is_wanted
from hmaw.errors import InputError, check_count
from hmaw.evals.analysis.judge_check import check_for
from hmaw.evals.fingerprints import fingerprint
from hmaw.evals.metrics import Metric
from hmaw.evals.metrics.judged import models_of_metric
from hmaw.evals.metrics.labelled import metric_for
from hmaw.evals.reports.comparison import Comparison
from hmaw.evals.reports.evaluation import Evaluation
from hmaw.evals.reports.judge_notes import annotate
from hmaw.evals.reports.tracking import evaluation_entry, opening_entry, run_params
from hmaw.evals.rows.examples import as_examples
from hmaw.evals.rows.identity import RowKey, are_among, are_learned, hashes_of, row_key
from hmaw.evals.rows.odd_rows import left_out_beside
from hmaw.evals.rows.workspace import IN_EVALUATION, ledger_for, warn_of_real_tools
from hmaw.evals.running.checks import checked_rows
from hmaw.evals.running.outcome import Outcome
from hmaw.evals.running.repeats import merged, resampled
from hmaw.evals.running.rescoring import Rescorer
from hmaw.evals.running.runner import CONCURRENCY, Runner
from hmaw.members.provenance import provenance_of
from hmaw.models.limits.gate import Gate
from hmaw.models.stores import freshness
from hmaw.models.stores.freshness import Replies, fresh_replies
from hmaw.programs.warmup import check_models, models_of, warm_up
from hmaw.tools import ledger
from hmaw.tracking.runs import TrackedRun

LONG_RUN = 10  # A run of at least this many rows first checks that each of its models answers.

MAX_REPEATS = 100

Report = TypeVar("Report", Evaluation, Comparison)


def evaluate(
    team: dspy.Module,
    data: Iterable[dspy.Example],
    metric: Metric | None = None,
    *,
    repeats: int = 1,
    concurrency: int = CONCURRENCY,
    max_calls: int | None = None,
    max_cost: float | None = None,
    progress: bool | None = None,
    track: bool | None = None,
    keep_identifiers: bool = False,
) -> Evaluation:
    """Score a team, or any DSPy module, on `data`.

    Args:
        team: It is given each example's inputs, and never its label.
        data: Examples, such as `load` returns.
        metric: A function of (example, prediction) that returns a bool, a number, or a score with feedback.
            The default is the metric of the rows' benchmark, else exact match.
        repeats: How many times to run each row. Its score is then the mean of its runs.
        concurrency: The most requests in flight at once.
        max_calls: The most requests to send. If they run out, the report covers the rows that finished.
        max_cost: The same, in US dollars.
        progress: Whether to show progress. The default is to show it in a terminal or a notebook.
        track: Whether to record an MLflow run. The default is to record one inside an active run.
        keep_identifiers: For public data: give e-mail addresses, card numbers and the like no stand-ins in MLflow.
    """

    def summarise(rows: Sequence[Outcome]) -> Evaluation | None:
        return Evaluation.of(rows) if any(row.score is not None for row in rows) else None

    rows, lm = as_examples(data), dspy.settings.lm
    gate = Gate(concurrency=concurrency, max_calls=max_calls, max_cost=max_cost)
    run = partial(_run, {"team": team}, rows, metric, summarise, repeats, gate, progress)
    with replies_for(rows, is_strict=False) as replies:
        report: Evaluation = run(TrackedRun(track, keep_identifiers))

    def rerun() -> Evaluation:
        with dspy.context(lm=lm), replies_for(rows, stamp=replies.stamp), warnings.catch_warnings(action="ignore"):
            return run(TrackedRun(False))

    if replies.has_older and report.rescorer:
        report.rescorer = replace(report.rescorer, rerun=rerun)
    return report


def compare(
    team: dspy.Module,
    against: dspy.Module,
    data: Iterable[dspy.Example],
    metric: Metric | None = None,
    *,
    repeats: int = 1,
    concurrency: int = CONCURRENCY,
    max_calls: int | None = None,
    max_cost: float | None = None,
    progress: bool | None = None,
    track: bool | None = None,
    keep_identifiers: bool = False,
) -> Comparison:
    """Measure `team`'s gain over `against`, row by row. The options are `evaluate`'s, and cover both teams together.

    No reply from an earlier run is reused, so both teams are measured on the model as it is now.
    """
    rows, teams = as_examples(data), {"team": team, "against": against}
    gate = Gate(concurrency=concurrency, max_calls=max_calls, max_cost=max_cost)
    with replies_for(rows):
        return _run(teams, rows, metric, Comparison.of, repeats, gate, progress, TrackedRun(track, keep_identifiers))


def replies_for(
    rows: Sequence[dspy.Example], *, stamp: str | None = None, is_strict: bool = True
) -> AbstractContextManager[Replies]:
    """Return `fresh_replies` for a run on these rows. It resumes an earlier such run that was cut short."""
    return fresh_replies(fingerprint(sorted(hashes_of(rows, None)), is_strict), stamp=stamp, is_strict=is_strict)


def _run(
    teams: dict[str, Any],
    given: list[dspy.Example],
    metric: Metric | None,
    summarise: Callable[..., Report | None],
    repeats: int,
    gate: Gate,
    progress: bool | None,
    tracked: TrackedRun,
) -> Report:
    for name, team in teams.items():
        if not isinstance(team, dspy.Module):
            raise InputError(f"{name} must be a team or another dspy.Module; got {type(team).__name__}.")
    check_count("repeats", repeats, most=MAX_REPEATS)
    rows = given
    metric = metric_for(rows) if metric is None else metric
    for team in teams.values():
        rows = checked_rows(getattr(team, "signature", None), rows, metric)
    learned, seen = _rows_seen_by(list(teams.values()), rows)
    if not ledger.current():  # Inside a larger job, that job has already warned.
        warn_of_real_tools(list(teams.values()), rows[0], IN_EVALUATION)
    runner = Runner(metric, gate)
    warm_up(*teams.values(), announce=is_wanted(progress))
    if len(rows) >= LONG_RUN:
        check_models([*models_of(*teams.values()), *models_of_metric(metric)], gate)
    name = "compare" if len(teams) > 1 else "evaluate"
    with tracked.recording(lambda: opening_entry(name, teams, rows, run_params(metric, gate))) as run:
        started = time.perf_counter()
        with ledger_for(rows) as calls:
            results = _outcomes(runner, list(teams.values()), rows, repeats, is_wanted(progress))
            calls.is_finished = not (runner.exhausted or runner.has_lost_rows)
        if learned:
            results = [
                [replace(each, is_learned=row_key(each.example) in learned) for each in side] for side in results
            ]
        if runner.exhausted and (replies := freshness.current()):
            replies.is_finished = False
        report = summarise(*results)
        if report is None:
            raise runner.why_nothing_finished()
        if seen:
            others = summarise(
                *([each for each in outcomes if row_key(each.example) not in seen] for outcomes in results)
            )
            report.seen = report.n - (others.n if others else 0)
            report.unseen = others if report.seen else None
        calls_left = None if gate.max_calls is None else max(0, gate.max_calls - gate.usage.calls)
        annotate(report, metric, check_for(metric, rows, gate, calls_left))
        report.usage, report.seconds = gate.usage, time.perf_counter() - started
        report.stop_reason = "budget" if runner.exhausted else "finished"
        report.left_out = left_out_beside(given) + len(given) - len(rows)
        report.rescorer = Rescorer(metric, gate, getattr(teams["team"], "signature", None))
        report.run_id = run.finish(lambda: evaluation_entry(report))
    return report


def _outcomes(
    runner: Runner, teams: list[dspy.Module], rows: list[dspy.Example], repeats: int, shown: bool
) -> list[list[Outcome]]:
    """Return each team's outcomes in row order, with the repeats of a row merged."""
    with counter("Evaluating", len(rows), shown) as advance:
        # A ceiling may leave rows unrun, and files are often sorted: those that do run must be a fair sample.
        has_ceiling = runner.gate.max_calls or runner.gate.max_cost
        order = random.Random(0).sample(rows, len(rows)) if has_ceiling else rows
        samples = runner.run([each for team in teams for each in resampled(team, repeats)], order, advance)
    sides = [samples[start : start + repeats] for start in range(0, len(samples), repeats)]
    results = [list(map(merged, zip(*side, strict=True))) for side in sides]
    places = {row_key(row): place for place, row in enumerate(rows)}
    return [sorted(outcomes, key=lambda outcome: places[row_key(outcome.example)]) for outcomes in results]


def _rows_seen_by(teams: list[dspy.Module], rows: list[dspy.Example]) -> tuple[set[RowKey], set[RowKey]]:
    """Return the rows that the teams learned from, and the rows that they learned from or were tested on."""
    signature = getattr(teams[0], "signature", None)
    learned = set(map(row_key, compress(rows, are_learned(rows, *teams))))
    tested = set(map(row_key, compress(rows, are_among(rows, provenance_of(*teams).tested, signature))))
    counts = {"learned from": len(learned), "was tested on": len(tested - learned)}
    if uses := [f"{use} {count}" for use, count in counts.items() if count]:
        warnings.warn(
            f"While it was optimised, the team {' and '.join(uses)} of these {len(rows)} rows. "
            "The report also gives the result on any others.",
            stacklevel=4,
        )
    return learned, learned | tested
