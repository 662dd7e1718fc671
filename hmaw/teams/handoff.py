"""Triage and specialists, who pass a conversation between them."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal

import dspy

from hmaw.chat.conversation import LAST_SPEAKER
from hmaw.errors import check_count
from hmaw.members.member import Member
from hmaw.signatures import Signature, typed
from hmaw.team import Team
from hmaw.teams._parts.calling import FailedResult, all_but, ask, attempt, only, output_named
from hmaw.teams._parts.roles import MAX_ROUNDS, MemberBuilder, Members, RoleSpec
from hmaw.tools.lending import without_tools
from hmaw.transcript import Result

TRIAGE, HAND_TO = "triage", "hand_to"


class Triage(dspy.Signature):
    """Choose the specialist that the user needs."""


class Adviser(dspy.Signature):
    """Answer questions and explain things. Change nothing."""


class Operator(dspy.Signature):
    """Carry out what the user asks for, and say what you did."""


class Specialist(dspy.Signature):
    """You are the {name} specialist."""


class Route(dspy.Signature):
    """who is to handle the user's latest message.
    {roster}"""


class KeepOrHandOn(dspy.Signature):
    """who is to handle the user's latest message. Choose {name} unless it needs someone else.
    {roster}
    - triage: Anything else."""


class PassedOn(dspy.Signature):
    """These specialists have passed this message on: {names}."""


_DEFAULTS = {"adviser": Adviser, "operator": Operator}


class Handoff(Team):
    """Triage hands a conversation to a specialist, who keeps it until it hands it on, or back.

    At each message, the specialist first chooses, without its tools, who is to handle it. That is the output `hand_to`.
    If it keeps the message, it answers in a further turn, with its tools. Triage only routes.

    A conversation is with the specialist that wrote its last reply: the one in that message's `name`, which an
    evaluation and a server keep track of. Where that is unknown, triage reads the conversation.

    Args:
        signature: The team's inputs and outputs. Its docstring describes the task.
        agents: Your own specialists, and perhaps one named "triage". Each is chosen by its role, or its instructions.
        max_hops: The most choices for one message. The specialist that was last chosen then answers.
        name: The team's name inside another team.
        **options: For the agents: `model`, `strategy`, `temperature` and so on. Triage does not get the `tools`.
    """

    def __init__(
        self,
        signature: str | Signature,
        *,
        agents: Members | None = None,
        max_hops: int = 4,
        name: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(signature, name=name)
        check_count("max_hops", max_hops, most=MAX_ROUNDS)
        self.max_hops = max_hops
        builder = MemberBuilder(self.signature, agents, options)
        names = builder.open_roles(None, list(_DEFAULTS), fixed=[TRIAGE], others=1)
        jobs = {name: _DEFAULTS.get(name, Operator) for name in names}
        roster = builder.roster(jobs)
        route = _choice(names, Route.instructions.format(roster=roster))
        self.triage = builder.fill(RoleSpec(TRIAGE, Triage, more=route, answers=False, works=False))
        self.specialists: dict[str, Member] = {}
        for name, job in jobs.items():
            targets = [TRIAGE, *(other for other in names if other != name), name]
            keep = _choice(targets, KeepOrHandOn.instructions.format(name=name, roster=roster))
            role = Specialist.instructions.format(name=name)
            self.specialists[name] = builder.fill(RoleSpec(name, job, role, more=keep))

    def forward(self, **query: Any) -> dspy.Prediction:
        holder = self._holder_of(query) or self.triage
        specialist = next(iter(self.specialists.values()))  # For when triage names no one.
        choices: list[tuple[str, Result]] = []
        for _ in range(self.max_hops):
            if holder is not self.triage and not output_named(holder, HAND_TO):
                break  # A nested team cannot hand over.
            specialist = specialist if holder is self.triage else holder
            choice = attempt(self, partial(self._choose, holder, query, choices))
            choices += [] if isinstance(choice, FailedResult) else [(holder.name, choice)]
            target = choice.get(output_named(holder, HAND_TO) or HAND_TO)
            chosen = self.triage if target == TRIAGE else self.specialists.get(target, specialist)
            if chosen is holder:
                break
            holder = chosen
        specialist = specialist if holder is self.triage else holder
        reads = [choice for _, choice in choices]
        return ask(specialist, query, self._notes_in(choices), writes=self.signature.output_fields, reads=reads)

    @property
    def calls_per_query(self) -> int:
        answering = max(specialist.calls_per_query for specialist in self.specialists.values())
        return self.max_hops * self.triage.calls_per_query + answering

    def links(self) -> list[tuple[Member, Member]]:
        members = [self.triage, *self.specialists.values()]
        return [(sender, reader) for sender in members for reader in members if sender is not reader]

    def _holder_of(self, query: Mapping[str, Any]) -> Member | None:
        """Find the specialist that wrote the last reply. Its name may be dotted, where teams are nested."""
        messages = [message for value in query.values() if isinstance(value, list) for message in value]
        replies = [each for each in messages if isinstance(each, Mapping) and each.get("role") == "assistant"]
        speaker = (replies and replies[-1].get("name")) or LAST_SPEAKER.get()
        return next((self.specialists[part] for part in str(speaker).split(".") if part in self.specialists), None)

    def _choose(self, holder: Member, query: Mapping[str, Any], choices: Sequence[tuple[str, Result]]) -> Result:
        passed = dict.fromkeys(name for name, _ in choices if name != TRIAGE)
        cue = PassedOn.instructions.format(names=", ".join(passed)) if passed else ""
        reads = [choice for _, choice in choices[-1:]]
        if holder is self.triage:
            return ask(holder, query, cue=cue, reads=reads)
        with without_tools():  # It must not act on a message that it then hands on.
            return ask(holder, query, cue=cue, writes=all_but(holder, self.signature.output_fields), reads=reads)

    def _notes_in(self, choices: Sequence[tuple[str, Result]]) -> list[tuple[str, Result]]:
        """Collect what triage wrote beside its choice, such as a summary, if its signature has more."""
        written = all_but(self.triage, [output_named(self.triage, HAND_TO) or HAND_TO])
        return [(name, only(choice, written)) for name, choice in choices if name == TRIAGE and written]


def _choice(targets: Sequence[str], description: str) -> dict[str, Any]:
    return {HAND_TO: typed(Literal[tuple(targets)], dspy.OutputField(desc=description))}
