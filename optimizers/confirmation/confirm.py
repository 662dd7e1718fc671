"""Run a search's winner against its seed, on rows that the search never saw.

Where the teams sample their replies, most of the noise in a small gain is the sampling's. So if the rows run out with
the test unsettled, and there are calls to spare, the same rows are sampled again before its verdict is read.
"""

from dataclasses import dataclass, replace
from itertools import groupby

import dspy

from hmaw._util.progress import counter
from hmaw._util.text import clip
from hmaw.evals.analysis.judge_check import check_for, rows_to_check
from hmaw.evals.analysis.length_bias import have_only_grown
from hmaw.evals.analysis.missing import why_missing
from hmaw.evals.fingerprints import fingerprint
from hmaw.evals.reports.comparison import Comparison
from hmaw.evals.reports.judge_notes import annotate
from hmaw.evals.rows.identity import hashes_of
from hmaw.members.provenance import OpenTest
from hmaw.models.stores import freshness
from hmaw.optimizers.confirmation.collapse import collapses
from hmaw.optimizers.confirmation.samples import AT_BEST, Samples, is_sampled
from hmaw.optimizers.confirmation.tries import Tries, share_of
from hmaw.optimizers.core.evaluator import Rows
from hmaw.optimizers.core.run import OptimizationRun
from hmaw.optimizers.core.sequential import SequentialTest
from hmaw.optimizers.core.splits import group_key
from hmaw.programs.predictors import agents_of, calls_per_query
from hmaw.stats import are_shares

MOST_DRAWS = 4
JUDGE_CHECKS = 30  # The calls that are kept for checking a judge, where rows are rated.
PROBE = 12  # If a second draw changes no score on so many rows, no more are paid for.

_TRY = (
    "This is try {} for this seed on these rows. So that trying again cannot buy a false gain, its p-value is "
    "multiplied by {:.0f}. New rows start afresh."
)


@dataclass(kw_only=True)
class Confirmation(Comparison):
    """A comparison whose p-value and interval are the sequential test's.

    Attributes:
        rows_needed: About how many rows in all would confirm its gain, if it has one.
        objection: The verdict that stands in place of the test's: "guarded", "held" or "undecided".
        notes: Also on the guards, on earlier tries, and on the reason for an objection.
    """

    rows_needed: int | None
    objection: str | None = None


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

    Of the replies from before, it uses only those that this run paid for.

    Args:
        calls_per_draw: For one row: the challenger once, and the seed `seed_samples` times.
        margin: The loss that the challenger may have, which makes `p_value` that of a test of non-inferiority.
        reserve: Calls to leave unspent, unless the planned rows need them.
        earlier: The test to go on from.
    """
    subject = subject_of(seed, challenger, run)
    tries = _tries_of(run, seed, margin) if earlier is None else Tries(None, frozenset())
    earlier = earlier or OpenTest(subject, run.plan.significance, margin, looks=0, pairs=())
    level = earlier.significance
    test = SequentialTest(level * share_of(tries.number(subject)), earlier.margin, earlier.pairs, earlier.looks)
    samples = Samples(run, seed, challenger, seed_samples, earlier.pairs)
    run.open_tests[subject] = replace(earlier, significance=test.significance)
    metric, every_row = run.evaluator.metric, [*run.splits.holdout, *run.splits.validation, *run.splits.train]
    calls = run.calls_left - min(JUDGE_CHECKS, len(rows_to_check(metric, every_row)), run.calls_left // 3)
    planned = min(run.plan.confirmation_rows, calls // calls_per_draw)
    rows = run.splits.holdout[: max(planned, (calls - reserve) // calls_per_draw)]
    if not rows:
        return None
    reserve_in_all = reserve + run.calls_left - calls
    with run.confirming(len(rows)), freshness.fresh_replies():
        _draw_until_settled(run, samples, test, rows)
        may_repeat = run.stop_reason != "interrupted" and not run.evaluator.goal
        if may_repeat and not test.is_settled and (is_sampled(seed) or is_sampled(challenger)):
            draws = min(most_draws, 1 + (run.calls_left - reserve_in_all) // (calls_per_draw * len(rows)))
            _draw_again(run, samples, rows, draws)
            test.pairs = samples.pairs()
        if (found := samples.comparison()) is None:
            return None
        scores = fingerprint(test.pairs)
        number = tries.number(subject, scores)
        test.significance = level * share_of(number)
        p_value, interval = test.close()
        if are_shares([found.team.score, found.against.score]):  # Under an objective, one row can add far over 1.
            interval = max(-1.0, interval[0]), min(1.0, interval[1])
        run.tested += [outcome.example for outcome in samples.sides()[0]]
        run.open_tests[subject] = OpenTest(subject, test.significance, test.margin, test.looks, tuple(test.pairs))
        result = Confirmation(**vars(found), rows_needed=test.rows_needed)
        result.p_value, result.gain_ci = min(1.0, p_value / share_of(number)), interval
        result.notes = (_TRY.format(number, 1 / share_of(number)),) if number > 1 else ()
        annotate(result, metric, check_for(metric, every_row, run.limits, max(0, run.calls_left - reserve)))
        if result.p_value <= level:
            _look_for_losses(result, run, samples, seed, calls_per_draw)
        elif samples.missing:
            at_best = SequentialTest(test.significance, test.margin, samples.pairs(AT_BEST), earlier.looks)
            result.objection = "undecided" if at_best.close()[0] <= test.significance else None
        _heed_guards_and_judge(result, run, samples)
        if result.p_value > level and result.objection != "undecided":
            tries.add(subject, scores)
        return result
    return None  # It was interrupted.


def _tries_of(run: OptimizationRun, seed: dspy.Module, margin: float | None) -> Tries:
    """Return the earlier tries. A run within a study ships nothing, and so counts none."""
    name = None if freshness.current() else fingerprint(subject_of(seed, seed, run), margin is None)
    return Tries(name, hashes_of(run.splits.holdout, getattr(seed, "signature", None)))


def _look_for_losses(
    result: Confirmation, run: OptimizationRun, samples: Samples, seed: dspy.Module, calls_per_row: int
) -> None:
    """Hold back a challenger that passed the test, if a class has collapsed or its answers have only grown."""
    collapsed = collapses(run, samples, seed, calls_per_row)
    result.notes += tuple(collapsed)
    if collapsed or have_only_grown(result.team.rows, result.against.rows, run.evaluator.metric):
        result.objection = "held"


def _heed_guards_and_judge(result: Confirmation, run: OptimizationRun, samples: Samples) -> None:
    if missing := samples.missing:
        changes = ", and could change the verdict" if result.objection == "undecided" else ""
        cause = clip(why_missing(missing), 160)
        result.notes += (f"{len(missing)} missing row(s) count against the challenger{changes}. {cause}",)
    if goal := run.evaluator.goal:
        before, after = samples.sides()
        result.notes += tuple(goal.described(after, before))
        result.objection = "guarded" if goal.broken(after) else result.objection
    if result.judge_fails:
        result.notes += ("The judge fails its check against those ratings. Tune it with hmaw judge, or name another.",)
        result.objection = "undecided"


def _draw_until_settled(run: OptimizationRun, samples: Samples, test: SequentialTest, rows: Rows) -> None:
    """Run batches of whole groups until the test is settled. Under an objective, run every row."""
    groups = [list(members) for _, members in groupby(rows, group_key)][::-1]
    with counter("Confirming", len(rows), run.evaluator.shown) as advance:
        while groups and not (test.is_settled and samples.has_run) and not samples.runner.exhausted:
            batch: list[dspy.Example] = []
            while groups and (run.evaluator.goal or len(batch) < test.batch_size):
                batch += groups.pop()
            samples.draw(range(1), batch, advance)
            test.pairs = samples.pairs()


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
