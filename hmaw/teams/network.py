"""Peers that hand work to each other."""

from functools import partial
from itertools import permutations
from typing import Any, Literal

import dspy

from hmaw.errors import InputError, check_count
from hmaw.members.member import Member
from hmaw.prompting.protocols import Protocol
from hmaw.signatures import Signature, typed
from hmaw.team import Team
from hmaw.teams._parts.calling import FailedResult, all_but, ask, attempt, is_plain_agent, output_named
from hmaw.teams._parts.roles import MAX_ROUNDS, MemberBuilder, Members, RoleSpec, checked_size
from hmaw.teams._parts.specialists import Solver, specialists
from hmaw.transcript import Result

USER = "user"


class Peer(dspy.Signature):
    """You are the {name}, one of these peers:
    {roster}"""


class HandOver(dspy.Signature):
    """Do your part. Then hand over to the peer that is needed next, or to "user" if the answer is ready."""


class Conclude(dspy.Signature):
    """Now answer the user. Do not mention your peers."""


class Network(Team):
    """The first peer starts. Each reads all the work so far, adds its own, and hands over to any other, or answers.

    Args:
        signature: The team's inputs and outputs. Its docstring describes the task.
        size: The number of peers. The default is 4.
        max_hops: The most hand-overs. The peer that holds the work then must answer.
        protocol: The form of what the peers hand over.
        agents: Your own peers.
        name: The team's name inside another team.
        **options: For the agents: `model`, `strategy`, `tools`, `temperature` and so on.
    """

    def __init__(
        self,
        signature: str | Signature,
        *,
        size: int | None = None,
        max_hops: int = 6,
        protocol: str | Protocol = "freeform",
        agents: Members | None = None,
        name: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(signature, name=name)
        check_count("max_hops", max_hops, most=MAX_ROUNDS)
        self.max_hops = max_hops
        builder, jobs = MemberBuilder(self.signature, agents, options, protocol), specialists(checked_size(size, 4))
        jobs = {name: jobs.get(name, Solver) for name in builder.open_roles(size, list(jobs))}
        if USER in jobs:
            raise InputError(f"agents cannot include one named {USER!r}, which means the answer is ready. Rename it.")
        role = partial(Peer.instructions.format, roster=builder.roster(jobs))
        self.peers: dict[str, Member] = {}
        for name, job in jobs.items():
            targets = Literal[(*(other for other in jobs if other != name), USER)]  # type: ignore[valid-type]
            more = {"hand_to": typed(targets, dspy.OutputField(default=USER))}
            self.peers[name] = builder.fill(RoleSpec(name, job, role(name=name), "notes", more))

    def forward(self, **query: Any) -> dspy.Prediction:
        work: list[tuple[str, Result]] = []
        holder, sender, *_ = self.peers.values()
        for _ in range(self.max_hops):
            writes = all_but(holder, self.signature.output_fields)
            cue = HandOver.instructions if is_plain_agent(holder) else ""
            turn = attempt(self, partial(ask, holder, query, work, cue, writes))
            work += [] if isinstance(turn, FailedResult) else [(holder.name, turn)]
            # A peer that fails, or a team, which cannot name a peer, hands back.
            target = turn.get(output_named(holder, "hand_to"), sender.name)
            if target == USER:
                break
            holder, sender = self.peers[target], holder
        return ask(holder, query, work, Conclude.instructions, self.signature.output_fields)

    @property
    def calls_per_query(self) -> int:
        return (self.max_hops + 1) * max(peer.calls_per_query for peer in self.peers.values())

    def links(self) -> list[tuple[Member, Member]]:
        return list(permutations(self.peers.values(), 2))
