"""Replays within a budget, with a change told apart from the luck of agents that sample."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import dspy

from hmaw._util.concurrency import fan_out
from hmaw._util.progress import counter
from hmaw._util.text import to_text
from hmaw.errors import BudgetExceeded
from hmaw.evals.blame.budget import Budget
from hmaw.evals.blame.precedents import said_in
from hmaw.evals.metrics import Metric
from hmaw.evals.running.outcome import Outcome
from hmaw.evals.running.runner import Runner
from hmaw.programs.predictors import agents_of
from hmaw.transcript import Turn
from hmaw.turns.replay import Override, Resample, Silence

T = TypeVar("T")
R = TypeVar("R")

LEAST_GAIN = 0.2  # Of what a row's score lacks. A change that gains less has not mended it.
MAJORITY = 2  # Of three samples.
MOST_PAIRS, LEAD_TO_TRUST, LEAD_TO_DOUBT = 12, 4, -2  # In the test of an agent's changes against new samples.


@dataclass(frozen=True)
class Trial:
    """What some overrides did to a failed run.

    Attributes:
        runs: The samples that were taken. There are none where the replay was unclear.
        mended: One of them, if most were better.
        resampled: The ids of the later turns that the change made agents sample again, and so may have been lucky.
    """

    outcome: Outcome
    overrides: Mapping[str, Override]
    runs: Sequence[Outcome] = ()
    mended: Outcome | None = None
    resampled: Sequence[str] = ()

    @property
    def displaced(self) -> list[Turn]:
        """The failed run's turns that the mended one did not take in the same way."""
        return _new_in(self.outcome, self.mended or self.outcome)


class Experiments:
    """Replays of `team`, which raise `BudgetExceeded` once the present share of the `budget` is spent.

    Attributes:
        top: The score of a row that did not fail.
        samplers: The agents that may answer one request in different ways. `find_samplers` sets this.
    """

    def __init__(self, team: dspy.Module, metric: Metric, budget: Budget, top: float, shown: bool) -> None:
        self.team, self.budget, self.top = team, budget, top
        self.agents = agents_of(team)
        self.samplers = set[str]()
        self._repeats = set[tuple[str, bool]]()  # Agents that were asked again, and whether they said the same.
        self._probes = itertools.count(-1, -1)  # The numbers of those samples, apart from all others.
        self._runner, self._shown = Runner(metric, budget.gate, proven=True), shown

    def each(self, title: str, job: Callable[[T], R], items: Sequence[T], runs: int) -> list[R]:
        """Do `job`, which takes about so many `runs` of the team, on the first items that the budget reaches."""
        results: list[R] = []
        self._runner.exhausted = None  # That was an earlier step's share.
        with counter(title, len(items), self._shown) as advance:

            def attempt(item: T) -> list[R]:
                try:
                    return [job(item)]
                except BudgetExceeded:
                    return []
                finally:
                    advance()

            # In batches that fit, so that the same rows are reached whichever request happens to end first.
            while batch := items[len(results) : len(results) + self.budget.jobs_that_fit(runs)]:
                for finished in fan_out([partial(attempt, item) for item in batch], self.budget.gate.concurrency):
                    if not finished:
                        return results
                    results += finished
        return results

    def replay(self, outcome: Outcome, overrides: Mapping[str, Override]) -> Outcome | None:
        self.budget.check()
        replayed = self._runner.replay(self.team, outcome, overrides)
        if replayed is None and self._runner.exhausted:
            raise self._runner.exhausted
        return replayed

    def is_better(self, run: Outcome, outcome: Outcome) -> bool:
        return (run.score or 0) - (outcome.score or 0) >= LEAST_GAIN * (self.top - (outcome.score or 0))

    def try_out(self, outcome: Outcome, overrides: Mapping[str, Override]) -> Trial:
        """Replay once, or where chance plays a part, until two samples agree on whether the row is mended."""
        first = self.replay(outcome, overrides)
        if first is None:
            return Trial(outcome, overrides)
        resampled = self._samplers_among(_new_in(first, outcome), overrides)
        needed = MAJORITY if resampled or any(isinstance(each, Resample) for each in overrides.values()) else 1
        runs, numbers = [first], itertools.count(2)
        while True:
            better = [run for run in runs if self.is_better(run, outcome)]
            if needed in (len(better), len(runs) - len(better)):
                return Trial(outcome, overrides, runs, better[0] if len(better) == needed else None, resampled)
            runs.append(self._sample(outcome, overrides, resampled, next(numbers)))

    def try_without(self, outcome: Outcome, turns: Iterable[Turn]) -> Trial:
        """Have `turns` abstain, or if the team cannot do without them, say nothing."""
        ids = [turn.id for turn in turns]
        trial = self.try_out(outcome, dict.fromkeys(ids, Silence.ABSTAIN))
        return trial if trial.runs else self.try_out(outcome, dict.fromkeys(ids, Silence.BLANK))

    def beats_luck(self, trials: Sequence[Trial]) -> bool:
        """Whether the changes that mended these rows do better, on new samples, than new samples alone."""
        lead = 0
        for number, trial in zip(range(MOST_PAIRS), itertools.cycle(trials)):
            outcome, sample = trial.outcome, 2 * MAJORITY + number
            displaced = self._samplers_among(trial.displaced, trial.overrides)
            lead += self.is_better(self._sample(outcome, trial.overrides, trial.resampled, sample), outcome)
            lead -= self.is_better(self._sample(outcome, {}, displaced, sample), outcome)
            if lead in (LEAD_TO_TRUST, LEAD_TO_DOUBT):
                break
        return lead == LEAD_TO_TRUST

    def find_samplers(self, outcomes: Sequence[Outcome], agents: Iterable[str]) -> None:
        """Ask `agents` again on these rows, to see which repeat themselves. One at a temperature of 0 is taken to."""

        def compare(job: tuple[Outcome, int]) -> list[tuple[str, bool]]:
            outcome, number = job
            again = self.replay(outcome, dict.fromkeys(asked, Resample(number)))
            said = {_request_of(turn): to_text(said_in(turn)) for turn in outcome.transcript if turn.agent in asked}
            turns = [turn for turn in (again.transcript if again else ()) if _request_of(turn) in said]
            return [(turn.agent, to_text(said_in(turn)) == said[_request_of(turn)]) for turn in turns]

        unknown = {name for name in self.agents if not self._is_greedy(name)}
        asked = unknown.intersection(agents)
        jobs = list(zip(outcomes, self._probes, strict=False)) if asked else []
        self._repeats.update(*self.each("Finding the agents that sample", compare, jobs, runs=1))
        if varied := {agent for agent, is_same in self._repeats if not is_same}:
            self.samplers = varied | (unknown - {agent for agent, _ in self._repeats})

    def _is_greedy(self, name: str) -> bool:
        agent = self.agents[name]
        model = agent.own_model or dspy.settings.lm
        return (getattr(model, "kwargs", {}) | agent.settings).get("temperature") == 0

    def _samplers_among(self, turns: Iterable[Turn], overrides: Mapping[str, Override]) -> list[str]:
        return [turn.id for turn in turns if turn.agent in self.samplers and turn.id not in overrides]

    def _sample(
        self, outcome: Outcome, overrides: Mapping[str, Override], later: Iterable[str], number: int
    ) -> Outcome:
        """Replay with another sample of the `later` turns. One that is unclear counts as no better."""
        again = [*later, *(key for key, override in overrides.items() if isinstance(override, Resample))]
        return self.replay(outcome, {**overrides, **dict.fromkeys(again, Resample(number))}) or outcome


def unaffected(turns: Iterable[Turn], run: Outcome) -> bool:
    """Whether `run` asked each of these turns, which are of another run, just the same."""
    return {_request_of(turn) for turn in turns} <= {_request_of(turn) for turn in run.transcript}


def _new_in(run: Outcome, other: Outcome) -> list[Turn]:
    asked = {_request_of(turn) for turn in other.transcript}
    return [turn for turn in run.transcript if _request_of(turn) not in asked]


def _request_of(turn: Turn) -> tuple[str, str]:
    return turn.id, to_text(turn.inputs)
