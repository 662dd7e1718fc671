"""Run candidates on rows, each pair once, within a number of calls."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from statistics import fmean

import dspy

from hmaw._util.concurrency import fan_out
from hmaw._util.progress import counter, say
from hmaw.errors import BudgetExceeded, InputError, OutOfTime
from hmaw.evals.metrics.grading import Metric, calls_of
from hmaw.evals.rows.examples import inputs_for
from hmaw.evals.rows.identity import RowKey, row_key
from hmaw.evals.running.outcome import Outcome
from hmaw.evals.running.replay import Replayer
from hmaw.evals.running.runner import Runner
from hmaw.models.limits.gate import Gate
from hmaw.optimizers.core.candidate import Candidate, owners_in
from hmaw.optimizers.core.goal import Goal
from hmaw.programs.predictors import calls_per_query, is_replayable
from hmaw.transcript import Turn
from hmaw.turns.replay import Override
from hmaw.usage import dollars

Rows = Sequence[dspy.Example]

PERFECT = 1.0
CALIBRATING_ROWS = 200


class CandidateEvaluator:
    """A step that would take `gate` past `calls` nominal calls raises `BudgetExceeded` before it begins."""

    def __init__(self, metric: Metric, gate: Gate, calls: int, shown: bool) -> None:
        self.metric, self.gate, self.calls, self.shown = metric, gate, calls, shown
        self.runner = Runner(metric, gate)
        self._replayer = Replayer(self.runner)
        self.goal: Goal | None = None
        self.log: Callable[[int, Mapping[str, float]], None] = lambda *_: None  # Adds a point to the run's curves.
        self.taught: dict[RowKey, Outcome] = {}  # A teacher's runs.
        self.outcomes: list[Outcome] = []  # Of every candidate, oldest first.
        self.lost_rows = 0
        self._runs: dict[RowKey, dict[Candidate, Outcome]] = defaultdict(dict)
        self._replays: dict[RowKey, list[Outcome]] = defaultdict(list)
        self._teams: dict[dspy.Module, _Costs] = {}

    @property
    def calls_left(self) -> int:
        return self.calls - self.gate.nominal_calls

    def run(
        self, candidates: Iterable[Candidate], rows: Rows, title: str = "Racing", calls: int | None = None
    ) -> dict[Candidate, list[Outcome]]:
        """Return each candidate's outcomes on `rows`. `calls` replaces the estimate of what the new runs cost."""
        candidates = list(candidates)
        # One candidate's rows go together, so that a server's prefix cache holds its prompt.
        self.run_apart(dict.fromkeys(candidates, rows), title, calls)
        return {each: [self._runs[row_key(row)][each] for row in rows] for each in candidates}

    def run_apart(self, rows: Mapping[Candidate, Rows], title: str, calls: int | None = None) -> None:
        """Run each candidate on rows of its own, all at once."""
        jobs = [(each, row) for each, own in rows.items() for row in own if each not in self._runs[row_key(row)]]
        if not jobs:
            return
        self.require(calls or sum(self.cost(each, own) for each, own in rows.items()))
        ended: dict[int, Outcome] = {}
        with counter(title, len(jobs), self.shown) as advance:

            def keep(place: int, outcome: Outcome) -> None:
                ended[place] = outcome
                advance()

            self.runner.run_each([(each.program, row) for each, row in jobs], keep)
        cut_short = self.runner.exhausted
        for place, outcome in sorted(ended.copy().items()):
            if not (cut_short and outcome.score is None):
                self._record(*jobs[place], outcome)
        if cut_short:
            raise cut_short

    def replay(self, candidate: Candidate, changes: Sequence[tuple[Outcome, Turn, Override]]) -> list[Outcome | None]:
        """Run each outcome's row again with one turn overridden, all at once. A replay is no outcome of `candidate`."""
        self.require(sum(self.calls_after(candidate, outcome, [turn.agent]) - 1 for outcome, turn, _ in changes))
        calls = [partial(self._replayer.replay, candidate.program, run, {turn.id: new}) for run, turn, new in changes]
        replays = fan_out(calls, self.gate.concurrency, self.gate.seconds_left)
        if self.runner.exhausted:
            raise self.runner.exhausted
        for replay in filter(None, replays):
            self._replays[row_key(replay.example)].append(replay)
        return replays

    def _record(self, candidate: Candidate, row: dspy.Example, outcome: Outcome) -> None:
        if self.goal:
            outcome = replace(outcome, merit=self.goal.merit(outcome))
        self._runs[row_key(row)][candidate] = outcome
        self.outcomes.append(outcome)
        self._costs(candidate).note(outcome)
        self.lost_rows += outcome.is_lost
        check_range(outcome.score)

    def reweigh(self, best: Candidate) -> None:
        """Under an objective, work out every outcome's merit again, by the answers of a new `best`."""
        if goal := self.goal:
            goal.calibrate([runs[best] for runs in self._runs.values() if best in runs][-CALIBRATING_ROWS:])
            for runs in self._runs.values():
                runs.update({each: replace(run, merit=goal.merit(run)) for each, run in runs.items()})

    def runs_on(self, row: dspy.Example) -> dict[Candidate, Outcome]:
        return self._runs[row_key(row)]

    def every_run_on(self, row: dspy.Example) -> list[Outcome]:
        """A row's replays, and then every candidate's outcome on it."""
        return [*self._replays[row_key(row)], *self._runs[row_key(row)].values()]

    def outcomes_of(self, candidate: Candidate, rows: Iterable[dspy.Example]) -> list[Outcome]:
        """The outcomes that `candidate` has on any of `rows` so far."""
        return [runs[candidate] for row in rows if (runs := self._runs.get(row_key(row))) and candidate in runs]

    def calls_per_row(self, candidate: Candidate) -> int:
        """The most that a whole run of its team has taken, or before any, what the team says."""
        return self._costs(candidate).most

    def cost(self, candidate: Candidate, rows: Rows) -> int:
        """The nominal calls that running `candidate` on `rows` should take."""
        costs, changes = self._costs(candidate), dict[Candidate, list[str]]()
        total = 0
        for row in rows:
            if candidate not in (runs := self._runs[row_key(row)]):
                for other in runs.keys() - changes.keys():
                    changes[other] = candidate.differences(other)
                kin = [other for other in runs if other.team is candidate.team]
                nearest = min(kin, key=lambda other: len(changes[other]), default=None)
                total += costs.most if nearest is None else costs.after(runs[nearest], changes[nearest])
        return total

    def can_run(self, candidate: Candidate, rows: Rows) -> bool:
        """Whether the calls that are left pay for the rows that `candidate` has not run."""
        return self.cost(candidate, rows) <= max(0, self.calls_left)

    def calls_after(self, ran: Candidate, outcome: Outcome, changed: Sequence[str]) -> int:
        return self._costs(ran).after(outcome, changed)

    @contextmanager
    def keeping(self, calls: int) -> Iterator[None]:
        """Keep so many calls from a block, which ends quietly once it has spent the others."""
        self.calls -= calls
        try:
            yield
        except BudgetExceeded as error:
            if self.runner.exhausted or isinstance(error, OutOfTime):
                raise
        finally:
            self.calls += calls

    def require(self, calls: int) -> None:
        if calls > self.calls_left:
            raise BudgetExceeded("The search has spent its share of max_calls.")

    def note(self, message: str) -> None:
        if self.shown:
            cost = f", {dollars(self.gate.usage.cost)}" if self.gate.usage.cost else ""
            say(f"[{self.gate.nominal_calls:>4} calls{cost}] {message}")

    def _costs(self, candidate: Candidate) -> "_Costs":
        if candidate.team not in self._teams:
            self._teams[candidate.team] = _Costs(candidate.team, calls_of(self.metric))
        return self._teams[candidate.team]


class _Costs:
    """What one team's runs take."""

    def __init__(self, team: dspy.Module, metric_calls: int) -> None:
        self.most, self._is_measured = calls_per_query(team) + metric_calls, False
        self._team, self._owners, self._metric_calls = team, owners_in(team), metric_calls
        self._is_reused = is_replayable(team)

    def note(self, outcome: Outcome) -> None:
        if not outcome.error:
            self.most = max(1, outcome.worth.calls + self._metric_calls, self.most if self._is_measured else 0)
            self._is_measured = True

    def after(self, outcome: Outcome, changed: Sequence[str]) -> int:
        """The calls to run a row again with some agents `changed`. A turn that no change reaches is not paid twice."""
        if outcome.error or not self._is_reused:
            return self.most
        query, reached = inputs_for(self._team, outcome.example), set[str]()
        for turn in outcome.transcript:
            # A turn that does not say what it read, and was given more than the query, may have read anything.
            sources = turn.reads or (() if turn.inputs == query else reached)
            if self._owners.get(turn.agent) in changed or not reached.isdisjoint(sources):
                reached.add(turn.id)
        return (
            max(0, outcome.worth.calls + self._metric_calls - len(outcome.transcript) + len(reached)) if reached else 0
        )


def check_range(score: float | None) -> None:
    """Refuse a score above 1, by which a search could not tell a right answer from a wrong one."""
    if score is not None and round(score, 9) > PERFECT:
        raise InputError(
            f"The metric returned {score:g}, but an optimiser needs scores from 0 to 1, where 1 is a right answer. "
            "Divide the metric by its highest score."
        )
    if score is not None and score < 0:
        message = "The metric returned a negative score. Scores should be from 0 to 1, where 1 is a right answer."
        warnings.warn(message, stacklevel=1)


def differences(outcomes: Sequence[Outcome], baseline: Sequence[Outcome]) -> list[float]:
    """The gain in score, or in merit where there is an objective, on each row that the `baseline` finished.

    A row that the other side lost counts as 0 for it, so that losing hard rows cannot put it ahead.
    """
    pairs = [(_compared(ours), _compared(theirs)) for ours, theirs in zip(outcomes, baseline, strict=True)]
    return [(ours or 0) - theirs for ours, theirs in pairs if theirs is not None]


def _compared(outcome: Outcome) -> float | None:
    return outcome.score if outcome.merit is None else outcome.merit


def gain(outcomes: Sequence[Outcome], baseline: Sequence[Outcome]) -> float:
    return round(fmean(differences(outcomes, baseline) or [0.0]), 9)


def mean_score(outcomes: Sequence[Outcome]) -> float:
    return fmean([outcome.score for outcome in outcomes if outcome.score is not None] or [0.0])


def is_failure(outcome: Outcome) -> bool:
    return outcome.score is not None and outcome.score < PERFECT
