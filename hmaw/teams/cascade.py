"""A cheap team first, and a costly one only where the cheap one is unsure."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dspy

from hmaw.answers.voting import Equivalence, Tally
from hmaw.errors import InputError, check_count
from hmaw.members.member import Member
from hmaw.signatures import Signature, build, typed, unused_name
from hmaw.team import Team
from hmaw.teams._parts.calling import FailedResult, ask, attempt, is_plain_agent, only
from hmaw.teams._parts.roles import MAX_SIZE, MemberBuilder, Members, RoleSpec
from hmaw.teams._parts.voting_team import VotingTeam, count_votes, voted_outputs, warn_if_identical
from hmaw.teams.decentralized import Decentralized
from hmaw.teams.single import Solve
from hmaw.transcript import Result

Check = Callable[[dict[str, Any], dspy.Prediction], bool]


class Verify(dspy.Signature):
    """A proposed answer follows the request. Approve it only if you are sure that it is right."""


class Cascade(Team):
    """Samples a "cheap" member, and asks a "costly" one only if the samples disagree or a checker objects.

    Args:
        signature: The team's inputs and outputs. Its docstring describes the task.
        cheap: An agent, a team, or a model for one agent. The default is one agent.
        costly: The same. The default is a `Decentralized` team.
        samples: How often the cheap member is asked: 3, or once with a checker. One that votes is asked once, and its
            voters are the samples. With 0, the costly member always answers.
        threshold: The share of the samples that must agree, from 0 to 1.
        checker: True for an agent that checks the cheap answer, or a function of the inputs and that prediction.
        equivalent: Whether two answers are the same. The default overlooks case, spacing and a number's form.
        vote_on: The outputs to compare, as in a vote.
        agents: Another way to give "cheap", "costly" or "checker".
        name: The team's name inside another team.
        **options: For the default agents: `model`, `tools`, `temperature` and so on.
    """

    def __init__(
        self,
        signature: str | Signature,
        *,
        cheap: Member | str | dspy.BaseLM | None = None,
        costly: Member | str | dspy.BaseLM | None = None,
        samples: int | None = None,
        threshold: float = 1.0,
        checker: bool | Check = False,
        equivalent: Equivalence | None = None,
        vote_on: str | Sequence[str] | None = None,
        agents: Members | None = None,
        name: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(signature, name=name)
        tiers = {"cheap": cheap, "costly": costly}
        if isinstance(agents, list | tuple):
            if not 0 < len(agents) <= 3:
                raise InputError("agents must hold the cheap member, then the costly one, then any checker.")
            agents = dict(zip((*tiers, "checker"), agents, strict=False))
        given = {spec: tier for spec, tier in tiers.items() if isinstance(tier, Member)} | dict(agents or {})
        if costly is None and "costly" not in given:
            given["costly"] = Decentralized(self.signature, equivalent=equivalent, vote_on=vote_on, **options)
        builder = MemberBuilder(self.signature, given or None, options)
        models = {name: {"model": tier} for name, tier in tiers.items() if not isinstance(tier, Member | None)}
        self.cheap, self.costly = (builder.fill(RoleSpec(spec, Solve), **models.get(spec, {})) for spec in tiers)
        if isinstance(self.cheap, VotingTeam):
            self.cheap.stop_early = False  # Agreement is a share of all its voters.
        self.checker: Member | None = None
        if checker is True or "checker" in builder.names:
            approves = {unused_name("approves", self.signature): typed(bool, dspy.OutputField())}
            spec = RoleSpec("checker", Verify, works=False, answers=False)
            self.checker = builder.lone(spec, build(self.signature.input_fields | approves))
        elif not (checker is False or callable(checker)):
            raise InputError(f"checker must be True, or a function of the inputs and a prediction; got {checker!r}.")
        builder.finish(self)
        self.check = checker if callable(checker) else None
        self.equivalent, self.vote_on = equivalent, voted_outputs(self.signature, vote_on)
        is_judged = self.checker or self.check or isinstance(self.cheap, VotingTeam)
        self._set(samples=(1 if is_judged else 3) if samples is None else samples, threshold=threshold)

    @property
    def samples(self) -> int:
        return self._samples

    @property
    def threshold(self) -> float:
        return self._threshold

    def tuned(self, *, samples: int, threshold: float) -> "Cascade":
        """Return a copy with these settings."""
        copy = self.deepcopy()
        copy._set(samples, threshold)
        options = copy._recipe.options | {"samples": samples, "threshold": threshold}
        copy._recipe = replace(copy._recipe, options=options)
        return copy

    def forward(self, **query: Any) -> dspy.Prediction:
        answer, agreement = self._sample(query)
        if answer is not None and agreement >= self.threshold - 1e-9 and self._is_approved(query, answer):
            return only(answer, self.signature.output_fields)
        return only(ask(self.costly, query), self.signature.output_fields)

    def _sample(self, query: Mapping[str, Any]) -> tuple[Result | None, float]:
        """Return the most common cheap answer, if there is any, and its share of the samples."""
        calls = [partial(attempt, self, partial(ask, self.cheap, query))] * self.samples
        warn_if_identical([self.cheap] * self.samples)
        answers = self.parallel(calls) if is_plain_agent(self.cheap) else [call() for call in calls]
        numbered = {str(number): answer for number, answer in enumerate(answers)}
        tally = count_votes(numbered, self.signature, self.vote_on, self.equivalent)
        if not tally.options:
            return None, 0.0
        answer = answers[int(tally.options[0].voters[0])]
        return answer, _share(answer.tally if len(answers) == 1 and answer.tally else tally)

    def _is_approved(self, query: dict[str, Any], answer: Result) -> bool:
        if self.checker is None:
            return self.check is None or bool(self.check(query, answer))
        verdict = attempt(self, partial(ask, self.checker, query, [("The proposed answer", answer)]))
        return not isinstance(verdict, FailedResult) and bool(verdict.values()[-1])

    def _set(self, samples: int, threshold: float) -> None:
        check_count("samples", samples, 0, MAX_SIZE)
        if isinstance(threshold, bool) or not (isinstance(threshold, int | float) and 0 <= threshold <= 1):
            raise InputError(f"threshold must be a number from 0 to 1; got {threshold!r}.")
        self._samples, self._threshold = samples, threshold

    @property
    def calls_per_query(self) -> int:
        checking = int(bool(self.checker and self.samples))
        return self.samples * self.cheap.calls_per_query + checking + self.costly.calls_per_query

    def links(self) -> list[tuple[Member, Member]]:
        return [(self.cheap, self.checker)] if self.checker else []


def _share(tally: Tally) -> float:
    total = sum(option.votes for option in tally.options) + len(tally.abstentions)
    return tally.options[0].votes / total if tally.options and total else 0.0
