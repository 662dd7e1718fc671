"""Each agent's share of the blame for a search's failures."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import dspy

from hmaw.evals.blame import FINDINGS, Precedents, findings
from hmaw.evals.running.outcome import Outcome
from hmaw.optimizers.core.candidate import owners_in
from hmaw.optimizers.core.evaluator import CandidateEvaluator, is_failure
from hmaw.optimizers.core.replicas import Group
from hmaw.transcript import Turn

PRECEDENTS = 100  # The latest runs, by whose habits a turn with no label is judged.


class CreditAssigner:
    """Reads failed runs, beside the other runs and the replays of their rows."""

    def __init__(self, evaluator: CandidateEvaluator, team: dspy.Module, outputs: Sequence[str]) -> None:
        self._evaluator = evaluator
        self._outputs = outputs
        self._owners = owners_in(team)
        self._precedents, self._runs_read = Precedents(), 0
        self._found: dict[tuple[int, int], list[tuple[str, str]]] = {}

    def findings(self, outcome: Outcome) -> list[tuple[str, str]]:
        if not is_failure(outcome):
            return []
        if self._runs_read < len(self._evaluator.outcomes):
            self._found = {}
            self._precedents = Precedents(self._evaluator.outcomes[-PRECEDENTS:])
            self._runs_read = len(self._evaluator.outcomes)
        others = self._evaluator.every_run_on(outcome.example)
        key = id(outcome), len(others)
        if key not in self._found:
            self._found[key] = findings(outcome, others, self._outputs, self._precedents)
        return self._found[key]

    def blame(self, outcomes: Iterable[Outcome]) -> dict[str, float]:
        """Share out each failure among the agents found at fault in it, and add up each agent's shares."""
        shares: dict[str, float] = defaultdict(float)
        for found in map(self.findings, outcomes):
            total = sum(FINDINGS[finding][0] for _, finding in found)
            for agent, finding in found:
                shares[agent] += FINDINGS[finding][0] / max(1.0, total)
        return shares

    def members(self, group: Group) -> list[str]:
        """The agents that use the group's prompts."""
        return [agent for agent, owner in self._owners.items() if owner in group]

    def first_turn(self, group: Group, outcome: Outcome) -> Turn | None:
        """The group's first turn in a run, or None if it took no part."""
        members = self.members(group)
        return next((turn for turn in outcome.transcript if turn.agent in members), None)
