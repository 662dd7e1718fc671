"""Replays of one team, within a budget."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

import dspy

from hmaw._util.concurrency import fan_out
from hmaw.agent import Agent
from hmaw.errors import BudgetExceeded
from hmaw.evals.blame.budget import Budget
from hmaw.evals.metrics import Metric
from hmaw.evals.running.outcome import Outcome
from hmaw.evals.running.replay import Replayer
from hmaw.evals.running.runner import Runner
from hmaw.programs.predictors import agents_of
from hmaw.turns.replay import Override

T = TypeVar("T")
R = TypeVar("R")


class Experiments:
    """Replays of `team`, which raise `BudgetExceeded` once the present share of the `budget` is spent.

    Attributes:
        top: The score of a row that did not fail.
        shown: Whether progress is shown.
        samplers: The agents that may answer one request in different ways, since their temperature is not 0.
    """

    def __init__(self, team: dspy.Module, metric: Metric, budget: Budget, top: float, shown: bool) -> None:
        self.team, self.budget, self.top, self.shown = team, budget, top, shown
        self.agents = agents_of(team)
        self.samplers = {name for name, agent in self.agents.items() if _temperature_of(agent) != 0}
        self._runner = Runner(metric, budget.gate, proven=True)
        self._replayer = Replayer(self._runner)

    def each(
        self, job: Callable[[T], R], items: Sequence[T], runs: int = 1, advance: Callable[[], None] = lambda: None
    ) -> list[R]:
        """Do `job`, which takes about so many `runs` of the team, on the first items that the budget reaches."""

        def attempt(item: T) -> list[R]:
            try:
                return [job(item)]
            except BudgetExceeded:
                return []
            finally:
                advance()

        results: list[R] = []
        self._runner.exhausted = None  # That was an earlier step's share.
        # In batches that fit, so that the same items are reached whichever request happens to end first.
        while batch := items[len(results) : len(results) + self.budget.jobs_that_fit(runs)]:
            for finished in fan_out([partial(attempt, item) for item in batch], self.budget.gate.concurrency):
                if not finished:
                    return results
                results += finished
        return results

    def replay(self, outcome: Outcome, overrides: Mapping[str, Override]) -> Outcome | None:
        self.budget.check()
        replayed = self._replayer.replay(self.team, outcome, overrides)
        if replayed is None and self._runner.exhausted:
            raise self._runner.exhausted
        return replayed


def _temperature_of(agent: Agent) -> float | None:
    model = agent.own_model or dspy.settings.lm
    temperature: float | None = (getattr(model, "kwargs", {}) | agent.settings).get("temperature")
    return temperature
