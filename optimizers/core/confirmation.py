"""Run a search's winner against its seed, on rows that the search never saw.

Where the teams sample their replies, most of the noise in a small gain is the sampling's. So if the rows run out with
the test unsettled, and there are calls to spare, the same rows are sampled again before its verdict is read.
"""

import warnings
from dataclasses import dataclass, replace
from itertools import groupby

import dspy

from hmaw._util.progress import counter
from hmaw.evals.fingerprints import fingerprint
from hmaw.evals.judge_check import annotate, check_for
from hmaw.evals.reports.results import Comparison
from hmaw.optimizers.core.collapse import collapses
from hmaw.optimizers.core.evaluator import Rows
from hmaw.optimizers.core.run import OptimizationRun
from hmaw.optimizers.core.samples import Samples, is_sampled
from hmaw.optimizers.core.sequential import SequentialTest
from hmaw.optimizers.core.splits import group_key
from hmaw.predictors import agents_of, calls_per_query
from hmaw.provenance import OpenTest

MOST_DRAWS = 4
PROBE = 12  # If a second draw changes no score on so many rows, no more are paid for.


@dataclass(kw_only=True)
class Confirmation(Comparison):
    """A comparison whose p-value and interval are the sequential test's.

    Attributes:
        rows_needed: About how many rows in all would confirm its gain, if it has one.
        breaks_guard: Whether the challenger fell below a guard's floor.
        notes: Also on the guards, or on classes that the challenger has stopped finding.
    """

    rows_needed: int | None
    breaks_guard: bool = False


def confirm(
    run: OptimizationRun,
    seed: dspy.Module,
    challenger: dspy.Module,
    calls_per_draw: int,
    *,
    seed_samples: int = 1,
    margin: float | None = None,
    most_draws: int = MOST_DRAWS,
    reserve: int = 0,
    earlier: OpenTest | None = None,
) -> Confirmation | None:
    """Compare the two until the result is clear, or the rows or the calls run out. None if no row was finished.

    Args:
        calls_per_draw: For one row: the challenger once, and the seed `seed_samples` times.
        margin: The loss that the challenger may have, which makes `p_value` that of a test of non-inferiority.
        reserve: Calls to leave unspent, unless the planned rows need them.
        earlier: The test to go on from.
    """
    subject = subject_of(seed, challenger, run)
    earlier = earlier or OpenTest(subject, run.plan.significance, margin, looks=0, pairs=())
    test = SequentialTest(earlier.significance, earlier.margin, earlier.pairs, earlier.looks)
    samples = Samples(run, seed, challenger, seed_samples, earlier.pairs)
    run.open_tests[subject] = earlier
    planned = min(run.plan.confirmation_rows, run.calls_left // calls_per_draw)
    rows = run.splits.holdout[: max(planned, (run.calls_left - reserve) // calls_per_draw)]
    if not rows:
        return None
    goal = run.evaluator.goal
    with run.confirming(len(rows)):
        _draw_until_settled(run, samples, test, rows)
        may_repeat = run.stop_reason != "interrupted" and not goal and (is_sampled(seed) or is_sampled(challenger))
        if may_repeat and not test.is_settled:
            draws = min(most_draws, 1 + (run.calls_left - reserve) // (calls_per_draw * len(rows)))
            _draw_again(run, samples, rows, draws)
            test.pairs = samples.pairs
        if (found := samples.comparison()) is None:
            return None
        p_value, interval = test.close()
        run.tested += [outcome.example for outcome in found.team.rows]
        run.open_tests[subject] = replace(earlier, looks=test.looks, pairs=tuple(test.pairs))
        result = Confirmation(**vars(replace(found, p_value=p_value, gain_ci=interval)), rows_needed=test.rows_needed)
        if goal:
            result.breaks_guard = bool(goal.broken(found.team.rows))
            result.notes = goal.described(found.team.rows, found.against.rows)
        elif p_value <= test.significance:
            result.notes = tuple(collapses(run, samples.runner, (seed, challenger), found, calls_per_draw))
            for note in result.notes:
                warnings.warn(note, stacklevel=2)
        metric, splits = run.evaluator.metric, run.splits
        every_row = [*splits.holdout, *splits.validation, *splits.train]
        annotate(result, metric, check_for(metric, every_row, run.limits, max(0, run.calls_left - reserve)))
        return result
    return None  # It was interrupted.


def _draw_until_settled(run: OptimizationRun, samples: Samples, test: SequentialTest, rows: Rows) -> None:
    """A batch holds whole groups, because the test bets on a group at a time. An objective takes every row."""
    groups = [list(members) for _, members in groupby(rows, group_key)][::-1]
    with counter("Confirming", len(rows), run.evaluator.shown) as advance:
        while groups and not (test.is_settled and samples.has_run) and not samples.runner.exhausted:
            batch: list[dspy.Example] = []
            while groups and (run.evaluator.goal or len(batch) < test.batch_size):
                batch += groups.pop()
            samples.draw(range(1), batch, advance)
            test.pairs = samples.pairs


def _draw_again(run: OptimizationRun, samples: Samples, rows: Rows, draws: int) -> None:
    if draws < 2:
        return
    samples.draw(range(1, 2), rows[:PROBE])
    if samples.have_varied:
        run.evaluator.note(f"too close to call, so sampling each row {draws} times")
        for numbers, some in ((range(1, 2), rows[PROBE:]), (range(2, draws), rows if draws > 2 else [])):
            with counter("Sampling again", len(some), run.evaluator.shown) as advance:
                samples.draw(numbers, some, advance)


def subject_of(seed: dspy.Module, challenger: dspy.Module, run: OptimizationRun) -> str:
    """What a test is a test of. It is the same after the teams have been saved and loaded."""

    def described(team: dspy.Module) -> list[object]:
        agents = [
            [
                name,
                agent.role,
                agent.task,
                agent.instructions,
                len(agent.demos),
                repr(agent.pool),
                getattr(model, "model", None),
            ]
            for name, agent in agents_of(team).items()
            for model in [agent.own_model or dspy.settings.lm]
        ]
        return [calls_per_query(team), agents]

    objective = run.evaluator.goal and run.evaluator.goal.objective.name
    return fingerprint(described(seed), described(challenger), run.evaluator.metric, objective, with_code=False)
