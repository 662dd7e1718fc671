"""A council of models that rank each other's answers (after Karpathy's LLM Council)."""

from collections.abc import Sequence
from functools import partial
from statistics import fmean
from typing import Any, Literal

import dspy

from hmaw.errors import InputError
from hmaw.members.member import Member
from hmaw.signatures import Signature, build, typed, unused_name
from hmaw.team import Team
from hmaw.teams._parts.calling import FailedResult, ask, attempt, gather, require_any, shuffled, successes
from hmaw.teams._parts.roles import MemberBuilder, Members, RoleSpec, numbered
from hmaw.teams._parts.voting_team import warn_if_identical
from hmaw.teams.single import Solve
from hmaw.transcript import Result


class Rank(dspy.Signature):
    """Several answers to the request follow it. Rank them all by accuracy first and usefulness second."""


class Chair(dspy.Signature):
    """A council's answers follow the request, best ranked first. Write the final answer from what is right in them.
    Address the user, and do not mention the council."""


class Council(Team):
    """Members answer at once. Each ranks the others' answers, unnamed and in its own order. A chair then answers.

    Each member ranks through an agent of its own, on its model: "member_1_ranker". The result has `mean_ranks`.

    Args:
        signature: The team's inputs and outputs. Its docstring describes the task.
        models: A model, or its name, for each member.
        size: The number of members, where `models` does not say. The default is 3.
        chair_model: The chair's model, or its name.
        agents: Your own members. One named "chair" takes that role.
        name: The team's name inside another team.
        **options: For the agents: `model`, `strategy`, `tools`, `temperature` and so on.
    """

    def __init__(
        self,
        signature: str | Signature,
        *,
        models: Sequence[str | dspy.BaseLM] | None = None,
        size: int | None = None,
        chair_model: str | dspy.BaseLM | None = None,
        agents: Members | None = None,
        name: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(signature, name=name)
        if not (models is None or isinstance(models, list | tuple)):
            raise InputError(f"models must be a list, with a model for each member; got {models!r}.")
        builder = MemberBuilder(self.signature, agents, options)
        fixed = ["chair", *(name for name in builder.names if name.endswith("_ranker"))]
        names = builder.open_roles(size, numbered("member", size, len(models) if models else 3), fixed)
        if models and len(models) != len(names):
            raise InputError(f"models must hold one model for each of the {len(names)} members; got {len(models)}.")
        self.councillors = [
            builder.fill(RoleSpec(name, Solve), **_on(model))
            for name, model in zip(names, models or [None] * len(names), strict=True)
        ]
        numbers = list[Literal[tuple(range(1, len(names)))]]  # type: ignore[misc, valid-type]
        ranking = typed(numbers, dspy.OutputField(desc="the answers' numbers, best first"))
        ranks = build(self.signature.input_fields | {unused_name("ranking", self.signature): ranking})
        self.rankers = [
            builder.lone(
                RoleSpec(f"{member.name}_ranker", Rank, answers=False, works=False), ranks, **_on(_model_of(member))
            )
            for member in (self.councillors if len(names) > 2 else ())  # Of two, each would have one answer to rank.
        ]
        self.chair = builder.fill(RoleSpec("chair", Chair, works=False), **_on(chair_model))
        builder.finish(self)

    def forward(self, **query: Any) -> dspy.Prediction:
        warn_if_identical(self.councillors)
        answers = gather(self, self.councillors, lambda member: ask(member, query))
        require_any(answers)
        ranks, rankings = self._rank(query, dict(successes(answers)))
        peer_messages = [
            (f"Answer {place} (mean rank {ranks[name]:.1f})", answers[name]) for place, name in enumerate(ranks, 1)
        ]
        result = attempt(self, partial(ask, self.chair, query, peer_messages, reads=rankings))
        result = peer_messages[0][1] if isinstance(result, FailedResult) else result
        result.mean_ranks = ranks
        return result

    def _rank(self, query: dict[str, Any], answers: dict[str, Result]) -> tuple[dict[str, float], list[Result]]:
        """Collect the rankings. Return each answer's mean rank, best first, and the rankings themselves."""
        orders = {
            ranker.name: shuffled([name for name in answers if name != member.name], ranker.name, query)
            for member, ranker in zip(self.councillors, self.rankers, strict=False)
        }

        def rank(ranker: Member) -> Result:
            return ask(ranker, query, [(f"Answer {n}", answers[name]) for n, name in enumerate(orders[ranker.name], 1)])

        rankings = successes(gather(self, [ranker for ranker in self.rankers if len(orders[ranker.name]) > 1], rank))
        places: dict[str, list[float]] = {name: [] for name in answers}
        for ranker, ranking in rankings:
            order = orders[ranker]
            listed = [order[number - 1] for number in dict.fromkeys(ranking.values()[-1]) if number <= len(order)]
            for name in order:  # Those that it left out share the remaining places.
                places[name].append(listed.index(name) + 1 if name in listed else (len(listed) + 1 + len(order)) / 2)
        means = {name: fmean(given or [max(1, len(answers) / 2)]) for name, given in places.items()}
        return dict(sorted(means.items(), key=lambda item: item[1])), [ranking for _, ranking in rankings]

    def links(self) -> list[tuple[Member, Member]]:
        pairs = list(zip(self.councillors, self.rankers, strict=False))
        ranking = [(other, ranker) for member, ranker in pairs for other in self.councillors if other is not member]
        return ranking + [(member, self.chair) for member in (*self.councillors, *self.rankers)]


def _on(model: str | dspy.BaseLM | None) -> dict[str, Any]:
    return {} if model is None else {"model": model}


def _model_of(member: Member) -> dspy.BaseLM | None:
    agent = next(iter(member.agents.values()), None) if isinstance(member, Team) else member
    return getattr(agent, "own_model", None)
