"""Which agents to spend rewrites on."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import dspy

from hmaw.evals.outcome import Outcome
from hmaw.optimizers.core.candidate import owners_in
from hmaw.optimizers.core.evaluator import CandidateEvaluator, is_failure
from hmaw.optimizers.core.replicas import Group
from hmaw.optimizers.prompts.blame import FINDINGS, findings

EXPLORATION = 0.2  # The share of rewrites that ignores blame, so that a wrong guess is not fatal.
TRUST = 0.75  # What each fruitless round leaves of the rest.
FAIR_TRIAL = 3  # Failed rewrites, after which an agent has had its chance.
CAUSED = 0.3  # The least share of a failure's blame that makes it an agent's own.
FOCUS = 2  # Blame counts to this power, because every agent draws some by chance.
FADE = 0.85  # What each failed rewrite leaves of an agent's weight, until one succeeds.


@dataclass(frozen=True)
class Credit:
    """One agent's part in a search.

    Attributes:
        turns: How many it took in the search. 0 for an agent that never ran.
        blame: Its share of the blame for the seed's failures on the validation rows.
        findings: In how many of those it was `first_wrong`, `overruled` a right answer, was `misled`, `outvoted` or
            `unreadable`, or `diverged` from a better run.
        tried: The candidates that changed it.
        improved: Those of them that became the best.
    """

    turns: int
    blame: float
    findings: dict[str, int]
    tried: int
    improved: int


class CreditAssigner:
    """Reads failed runs, and draws the agents to rewrite."""

    def __init__(
        self, arena: CandidateEvaluator, team: dspy.Module, outputs: Sequence[str], rng: random.Random
    ) -> None:
        self._rng = rng
        self._arena, self._outputs, self._owners = arena, outputs, owners_in(team)
        self._found: dict[tuple[int, int], list[tuple[str, str]]] = {}
        self._misses, self._fruitless = Counter[str](), 0

    def findings(self, outcome: Outcome) -> list[tuple[str, str]]:
        others = self._arena.runs_on(outcome.example).values()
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

    def cases(self, group: Group, mistakes: list[Outcome], count: int) -> list[Outcome]:
        """Up to `count` of the `mistakes` that the group caused, or if it caused none, that it took part in."""
        own, members = self._involving(group, self._rng.sample(mistakes, len(mistakes))), self.members(group)
        caused = [run for run in own if sum(self.blame([run])[agent] for agent in members) >= CAUSED]
        return (caused or own)[:count]

    def suspects(
        self, groups: Sequence[Group], mistakes: list[Outcome], more: list[Outcome], count: int
    ) -> list[Group]:
        """`count` draws of the groups that took part in the `mistakes`, by their blame for those and for `more` runs.

        One whose rewrites have lately failed is drawn less.
        """
        groups = [group for group in groups if self._involving(group, mistakes)]
        shares = self.blame([*mistakes, *more])
        blame = [sum(shares[agent] for agent in self.members(group)) ** FOCUS for group in groups]
        trust = (1 - EXPLORATION) * TRUST**self._fruitless
        weights = [
            ((1 - trust) / len(groups) + trust * own / (sum(blame) or 1)) * FADE ** self._misses[group[0]]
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
        return self._rng.sample(drawn, len(drawn))

    def settle(self, tried: Iterable[Sequence[str]], improved: Sequence[str]) -> None:
        """Note the agents that each challenger changed, and those that the winner did."""
        self._misses.update(agent for agents in tried for agent in agents)
        self._fruitless = 0 if improved else self._fruitless + 1
        for agent in improved:
            del self._misses[agent]

    def has_tried_all(self, groups: Sequence[Group], runs: list[Outcome]) -> bool:
        return all(self._misses[group[0]] >= FAIR_TRIAL for group in groups if self._involving(group, runs))

    def _involving(self, group: Group, runs: list[Outcome]) -> list[Outcome]:
        members = self.members(group)
        return [run for run in runs if any(turn.agent in members for turn in run.transcript)]
