"""The state that every search shares: what has been tried, how it scored, and what is left to spend."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import dspy

from hmaw.agent import configured_model
from hmaw.errors import BudgetExceeded
from hmaw.evals.metrics import Metric
from hmaw.evals.outcome import Outcome
from hmaw.evals.runner import Runner
from hmaw.models import cache
from hmaw.models.gate import Gate
from hmaw.optimizers.budget import CONFIRMATION_SHARE, Budget
from hmaw.optimizers.candidate import Candidate
from hmaw.optimizers.splits import Splits
from hmaw.progress import counter, say
from hmaw.team import Team

PERFECT = 1.0


@dataclass(frozen=True)
class Trial:
    """A candidate's result on all the validation rows.

    Attributes:
        score: The seed's mean plus the gain over it, so that rows lost to errors favour no one.
        parents: The places in `Search.trials` of the trials that it came from.
        calls: The search's nominal calls when it ended.
    """

    candidate: Candidate
    outcomes: list[Outcome]
    score: float
    parents: tuple[int, ...]
    calls: int


class Search:
    """Runs candidates within the search's share of the budget. A step that would pass it raises `BudgetExceeded`."""

    def __init__(
        self, team: Team, metric: Metric, splits: Splits, budget: Budget, limits: Gate, rng: random.Random, shown: bool
    ) -> None:
        self.team, self.seed, self.metric = team, Candidate.of(team), metric
        self.train, self.validation = splits.train, splits.validation
        self.budget, self.rng, self.shown = budget, rng, shown
        self.trials: list[Trial] = []
        self.gate = Gate(
            concurrency=limits.concurrency,
            max_calls=budget.search_calls,
            max_cost=limits.max_cost and limits.max_cost * (1 - CONFIRMATION_SHARE),
            within=limits,
        )
        self._runner = Runner(metric, self.gate)
        self._outcomes: dict[int, dict[Candidate, Outcome]] = defaultdict(dict)  # By the row's identity.
        self._cached = all(
            agent.runs_here and cache.is_enabled(agent.own_model or configured_model())
            for agent in team.agents.values()
        )

    @property
    def best(self) -> Trial:
        """The highest score, and among equals the earliest, so that the seed wins a tie."""
        return max(self.trials, key=lambda trial: trial.score)

    @property
    def is_perfect(self) -> bool:
        return all(outcome.score == PERFECT for outcome in self.best.outcomes)

    @property
    def has_tried(self) -> bool:
        """Whether any candidate but the seed has been run."""
        return any(candidate != self.seed for runs in self._outcomes.values() for candidate in runs)

    @property
    def calls_left(self) -> int:
        return self.budget.search_calls - self.gate.nominal_calls

    def start(self) -> None:
        """Score the seed, and plan again by the calls that it really makes."""
        try:
            outcomes = self.validate(self.seed, "the seed").outcomes
        except BudgetExceeded as error:
            raise BudgetExceeded(
                "The budget ran out before the seed was scored. Raise max_calls or max_cost."
            ) from error
        self.budget = replace(self.budget, calls_per_row=max(1, *(outcome.nominal_calls for outcome in outcomes)))
        self.gate.max_calls = self.budget.search_calls

    def run(self, candidate: Candidate, rows: Sequence[dspy.Example], title: str = "Searching") -> list[Outcome]:
        """`candidate`'s outcomes on `rows`. No candidate is run twice on one row."""
        if new := [row for row in rows if candidate not in self._outcomes[id(row)]]:
            self.require(self.cost(candidate, new))
            with counter(title, len(new), self.shown) as advance:
                (outcomes,) = self._runner.run([candidate.applied_to(self.team)], new, advance)
            if self._runner.exhausted:
                raise self._runner.exhausted
            for outcome in outcomes:
                self._outcomes[id(outcome.example)][candidate] = outcome
        return [self._outcomes[id(row)][candidate] for row in rows]

    def validate(self, candidate: Candidate, label: str, parents: tuple[int, ...] = ()) -> Trial:
        """Score `candidate` on all the validation rows, and add it to `trials`."""
        outcomes = self.run(candidate, self.validation, f"Scoring {label}")
        scores = [outcome.score for outcome in outcomes if outcome.score is not None]
        if not (scores or self.trials):
            raise self._runner.why_nothing_finished()
        seed = self.trials[0] if self.trials else None
        score = seed.score + gain(outcomes, seed.outcomes) if seed else fmean(scores)
        self.trials.append(Trial(candidate, outcomes, round(score, 9), parents, self.gate.nominal_calls))
        self.note(f"{label}: {score:.0%} on validation (best {self.best.score:.0%})")
        return self.trials[-1]

    def cost(self, candidate: Candidate, rows: Sequence[dspy.Example]) -> int:
        """The nominal calls that running `candidate` on `rows` should take."""
        total = 0
        for row in rows:
            earlier = self._outcomes[id(row)].items()
            repeats = [self.calls_after(other, outcome, candidate) for other, outcome in earlier]
            total += min(repeats, default=self.budget.calls_per_row)
        return total

    def calls_after(self, ran: Candidate, outcome: Outcome, candidate: Candidate) -> int:
        """What `candidate` costs on a row where `ran` has been: the cache answers until the first changed agent."""
        changed = candidate.differences(ran)
        if not changed:
            return 0
        if outcome.error or not self._cached:
            return self.budget.calls_per_row
        agents = [turn.agent for turn in outcome.transcript]
        cached = min((agents.index(name) for name in changed if name in agents), default=len(agents))
        return max(0, outcome.nominal_calls - cached)

    def require(self, calls: int) -> None:
        if calls > self.calls_left:
            raise BudgetExceeded("The search has spent its share of max_calls.")

    def note(self, message: str) -> None:
        if self.shown:
            say(f"[{self.gate.nominal_calls:>4} calls] {message}")


def gain(outcomes: Sequence[Outcome], baseline: Sequence[Outcome]) -> float:
    """The mean difference in score, over the rows that both finished."""
    pairs = [(ours.score, theirs.score) for ours, theirs in zip(outcomes, baseline, strict=True)]
    return fmean([ours - theirs for ours, theirs in pairs if ours is not None and theirs is not None] or [0.0])
