"""A team of one."""

from typing import Any, ClassVar

import dspy

from hmaw.members.member import Member
from hmaw.signatures import Signature
from hmaw.team import Team
from hmaw.teams._parts.calling import ask
from hmaw.teams._parts.roles import MemberBuilder, Members, RoleSpec


class Solve(dspy.Signature):
    """Work out what is being asked, and give an accurate answer."""


class Single(Team):
    """One agent, named "solver": the baseline that a larger team has to beat. It makes one call a query.

    Args:
        signature: The team's inputs and outputs. Its docstring describes the task.
        agents: Your own solver.
        name: The team's name inside another team.
        **options: For the `Agent`: `instructions`, `model`, `strategy`, `temperature` and so on.
    """

    job: ClassVar[Signature] = Solve
    workings: ClassVar[str | None] = None  # An output to write before the answer.

    def __init__(
        self, signature: str | Signature, *, agents: Members | None = None, name: str | None = None, **options: Any
    ) -> None:
        super().__init__(signature, name=name)
        builder = MemberBuilder(self.signature, agents, options)
        self.solver = builder.fill(RoleSpec(next(iter(builder.names), "solver"), self.job, message=self.workings))
        builder.finish(self)

    def forward(self, **inputs: Any) -> dspy.Prediction:
        return ask(self.solver, inputs)

    @property
    def speaker(self) -> Member:
        return self.solver
