"""Run a search's winner against its seed, on rows that the search never saw.

Where the teams sample their replies, most of the noise in a small gain is the sampling's. So if the rows run out with
the test unsettled, and there are calls to spare, the same rows are sampled again before its verdict is read.
"""

from dataclasses import dataclass, replace
from itertools import groupby

import dspy

from hmaw._util.progress import counter
from hmaw.evals.fingerprints import fingerprint
from hmaw.evals.metrics import Metric
from hmaw.evals.reports.results import Comparison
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
    """

    rows_needed: int | None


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
    subject = subject_of(seed, challenger, run.evaluator.metric)
    earlier = earlier or OpenTest(subject, run.plan.significance, margin, looks=0, pairs=())
    test = SequentialTest(earlier.significance, earlier.margin, earlier.pairs, earlier.looks)
    samples = Samples(run, seed, challenger, seed_samples, earlier.pairs)
    run.open_tests[subject] = earlier
    planned = min(run.plan.confirmation_rows, run.calls_left // calls_per_draw)
    rows = run.splits.holdout[: max(planned, (run.calls_left - reserve) // calls_per_draw)]
    if not rows:
        return None
    with run.confirming(len(rows)):
        _draw_until_settled(samples, test, rows, run.evaluator.shown)
        if not test.is_settled and run.stop_reason != "interrupted" and (is_sampled(seed) or is_sampled(challenger)):
            draws = min(most_draws, 1 + (run.calls_left - reserve) // (calls_per_draw * len(rows)))
            _draw_again(run, samples, rows, draws)
            test.pairs = samples.pairs
        if (found := samples.comparison()) is None:
            return None
        p_value, interval = test.close()
        run.tested += [outcome.example for outcome in found.team.rows]
        run.open_tests[subject] = replace(earlier, looks=test.looks, pairs=tuple(test.pairs))
        return Confirmation(**vars(replace(found, p_value=p_value, gain_ci=interval)), rows_needed=test.rows_needed)
    return None  # It was interrupted.


def _draw_until_settled(samples: Samples, test: SequentialTest, rows: Rows, shown: bool) -> None:
    """A batch holds whole groups, because the test bets on a group at a time."""
    groups = [list(members) for _, members in groupby(rows, group_key)][::-1]
    with counter("Confirming", len(rows), shown) as advance:
        while groups and not (test.is_settled and samples.has_run) and not samples.runner.exhausted:
            batch: list[dspy.Example] = []
            while groups and len(batch) < test.batch_size:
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


def subject_of(seed: dspy.Module, challenger: dspy.Module, metric: Metric) -> str:
    """What a test is a test of. It is the same after the teams have been saved and loaded."""

    def described(team: dspy.Module) -> list[object]:
        agents = [
            [name, agent.role, agent.task, agent.instructions, len(agent.demos), getattr(model, "model", None)]
            for name, agent in agents_of(team).items()
            for model in [agent.own_model or dspy.settings.lm]
        ]
        return [calls_per_query(team), agents]

    return fingerprint(described(seed), described(challenger), metric, with_code=False)
