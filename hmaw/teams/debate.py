"""Tit-for-tat debate before a judge (Liang et al.)."""

from functools import partial
from typing import Any

import dspy

from hmaw.errors import InputError, check_count
from hmaw.members.member import Member
from hmaw.prompting.protocols import Protocol
from hmaw.signatures import Signature, typed
from hmaw.team import Team
from hmaw.teams._parts.agreement import agreement_cue
from hmaw.teams._parts.calling import ask, attempt, is_plain_agent, only, output_named, require_any, successes
from hmaw.teams._parts.roles import MAX_ROUNDS, MemberBuilder, Members, RoleSpec
from hmaw.transcript import Result


class Argue(dspy.Signature):
    """Say what you think the answer is, and give your strongest reasons, briefly."""


class Weigh(dspy.Signature):
    """Judge each argument by its facts and its logic, not by its confidence, its length or its place."""


class JudgeRole(dspy.Signature):
    """You judge a debate about the user's request. Your answer goes to the user, so never mention the debate."""


class Disagree(dspy.Signature):
    """You disagree with the affirmative side. Show where it is wrong, and give your own answer."""


class Respond(dspy.Signature):
    """Respond to the other side's last argument, and give your answer as it now stands."""


class Discriminate(dspy.Signature):
    """Decide whether the debate has settled the matter. Give the answer that it supports so far."""


class Extract(dspy.Signature):
    """The debate is over. From all that was said, give the right answer."""


class Debate(Team):
    """An affirmative debater answers, and a negative one is told to disagree. They take turns before a judge.

    After each round but the last, the judge may find the matter settled, and answer. After the last, it must.

    Args:
        signature: The team's inputs and outputs. Its docstring describes the task.
        rounds: The most rounds.
        agreement: How often the debaters are told to agree, from 0 to 100 per cent. It replaces the order to disagree.
        stop_when_settled: False leaves the judge out until the last round is over.
        protocol: The form of the arguments.
        agents: Your own "affirmative", "negative" or "judge", or two debaters of any name.
        name: The team's name inside another team.
        **options: For the agents: `model`, `strategy`, `tools`, `temperature` and so on.
    """

    def __init__(
        self,
        signature: str | Signature,
        *,
        rounds: int = 3,
        agreement: int | None = None,
        stop_when_settled: bool = True,
        protocol: str | Protocol = "freeform",
        agents: Members | None = None,
        name: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(signature, name=name)
        check_count("rounds", rounds, most=MAX_ROUNDS)
        self.rounds = rounds
        self._respond = f"{Respond.instructions} {agreement_cue(agreement)}".strip()
        self._rebut = Disagree.instructions if agreement is None else self._respond
        builder, names = MemberBuilder(self.signature, agents, options, protocol), ["affirmative", "negative"]
        if not {*names, "judge"}.issuperset(builder.names):
            names = [name for name in builder.names if name != "judge"]
        if len(names) != 2:
            raise InputError(f"agents must hold two debaters, or name affirmative or negative; got {', '.join(names)}.")
        self.debaters = [builder.fill(RoleSpec(name, Argue, message="argument", answers=False)) for name in names]
        settled = {"settled": typed(bool, dspy.OutputField())}
        self.judge = builder.fill(RoleSpec("judge", Weigh, JudgeRole.instructions, more=settled, works=False))
        self.stop_when_settled = stop_when_settled and is_plain_agent(self.judge)

    def forward(self, **query: Any) -> dspy.Prediction:
        history: list[tuple[str, Result]] = []
        for number in range(1, self.rounds + 1):
            for side, cue in zip(("Affirmative", "Negative"), (self._respond, self._rebut), strict=True):
                history.append((side, self._speak(side, cue, query, successes(history))))
            require_any({str(place): turn for place, (_, turn) in enumerate(history)})
            if self.stop_when_settled and number < self.rounds:
                ruling = attempt(self, partial(ask, self.judge, query, successes(history), Discriminate.instructions))
                if ruling.get(output_named(self.judge, "settled")):
                    return only(ruling, self.signature.output_fields)
        return ask(self.judge, query, successes(history), Extract.instructions, self.signature.output_fields)

    def _speak(self, side: str, cue: str, query: dict[str, Any], history: list[tuple[str, Result]]) -> Result:
        """Ask a debater for its argument. It gets the `cue` only once its opponent has spoken."""
        peer_messages = [("You" if speaker == side else speaker, turn) for speaker, turn in history]
        opposed = any(speaker != side for speaker, _ in history)
        return attempt(
            self, partial(ask, self.debaters[side == "Negative"], query, peer_messages, cue if opposed else "")
        )

    @property
    def calls_per_query(self) -> int:
        rulings = self.rounds if self.stop_when_settled else 1
        return self.rounds * sum(side.calls_per_query for side in self.debaters) + rulings * self.judge.calls_per_query

    def links(self) -> list[tuple[Member, Member]]:
        first, second = self.debaters
        return [(first, second), (second, first), (first, self.judge), (second, self.judge)]
