"""A team of one."""

from typing import Any

import dspy

from hmaw.agent import Agent
from hmaw.signatures import Signature
from hmaw.team import Team


class Solve(dspy.Signature):
    """Work out what is being asked, and give an accurate answer."""


class Single(Team):
    """One agent, named "solver": the baseline that a larger team has to beat. It makes one call a query.

    Args:
        signature: The team's inputs and outputs. Its docstring describes the task.
        name: The team's name inside another team.
        **options: For the `Agent`: `instructions`, `model`, `strategy`, `temperature` and so on.
    """

    def __init__(self, signature: str | Signature, *, name: str | None = None, **options: Any) -> None:
        super().__init__(signature, name=name)
        self.solver = Agent(self.signature, name="solver", **{"instructions": Solve.instructions, **options})

    def forward(self, **inputs: Any) -> dspy.Prediction:
        return self.solver(**inputs)
