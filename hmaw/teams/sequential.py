"""A pipeline."""

from functools import partial
from itertools import combinations
from typing import Any

import dspy

from hmaw.members.member import Member
from hmaw.prompting.protocols import Protocol
from hmaw.signatures import Signature
from hmaw.team import Team
from hmaw.teams._parts.calling import FailedResult, ask, attempt, successes
from hmaw.teams._parts.roles import MemberBuilder, Members, RoleSpec, checked_size
from hmaw.teams._parts.specialists import Solver, specialists
from hmaw.transcript import Result


class Finish(dspy.Signature):
    """Check the earlier stages' work, and write the answer from what holds up."""


class Stage(dspy.Signature):
    """You are the {name} in a pipeline: {stages}. Do your own stage only; the later ones read what you write."""


class LastStage(dspy.Signature):
    """You are the {name}, the last stage of a pipeline. You answer the user, and never mention the other stages."""


class Sequential(Team):
    """Each stage reads the query and every earlier stage, and the last one answers.

    A stage of your own may have its own outputs, and a later stage may name them as inputs.

    Args:
        signature: The team's inputs and outputs. Its docstring describes the task.
        size: The number of stages. The default is 4: analyst, solver, verifier and writer.
        protocol: The form of what the stages hand on.
        agents: Your own stages, in order.
        name: The team's name inside another team.
        **options: For the agents: `model`, `strategy`, `tools`, `temperature` and so on.
    """

    def __init__(
        self,
        signature: str | Signature,
        *,
        size: int | None = None,
        protocol: str | Protocol = "freeform",
        agents: Members | None = None,
        name: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(signature, name=name)
        builder, jobs = MemberBuilder(self.signature, agents, options, protocol), specialists(checked_size(size, 4) - 1)
        *names, last = builder.open_roles(size, [*jobs, "writer"])
        role = partial(Stage.instructions.format, stages=", then ".join([*names, last]))
        specs = [RoleSpec(name, jobs.get(name, Solver), role(name=name), "notes", answers=False) for name in names]
        self.stages: list[Member] = []
        for spec in (*specs, RoleSpec(last, Finish, LastStage.instructions.format(name=last))):
            self.stages.append(builder.fill(spec))
            builder.known |= self.stages[-1].signature.output_fields.keys()

    def forward(self, **query: Any) -> dspy.Prediction:
        work: dict[str, Result] = {}
        for stage in self.stages[:-1]:
            work[stage.name] = attempt(self, partial(self._run, stage, query, work))
        return self._run(self.stages[-1], query, work)

    def _run(self, stage: Member, query: dict[str, Any], work: dict[str, Result]) -> Result:
        """Call a stage. It gets earlier outputs as inputs where it names them, and the others in its briefing."""
        wanted = stage.signature.input_fields.keys()
        known = {name: value for _, done in successes(work) for name, value in done.items()} | query
        failed = [done for done in work.values() if isinstance(done, FailedResult)]
        if failed and wanted - known.keys() - self.signature.input_fields.keys():
            raise failed[-1].failure
        taken = {name: done for name, done in successes(work) if wanted >= set(done.keys())}
        peer_messages = [(name, done) for name, done in successes(work) if name not in taken]
        return ask(stage, known, peer_messages, reads=taken.values())

    @property
    def speaker(self) -> Member:
        return self.stages[-1]

    def links(self) -> list[tuple[Member, Member]]:
        return list(combinations(self.stages, 2))
