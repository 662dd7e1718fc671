"""Peers that revise their answers after reading each other's (a society of minds; Du et al.)."""

from collections.abc import Callable
from functools import partial
from itertools import permutations
from typing import Any

import dspy

from hmaw.errors import check_choice, check_count
from hmaw.members.member import Member
from hmaw.prompting.protocols import Protocol
from hmaw.signatures import Signature
from hmaw.teams._parts.agreement import agreement_cue
from hmaw.teams._parts.calling import ask, gather, require_any, words_of
from hmaw.teams._parts.roles import MAX_ROUNDS, Members, RoleSpec, numbered
from hmaw.teams._parts.voting_team import VotingTeam, warn_if_identical
from hmaw.transcript import Result


class Argue(dspy.Signature):
    """Work out the answer. Make the case for it briefly, and then state it."""


class Stubborn(dspy.Signature):
    """Treat the others' answers as advice beside your own. Check both, and change yours only if it is wrong."""


class Agreeable(dspy.Signature):
    """Take the others' answers as your starting point, and update yours in their light."""


WORDINGS: dict[str, Signature] = {"stubborn": Stubborn, "agreeable": Agreeable}


class Decentralized(VotingTeam):
    """Peers answer alone. In each later round they all read the round before, and answer again. Then they vote.

    Args:
        signature: The team's inputs and outputs. Its docstring describes the task.
        size: The number of peers. The default is 4.
        rounds: How often each peer answers, its first answer included.
        wording: Whether the others' answers are advice ("stubborn") or the basis of the update ("agreeable").
        agreement: How often the peers are told to agree, from 0 to 100 per cent.
        stop_on_consensus: Whether to stop as soon as every peer gives the same answer.
        protocol: The form of the peers' arguments.
        agents: Your own peers.
        name: The team's name inside another team.
        **options: Those of `VotingTeam`, and any for the agents: `model`, `tools`, `temperature` and so on.
    """

    def __init__(
        self,
        signature: str | Signature,
        *,
        size: int | None = None,
        rounds: int = 2,
        wording: str = "stubborn",
        agreement: int | None = None,
        stop_on_consensus: bool = False,
        protocol: str | Protocol = "freeform",
        agents: Members | None = None,
        name: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(signature, name=name)
        check_count("rounds", rounds, most=MAX_ROUNDS)
        check_choice("wording", wording, WORDINGS)
        self.rounds, self.stop_on_consensus = rounds, stop_on_consensus
        self._cue = f"{WORDINGS[wording].instructions} {agreement_cue(agreement)}".strip()
        builder = self._builder(agents, options, protocol)
        names = builder.open_roles(size, numbered("peer", size, 4), fixed=["selector"])
        self.peers = self._replicas(builder, RoleSpec("peer", Argue, message="explanation"), names)
        self._prepare_vote(builder, self.peers)

    def forward(self, **query: Any) -> dspy.Prediction:
        warn_if_identical(self.peers)
        turn: Callable[[Member], Result] = partial(ask, query=query)
        for _ in range(1, self.rounds):
            answers = gather(self, self.peers, turn)
            require_any(answers)
            if self.stop_on_consensus and self._count(answers).unanimous:
                return self._decide(query, answers)
            turn = partial(self._revise, query, answers)
        return self._decide(query, self._poll(self.peers, turn))

    def _revise(self, query: dict[str, Any], answers: dict[str, Result], peer: Member) -> Result:
        # Its own comes last, so that the peers' prompts begin alike for as long as they can.
        peer_messages = [(name, answer) for name, answer in answers.items() if name != peer.name]
        peer_messages.append(("You, before", answers[peer.name]))
        return ask(peer, query, [(name, answer) for name, answer in peer_messages if words_of(answer)], self._cue)

    def _thin(self) -> None:
        self.peers = self._fewest(self.peers, 2)

    @property
    def calls_per_query(self) -> int:
        return super().calls_per_query + (self.rounds - 1) * sum(peer.calls_per_query for peer in self.peers)

    def links(self) -> list[tuple[Member, Member]]:
        return [*(permutations(self.peers, 2) if self.rounds > 1 else ()), *self._to_selector(self.peers)]
