"""Self-reflection."""

from functools import partial
from typing import Any

import dspy

from hmaw.errors import check_count
from hmaw.members.member import Member
from hmaw.prompting.protocols import Protocol
from hmaw.signatures import Signature
from hmaw.team import Team
from hmaw.teams._parts.calling import FailedResult, all_but, ask, attempt, is_plain_agent
from hmaw.teams._parts.roles import MAX_ROUNDS, MemberBuilder, Members, RoleSpec
from hmaw.teams.single import Solve


class Criticize(dspy.Signature):
    """Criticise that answer: say what is wrong, missing or unclear in it. Do not rewrite it."""


class Improve(dspy.Signature):
    """Write the answer again, mending what the critique rightly found. Do not mention the critique."""


class Reflective(Team):
    """An agent, "author", answers, criticises its own answer, and improves it.

    Args:
        signature: The team's inputs and outputs. Its docstring describes the task.
        revisions: How often it criticises and improves.
        protocol: The form of the critique.
        agents: Your own author. If that is a team, an agent named "critic" writes the critiques.
        name: The team's name inside another team.
        **options: For the agents: `instructions`, `model`, `tools`, `temperature` and so on.
    """

    def __init__(
        self,
        signature: str | Signature,
        *,
        revisions: int = 1,
        protocol: str | Protocol = "freeform",
        agents: Members | None = None,
        name: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(signature, name=name)
        check_count("revisions", revisions, most=MAX_ROUNDS)
        self.revisions = revisions
        builder = MemberBuilder(self.signature, agents, options, protocol)
        author = next((name for name in builder.names if name != "critic"), "author")
        self.author = builder.fill(RoleSpec(author, Solve, message="critique"))
        apart = "critic" in builder.names or not is_plain_agent(self.author)
        self.critic = builder.fill(RoleSpec("critic", Criticize, message="critique", answers=False)) if apart else None
        builder.finish(self)

    def forward(self, **query: Any) -> dspy.Prediction:
        outputs, critic = self.signature.output_fields, self.critic or self.author
        answer = ask(self.author, query, writes=outputs)
        for _ in range(self.revisions):
            peer_messages = [("The answer so far", answer)]
            critique = attempt(
                self, partial(ask, critic, query, peer_messages, Criticize.instructions, all_but(critic, outputs))
            )
            if isinstance(critique, FailedResult):
                break
            peer_messages.append(("Critique", critique))
            improved = attempt(self, partial(ask, self.author, query, peer_messages, Improve.instructions, outputs))
            if isinstance(improved, FailedResult):
                break
            answer = improved
        return answer

    @property
    def calls_per_query(self) -> int:
        critique = (self.critic or self.author).calls_per_query
        return self.author.calls_per_query + self.revisions * (critique + self.author.calls_per_query)

    def links(self) -> list[tuple[Member, Member]]:
        return [(self.author, self.critic), (self.critic, self.author)] if self.critic else []
