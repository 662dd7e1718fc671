"""Ensemble refinement."""

from typing import Any

import dspy

from hmaw.members.member import Member
from hmaw.signatures import Signature
from hmaw.teams._parts.calling import ask, gather, require_any, successes
from hmaw.teams._parts.roles import Members, RoleSpec, numbered
from hmaw.teams._parts.voting_team import VotingTeam, warn_if_identical
from hmaw.teams.single import Solve


class Refine(dspy.Signature):
    """Several attempts at the request follow it, and any may be wrong. Check them, then give your own answer."""


class Refinement(VotingTeam):
    """Solvers answer alone. Then refiners each answer again, having read all those samples, and the refiners vote.

    Args:
        signature: The team's inputs and outputs. Its docstring describes the task.
        size: The number of solvers. The default is 3.
        refiners: The number of refiners. The default is as many as there are solvers.
        agents: Your own solvers. One named like a refiner, "refiner_1", takes that role.
        name: The team's name inside another team.
        **options: Those of `VotingTeam`, and any for the agents: `model`, `tools`, `temperature` and so on.
    """

    def __init__(
        self,
        signature: str | Signature,
        *,
        size: int | None = None,
        refiners: int | None = None,
        agents: Members | None = None,
        name: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(signature, name=name)
        builder = self._builder(agents, options)
        fixed = ["selector", *(name for name in builder.names if name.startswith("refiner_"))]
        names = builder.open_roles(size, numbered("solver", size, 3), fixed)
        self.solvers = self._replicas(builder, RoleSpec("solver", Solve), names)
        self.refiners = self._replicas(
            builder, RoleSpec("refiner", Refine), numbered("refiner", refiners, len(names), "refiners")
        )
        self._prepare_vote(builder, self.refiners)

    def forward(self, **query: Any) -> dspy.Prediction:
        warn_if_identical(self.solvers)
        samples = gather(self, self.solvers, lambda solver: ask(solver, query))
        require_any(samples)
        peer_messages = [(f"Attempt {number}", sample) for number, (_, sample) in enumerate(successes(samples), 1)]
        return self._decide(query, self._poll(self.refiners, lambda refiner: ask(refiner, query, peer_messages)))

    def links(self) -> list[tuple[Member, Member]]:
        reading = [(solver, refiner) for solver in self.solvers for refiner in self.refiners]
        return reading + self._to_selector(self.refiners)
