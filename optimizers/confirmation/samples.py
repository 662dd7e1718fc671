"""The runs of a seed and its challenger on the rows that confirm, each perhaps sampled several times."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from statistics import fmean

import dspy

from hmaw.agent import configured_model
from hmaw.evals.analysis.missing import at_worst, filled
from hmaw.evals.analysis.objectives import Objective
from hmaw.evals.reports.comparison import Comparison
from hmaw.evals.reports.evaluation import Evaluation, groups_of
from hmaw.evals.rows.identity import RowKey, row_key
from hmaw.evals.running.outcome import Outcome
from hmaw.evals.running.runner import Runner
from hmaw.members.provenance import Pair
from hmaw.optimizers.core.candidate import copy_of
from hmaw.optimizers.core.evaluator import Rows, mean_score
from hmaw.optimizers.core.run import OptimizationRun
from hmaw.optimizers.core.splits import group_key
from hmaw.programs.predictors import agents_of, is_replayable
from hmaw.stats import Interval, mean_interval
from hmaw.usage import Usage

AT_WORST, AT_BEST = (0.0, 1.0), (1.0, 0.0)  # For the challenger.


def is_sampled(team: dspy.Module) -> bool:
    """Whether hmaw can draw another answer to one query."""
    agents = agents_of(team).values()
    settings = ((agent.own_model or configured_model()).kwargs | agent.settings for agent in agents)
    return is_replayable(team) and any(each.get("temperature") != 0 for each in settings)


class Samples:
    """Both sides' outcomes so far. A side's score on a row is the mean of its samples.

    A sample that is missing counts against the challenger.
    """

    def __init__(
        self,
        run: OptimizationRun,
        seed: dspy.Module,
        challenger: dspy.Module,
        seed_samples: int,
        earlier: tuple[Pair, ...],
    ) -> None:
        self.runner = Runner(run.evaluator.metric, run.limits, proven=True)
        self._sides = [(seed, seed_samples), (challenger, 1)]
        self._earlier = earlier
        self._objective = run.evaluator.goal.objective if run.evaluator.goal else None
        self._runs: list[dict[RowKey, list[Outcome]]] = [defaultdict(list), defaultdict(list)]
        self._first_gains: dict[RowKey, float] = {}  # For the rows that either side finished at once.

    @property
    def has_run(self) -> bool:
        return bool(self._first_gains)

    @property
    def have_varied(self) -> bool:
        return any(len({run.score for run in runs} - {None}) > 1 for side in self._runs for runs in side.values())

    @property
    def missing(self) -> list[Outcome]:
        """One missing outcome for each counted row that has any."""
        rows = ([run for side in self._runs for run in side[key] if run.is_missing] for key in self._first_gains)
        return [runs[0] for runs in rows if runs]

    def pairs(self, scale: Interval = AT_WORST) -> list[Pair]:
        """Return those of any earlier run, then this one's. `scale` is as for `sides`."""
        before, after = self.sides(scale)
        if self._objective and before:  # A row's part depends on all the rows, so the test cannot bet on it row by row.
            start = self._objective.of(before)
            scores = [(start, start + gain, 0.0) for gain in self._objective.gains(after, before)]
        else:
            rows = zip(before, after, self._first_gains.values(), strict=True)
            scores = [(old.score or 0.0, new.score or 0.0, first_gain) for old, new, first_gain in rows]
        pairs = list(self._earlier)
        numbers: dict[str | int, int] = {}
        for row, each in zip(before, scores, strict=True):
            pairs.append(Pair(numbers.setdefault(group_key(row.example), len(pairs)), *each))
        return pairs

    def sides(self, scale: Interval = AT_WORST) -> tuple[list[Outcome], list[Outcome]]:
        """Return the seed's outcomes and the challenger's. `scale` scores a missing sample: the challenger's first."""
        rows = [self._row(key, scale) for key in self._first_gains]
        return [before for before, _ in rows], [after for _, after in rows]

    def _row(self, key: RowKey, scale: Interval) -> tuple[Outcome, Outcome]:
        before = _averaged([filled(run, scale[1]) for run in self._runs[0][key]])
        after = _averaged([filled(run, scale[0]) for run in self._runs[1][key]])
        if before.prediction is None and before.error and before.score:
            before = replace(before, prediction=after.prediction)  # An objective may read that, and not the score.
        return before, after

    def draw(self, draws: range, rows: Rows, advance: Callable[[], None] = lambda: None) -> None:
        entrants = [
            (side, _sample(team, number))
            for side, (team, count) in enumerate(self._sides)
            for number in range(count * draws.start, count * draws.stop)
            if number == 0 or is_sampled(team)
        ]
        if not (entrants and rows):
            return
        results = self.runner.run([team for _, team in entrants], rows, advance)
        for (side, _), runs in zip(entrants, results, strict=True):
            for run in runs:
                self._runs[side][row_key(run.example)].append(run)
        if draws.start == 0:
            self._note_first_gains([row_key(run.example) for run in results[0]])

    def aside(self, rows: Rows) -> tuple[list[Outcome], list[Outcome]]:
        """Run both sides once on rows that are no part of the test, and return them as `sides` does."""
        before, after = self.runner.run([team for team, _ in self._sides], rows)
        pairs = [pair for new, old in zip(after, before, strict=True) if (pair := at_worst(new, old))]
        return [old for _, old in pairs], [new for new, _ in pairs]

    def _note_first_gains(self, keys: list[RowKey]) -> None:
        """Record each row's first gain. A row that both sides miss favours neither, and is left out."""
        for key in keys:
            if not all(run.is_missing for side in self._runs for run in side[key]):
                before, after = self._row(key, AT_WORST)
                self._first_gains[key] = (after.score or 0) - (before.score or 0)

    def comparison(self) -> Comparison | None:
        """Compare the sides on this run's rows. The scores also count missing rows, and those of earlier runs."""
        before, after = ([_averaged(runs) for runs in side.values()] for side in self._runs)
        found = Comparison.of(after, before)
        if found is None or not self.has_run:
            return None
        pairs = self.pairs()
        groups = [pair.group for pair in pairs]
        if self._objective:
            against, team = (by_objective(Evaluation.of(side), self._objective) for side in self.sides())
        else:
            against = _scored(found.against, [pair.before for pair in pairs], groups)
            team = _scored(found.team, [pair.after for pair in pairs], groups)
        gain = fmean(pair.after - pair.before for pair in pairs)
        return replace(found, team=team, against=against, gain=gain, n=len(pairs))


def by_objective(side: Evaluation, objective: Objective) -> Evaluation:
    """The evaluation with the objective as its score, and the metric's mean among its `details`."""
    items = [objective.read(row) for row in side.rows if row.score is not None]
    interval = objective.interval(items, groups_of(side.rows))
    return replace(side, score=objective.value(items), ci=interval, details=side.details | {"score": side.score})


def _scored(side: Evaluation, scores: list[float], groups: list[int]) -> Evaluation:
    return replace(side, score=fmean(scores), ci=mean_interval(scores, groups), n=len(scores))


def _sample(team: dspy.Module, number: int) -> dspy.Module:
    """Return a copy of the team that samples its own replies. Number 0 is the team itself."""
    if number:
        team = copy_of(team)
        for agent in agents_of(team).values():
            agent.settings["rollout_id"] = f"{agent.settings.get('rollout_id')} sample {number}"
    return team


def _averaged(runs: list[Outcome]) -> Outcome:
    scored = [run for run in runs if run.score is not None]
    usage = sum((run.usage for run in runs), Usage())
    return replace(scored[0], score=mean_score(scored), usage=usage) if scored else runs[0]
