"""Which agents to spend reflections on."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import dspy

from hmaw.evals.blame import FINDINGS, findings
from hmaw.evals.outcome import Outcome
from hmaw.optimizers.core.candidate import owners_in
from hmaw.optimizers.core.evaluator import CandidateEvaluator, is_failure
from hmaw.optimizers.core.replicas import Group

EXPLORATION = 0.2  # The share of draws that ignores blame, so that a wrong guess is not fatal.
BLAME_DECAY = 0.75  # What each fruitless round leaves of the rest.
CAUSED = 0.3  # The least share of a failure's blame that makes it an agent's own.
BLAME_EXPONENT = 2  # Blame counts to this power, because every agent draws some by chance.
MISS_DECAY = 0.85  # What each failed round leaves of an agent's weight, until one succeeds.


class CreditAssigner:
    """Reads failed runs, and draws the agents to edit."""

    def __init__(
        self, evaluator: CandidateEvaluator, team: dspy.Module, outputs: Sequence[str], rng: random.Random
    ) -> None:
        self._rng = rng
        self._evaluator, self._outputs, self._owners = evaluator, outputs, owners_in(team)
        self._found: dict[tuple[int, int], list[tuple[str, str]]] = {}
        self._misses, self._fruitless = Counter[str](), 0

    def findings(self, outcome: Outcome) -> list[tuple[str, str]]:
        others = self._evaluator.runs_on(outcome.example).values()
        key = id(outcome), any((other.score or 0) > (outcome.score or 0) for other in others)
        if key not in self._found:
            self._found[key] = findings(outcome, others, self._outputs) if is_failure(outcome) else []
        return self._found[key]

    def blame(self, outcomes: Iterable[Outcome]) -> dict[str, float]:
        """By agent. Each failure is shared out among those found at fault in it."""
        shares: dict[str, float] = defaultdict(float)
        for found in map(self.findings, outcomes):
            total = sum(FINDINGS[finding][0] for _, finding in found)
            for agent, finding in found:
                shares[agent] += FINDINGS[finding][0] / max(1.0, total)
        return shares

    def members(self, group: Group) -> list[str]:
        """The agents that use the group's prompts."""
        return [agent for agent, owner in self._owners.items() if owner in group]

    def has_caused(self, group: Group, failure: Outcome) -> bool:
        shares = self.blame([failure])
        return sum(shares[agent] for agent in self.members(group)) >= CAUSED

    def first_turn(self, group: Group, outcome: Outcome) -> int | None:
        """The place of the group's first turn in a run, or None if it took no part."""
        members = self.members(group)
        return next((place for place, turn in enumerate(outcome.transcript) if turn.agent in members), None)

    def sample_agents(self, groups: Sequence[Group], failures: list[Outcome], count: int) -> list[Group]:
        """The groups that `count` draws fall on, by their blame for the `failures`.

        A group whose edits have lately failed is drawn less.
        """
        shares = self.blame(failures)
        blame = [sum(shares[agent] for agent in self.members(group)) ** BLAME_EXPONENT for group in groups]
        trust = (1 - EXPLORATION) * BLAME_DECAY**self._fruitless
        weights = [
            ((1 - trust) / len(groups) + trust * own / (sum(blame) or 1)) * MISS_DECAY ** self._misses[group[0]]
            for group, own in zip(groups, blame, strict=True)
        ]
        # Evenly spaced draws, so that a few of them still follow the weights.
        step, drawn = sum(weights) / count, list[Group]()
        point = self._rng.random() * step
        for group, weight in zip(groups, weights, strict=True):
            point -= weight
            while point < 0 and len(drawn) < count:
                drawn.append(group)
                point += step
        return list(dict.fromkeys(drawn))

    def note_attempt(self, groups: Iterable[Group]) -> None:
        """Count a round against the groups that it reflects on, until `note_success` clears them."""
        self._misses.update(agent for group in groups for agent in group)
        self._fruitless += 1

    def note_success(self, groups: Iterable[Group]) -> None:
        self._fruitless = 0
        for group in groups:
            for agent in group:
                del self._misses[agent]
