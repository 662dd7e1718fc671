"""The one test of a search's winner, on rows that the search never saw.

Where the teams sample their replies, most of the noise in a small gain is the sampling's. So a first look that leaves
the matter open is followed, if there are calls to spare, by more samples on the same rows. The first look spends a
small part of the test's level, and the second the rest.
"""

from collections import defaultdict
from dataclasses import replace

import dspy

from hmaw._util.progress import counter
from hmaw.agent import configured_model
from hmaw.evals.outcome import Outcome
from hmaw.evals.reports.results import Comparison
from hmaw.evals.runner import Runner
from hmaw.optimizers.core.candidate import copy_of
from hmaw.optimizers.core.evaluator import Rows, differences, mean_score
from hmaw.optimizers.core.run import OptimizationRun
from hmaw.predictors import agents_of
from hmaw.stats import loss_p_value
from hmaw.usage import Usage

MOST_DRAWS = 4
FIRST_LOOK = 0.1  # Its share of the level.
PROBE = 12  # If a second draw changes no score on so many rows, no more are paid for.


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
) -> Comparison | None:
    """Compare the two on as many untouched rows as the calls left pay for. None if no row was finished.

    Args:
        calls_per_draw: For one row: the challenger once, and the seed `seed_samples` times.
        margin: The loss that the challenger may have, which makes `p_value` that of a test of non-inferiority.
        reserve: Calls that no further draw may spend.
    """
    rows = run.splits.holdout[: run.calls_left // calls_per_draw]
    if not rows:
        return None
    may_repeat = run.stop_reason != "interrupted" and (is_sampled(seed) or is_sampled(challenger))
    draws = min(most_draws, (run.calls_left - reserve) // (calls_per_draw * len(rows))) if may_repeat else 1
    samples, early = _Samples(run, seed, challenger, seed_samples, margin), FIRST_LOOK * run.plan.significance
    with run.confirming(len(rows)):
        samples.draw(range(1), rows)
        first = samples.comparison()
        if draws < 2 or first is None or first.p_value <= early or first.gain_ci[1] < -(margin or 0):
            return first
        samples.draw(range(1, 2), rows[:PROBE])
        if samples.have_varied:
            run.evaluator.note(f"too close to call, so sampling each row {draws} times")
            samples.draw(range(1, 2), rows[PROBE:])
            samples.draw(range(2, draws), rows)
        final = samples.comparison() or first
        return replace(final, p_value=min(1.0, final.p_value + early))
    return None  # It was interrupted.


def is_sampled(team: dspy.Module) -> bool:
    """Whether hmaw can draw another answer to one query."""
    agents = agents_of(team).values()
    settings = ((agent.own_model or configured_model()).kwargs | agent.settings for agent in agents)
    return all(agent.runs_here for agent in agents) and any(each.get("temperature") != 0 for each in settings)


class _Samples:
    """Both sides' outcomes so far. A side's score on a row is the mean of its samples."""

    def __init__(
        self, run: OptimizationRun, seed: dspy.Module, challenger: dspy.Module, seed_samples: int, margin: float | None
    ) -> None:
        self._sides, self._margin, self._shown = [(seed, seed_samples), (challenger, 1)], margin, run.evaluator.shown
        self._runner = Runner(run.evaluator.metric, run.limits, proven=True)
        self._runs: list[dict[int, list[Outcome]]] = [defaultdict(list), defaultdict(list)]  # By the row's identity.

    @property
    def have_varied(self) -> bool:
        return any(len({run.score for run in runs} - {None}) > 1 for side in self._runs for runs in side.values())

    def draw(self, draws: range, rows: Rows) -> None:
        entrants = [
            (side, _sample(team, number))
            for side, (team, count) in enumerate(self._sides)
            for number in range(count * draws.start, count * draws.stop)
            if number == 0 or is_sampled(team)
        ]
        if not (entrants and rows):
            return
        with counter("Confirming", len(rows), self._shown) as advance:
            results = self._runner.run([team for _, team in entrants], rows, advance)
        for (side, _), runs in zip(entrants, results, strict=True):
            for run in runs:
                self._runs[side][id(run.example)].append(run)

    def comparison(self) -> Comparison | None:
        before, after = ([_averaged(runs) for runs in side.values()] for side in self._runs)
        found = Comparison.of(after, before)
        if found and self._margin is not None:
            gains = differences(found.team.rows, found.against.rows)
            found.p_value = min(found.p_value, loss_p_value(gains, self._margin))
        return found


def _sample(team: dspy.Module, number: int) -> dspy.Module:
    """A copy that draws its own replies. Number 0 is the team itself."""
    if number:
        team = copy_of(team)
        for agent in agents_of(team).values():
            agent.settings["rollout_id"] = f"{agent.settings.get('rollout_id')} sample {number}"
    return team


def _averaged(runs: list[Outcome]) -> Outcome:
    scored = [run for run in runs if run.score is not None]
    usage = sum((run.usage for run in runs), Usage())
    return replace(scored[0], score=mean_score(scored), usage=usage) if scored else runs[0]
