"""The runs of a seed and its challenger on the rows that confirm, each perhaps sampled several times."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from statistics import fmean

import dspy

from hmaw.agent import configured_model
from hmaw.evals.objectives import Objective
from hmaw.evals.outcome import Outcome
from hmaw.evals.reports.results import Comparison, Evaluation, groups_of
from hmaw.evals.runner import Runner
from hmaw.optimizers.core.candidate import copy_of
from hmaw.optimizers.core.evaluator import Rows, mean_score
from hmaw.optimizers.core.run import OptimizationRun
from hmaw.optimizers.core.splits import group_key
from hmaw.predictors import agents_of
from hmaw.provenance import Pair
from hmaw.stats import mean_interval
from hmaw.usage import Usage


def is_sampled(team: dspy.Module) -> bool:
    """Whether hmaw can draw another answer to one query."""
    agents = agents_of(team).values()
    settings = ((agent.own_model or configured_model()).kwargs | agent.settings for agent in agents)
    return all(agent.runs_here for agent in agents) and any(each.get("temperature") != 0 for each in settings)


class Samples:
    """Both sides' outcomes so far. A side's score on a row is the mean of its samples."""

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
        self._runs: list[dict[int, list[Outcome]]] = [defaultdict(list), defaultdict(list)]  # By the row's identity.
        self._first_gains: dict[int, float] = {}  # Likewise, for the rows that both sides finished at once.

    @property
    def has_run(self) -> bool:
        return bool(self._first_gains)

    @property
    def have_varied(self) -> bool:
        return any(len({run.score for run in runs} - {None}) > 1 for side in self._runs for runs in side.values())

    @property
    def pairs(self) -> list[Pair]:
        """Those of any earlier run, then this one's."""
        pairs = list(self._earlier)
        numbers: dict[str | int, int] = {}
        for key, scores in zip(self._first_gains, self._scores(), strict=True):
            group = numbers.setdefault(group_key(self._runs[0][key][0].example), len(pairs))
            pairs.append(Pair(group, *scores))
        return pairs

    def _scores(self) -> list[tuple[float, float, float]]:
        """A row's part in an objective depends on all the rows, so the test cannot bet on it row by row."""
        before, after = ([_averaged(side[key]) for key in self._first_gains] for side in self._runs)
        if self._objective and before:
            start = self._objective.of(before)
            return [(start, start + gain, 0.0) for gain in self._objective.gains(after, before)]
        rows = zip(before, after, self._first_gains.values(), strict=True)
        return [(old.score or 0.0, new.score or 0.0, first_gain) for old, new, first_gain in rows]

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
                self._runs[side][id(run.example)].append(run)
        if draws.start == 0:
            self._note_first_gains([id(run.example) for run in results[0]])

    def _note_first_gains(self, keys: list[int]) -> None:
        for key in keys:
            before, after = (_averaged(side[key]).score for side in self._runs)
            if before is not None and after is not None:
                self._first_gains[key] = after - before

    def comparison(self) -> Comparison | None:
        """Its rows are this run's. Its scores and its gain also count those of any earlier run."""
        before, after = (
            [_averaged(runs) if key in self._first_gains else runs[0] for key, runs in side.items()]
            for side in self._runs
        )
        found = Comparison.of(after, before) if self.has_run else None
        if found is None:
            return None
        pairs = self.pairs
        groups = [pair.group for pair in pairs]
        if self._objective:
            against, team = (by_objective(side, self._objective) for side in (found.against, found.team))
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
