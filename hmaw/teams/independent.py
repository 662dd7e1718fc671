"""Solvers that never meet, and a vote."""

from typing import Any

import dspy

from hmaw.members.member import Member
from hmaw.signatures import Signature
from hmaw.teams._parts.calling import ask
from hmaw.teams._parts.roles import Members, RoleSpec, numbered
from hmaw.teams._parts.voting_team import VotingTeam, warn_if_identical
from hmaw.teams.single import Solve


class Independent(VotingTeam):
    """Solvers answer at once, with no contact, and the most common answer wins.

    Args:
        signature: The team's inputs and outputs. Its docstring describes the task.
        size: The number of solvers. The default is 4.
        agents: Your own solvers.
        name: The team's name inside another team.
        **options: Those of `VotingTeam`, and any for the agents: `model`, `tools`, `temperature` and so on.
    """

    def __init__(
        self,
        signature: str | Signature,
        *,
        size: int | None = None,
        agents: Members | None = None,
        name: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(signature, name=name)
        builder = self._builder(agents, options)
        names = builder.open_roles(size, numbered("solver", size, 4), fixed=["selector"])
        self.solvers = self._replicas(builder, RoleSpec("solver", Solve), names)
        self._prepare_vote(builder, self.solvers)

    def forward(self, **query: Any) -> dspy.Prediction:
        warn_if_identical(self.solvers)
        return self._decide(query, self._poll(self.solvers, lambda solver: ask(solver, query)))

    def _thin(self) -> None:
        self.solvers = self._fewest(self.solvers, 2 if self.selector else 1)

    def links(self) -> list[tuple[Member, Member]]:
        return self._to_selector(self.solvers)


class SelfConsistency(Independent):
    """One prompt, sampled several times with step-by-step reasoning, and a vote. It takes `Independent`'s options."""

    def __init__(self, signature: str | Signature, **options: Any) -> None:
        super().__init__(signature, **{"shared": True, "strategy": dspy.ChainOfThought, **options})
