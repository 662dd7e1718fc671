"""An editorial desk."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

import dspy

from hmaw.answers.voting import Tally, vote, weights_for
from hmaw.errors import check_count
from hmaw.members.member import Member
from hmaw.prompting.protocols import Protocol
from hmaw.signatures import Signature, typed
from hmaw.team import Team
from hmaw.teams._parts.calling import FailedResult, ask, attempt, gather, output_named, successes
from hmaw.teams._parts.roles import MAX_ROUNDS, MemberBuilder, Members, RoleSpec, by_role
from hmaw.transcript import Result


class Research(dspy.Signature):
    """List the facts that the piece needs, and plan the order to put them in."""


class Write(dspy.Signature):
    """Write the piece from the research. If there are comments on an earlier version, deal with each."""


class FactCheck(dspy.Signature):
    """Check every claim in the draft, and list those that are false or unsupported. Approve it if there are none."""


class Edit(dspy.Signature):
    """Rewrite the draft so that it is correct, clear and tight. Give the finished piece and nothing else."""


class Criticize(dspy.Signature):
    """Say what a demanding reader would fault in the piece. Approve it if it is ready as it stands."""


class Rate(dspy.Signature):
    """Rate the piece for accuracy, completeness and clarity, from 1 (useless) to 10 (flawless)."""


class Desk(dspy.Signature):
    """You are the {name} of an editorial team that prepares the answer to a user's request."""


def _role(name: str, job: Signature, message: str | None = None, **more: Any) -> RoleSpec:
    outputs = {key: typed(kind, dspy.OutputField()) for key, kind in more.items()}
    role = Desk.instructions.format(name=name.replace("_", "-"))
    works = name in ("researcher", "writer", "fact_checker")
    return RoleSpec(name, job, role, message, outputs, answers=not (message or more), works=works)


ROLES = [
    _role("researcher", Research, "research"),
    _role("writer", Write),
    _role("fact_checker", FactCheck, "findings", approves=bool),
    _role("editor", Edit),
    _role("critic", Criticize, "critique", approves=bool),
    _role("rater", Rate, rating=Literal[1, 2, 3, 4, 5, 6, 7, 8, 9, 10]),
]
REVIEWERS = ("fact_checker", "critic", "rater")


class Editorial(Team):
    """Research, write, fact-check, edit, criticise and rate. Then the three reviewers vote on whether to revise.

    A piece that is never passed comes back in its best-rated version. The result's `tally` is the vote on it.

    Args:
        signature: The team's inputs and outputs. Its docstring describes the task.
        revisions: The most times that the piece goes back to the writer.
        pass_mark: The rating, out of 10, at which the rater votes to publish.
        weights: The votes of "fact_checker", "critic" and "rater". The default is one each.
        models: A model, or its name, for any role.
        temperatures: A temperature for any role.
        protocol: The form of the research and the comments.
        agents: Your own "researcher", "writer", "fact_checker", "editor", "critic" or "rater".
        name: The team's name inside another team.
        **options: For the agents: `model`, `strategy`, `tools`, `temperature` and so on.
    """

    def __init__(
        self,
        signature: str | Signature,
        *,
        revisions: int = 3,
        pass_mark: int = 7,
        weights: Mapping[str, float] | None = None,
        models: Mapping[str, str | dspy.BaseLM] | None = None,
        temperatures: Mapping[str, float] | None = None,
        protocol: str | Protocol = "freeform",
        agents: Members | None = None,
        name: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(signature, name=name)
        check_count("revisions", revisions, least=0, most=MAX_ROUNDS)
        check_count("pass_mark", pass_mark, most=10)
        self.revisions, self.pass_mark, self.weights = revisions, pass_mark, weights_for(REVIEWERS, weights)
        builder = MemberBuilder(self.signature, agents, options, protocol)
        own = by_role([spec.name for spec in ROLES], model=models, temperature=temperatures)
        self.desk = {spec.name: builder.fill(spec, **own[spec.name]) for spec in ROLES}
        builder.finish(self)

    def forward(self, **query: Any) -> dspy.Prediction:
        def consult(role: str, *peer_messages: tuple[str, Result]) -> Result:
            return attempt(self, partial(ask, self.desk[role], query, successes(peer_messages)))

        research = ("Research", consult("researcher"))
        draft = ask(self.desk["writer"], query, successes([research]))
        versions: list[tuple[int, Result]] = []
        while not isinstance(draft, FailedResult):
            findings = consult("fact_checker", research, ("Draft", draft))
            edited = consult("editor", ("Draft", draft), ("Fact check", findings))
            piece = draft if isinstance(edited, FailedResult) else edited
            reviews = {"fact_checker": findings} | self._review(query, piece)
            rating = reviews["rater"].get(output_named(self.desk["rater"], "rating"))
            piece.tally = self._vote(reviews, rating)
            if piece.tally.winner != "revise":
                return piece
            versions.append((rating or 0, piece))
            if len(versions) > self.revisions:
                break
            draft = consult("writer", research, ("Earlier version", piece), *reviews.items())
        return max(reversed(versions), key=lambda version: version[0])[1]

    def _review(self, query: dict[str, Any], piece: Result) -> dict[str, Result]:
        return gather(self, [self.desk["critic"], self.desk["rater"]], lambda one: ask(one, query, [("Piece", piece)]))

    def _vote(self, reviews: dict[str, Result], rating: int | None) -> Tally:
        approves = {role: reviews[role].get(output_named(self.desk[role], "approves")) for role in REVIEWERS}
        approves["rater"] = None if rating is None else rating >= self.pass_mark
        ballots = {role: None if yes is None else "publish" if yes else "revise" for role, yes in approves.items()}
        return vote(ballots, weights=self.weights)

    @property
    def calls_per_query(self) -> int:
        research = self.desk["researcher"].calls_per_query
        return research + (self.revisions + 1) * (super().calls_per_query - research)

    def links(self) -> list[tuple[Member, Member]]:
        readers = {
            "researcher": ("writer", "fact_checker"),
            "writer": ("fact_checker", "editor"),
            "fact_checker": ("writer", "editor"),
            "editor": ("writer", "critic", "rater"),
            "critic": ("writer",),
            "rater": ("writer",),
        }
        return [(self.desk[role], self.desk[reader]) for role in readers for reader in readers[role]]
