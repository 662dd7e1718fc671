"""What the teams that end in a vote have in common."""

import operator
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import dspy

from hmaw.agent import Agent, configured_model
from hmaw.answers.voting import Equivalence, Tally, vote, weights_for
from hmaw.errors import InputError, check_choice
from hmaw.members.member import Member
from hmaw.prompting.protocols import Protocol
from hmaw.signatures import Signature, build, choices_of, typed, unused_name
from hmaw.team import Team
from hmaw.teams._parts.calling import FailedResult, ask, attempt, gather, require_any, shuffled
from hmaw.teams._parts.roles import MemberBuilder, Members, RoleSpec
from hmaw.transcript import Result, Transcript

VOTE_OPTIONS = ("weights", "equivalent", "vote_on", "free_text", "shared", "stop_early")


class Select(dspy.Signature):
    """Several answers to the request follow it. Choose the one that is most accurate and most useful."""


class Synthesize(dspy.Signature):
    """Several answers to the request follow it. Write one answer that keeps what is right in each.
    Address the user, and do not mention those answers."""


class VotingTeam(Team):
    """A team whose answer is a plurality vote. A member that fails abstains, and the result has the `tally`.

    Args:
        weights: Each voter's weight, by name or in order.
        equivalent: Whether two answers are the same. The default overlooks case, spacing and a number's form.
        vote_on: The outputs to compare. The default is "answer", else those with fixed choices, else the last.
        free_text: What happens when no two text answers match: an agent, "selector", will "select" one or
            "synthesize" them, or the "first" stands.
        shared: Whether the voters have one instruction and one set of demonstrations between them.
        stop_early: Whether to ask no more voters once the rest could not change the answer. It saves calls, and takes
            longer, because the voters answer in waves.
    """

    def _builder(
        self, agents: Members | None, options: dict[str, Any], protocol: str | Protocol = "freeform"
    ) -> MemberBuilder:
        """Take the vote's options out of `options`. The rest are the agents'."""
        self.weights = options.pop("weights", None)
        self.equivalent: Equivalence | None = options.pop("equivalent", None)
        self.vote_on = voted_outputs(self.signature, options.pop("vote_on", None))
        self.free_text: str = options.pop("free_text", "select")
        self.shared: bool = options.pop("shared", False)
        self.stop_early: bool = options.pop("stop_early", False)
        check_choice("free_text", self.free_text, ("select", "synthesize", "first"))
        if not (self.equivalent is None or callable(self.equivalent)):
            raise InputError(f"equivalent must be a function of two answers; got {self.equivalent!r}.")
        return MemberBuilder(self.signature, agents, options, protocol)

    def _replicas(self, builder: MemberBuilder, spec: RoleSpec, names: Sequence[str]) -> list[Member]:
        members = [builder.fill(replace(spec, name=name)) for name in names]
        if self.shared:
            first, *others = members
            if not (type(first) is Agent and all(type(other) is Agent and first.is_like(other) for other in others)):
                raise InputError("shared needs agents with the same instructions and settings. Leave it out.")
            for other in others:
                other.predict = first.predict
        return members

    def _prepare_vote(self, builder: MemberBuilder, voters: Sequence[Member]) -> None:
        """Check the weights, and add a selector if the answers are free text."""
        self.weights = weights_for([voter.name for voter in voters], self.weights)
        self.selector: Member | None = None
        if self.free_text != "first" and any(self.signature.fields[name].annotation is str for name in self.vote_on):
            if self.free_text == "synthesize":
                self.selector = builder.fill(RoleSpec("selector", Synthesize, works=False))
            else:
                numbers = Literal[tuple(range(1, len(voters) + 1))]  # type: ignore[valid-type]
                best = typed(numbers, dspy.OutputField(desc="the number of the best answer"))
                signature = build(self.signature.input_fields | {unused_name("best", self.signature): best})
                self.selector = builder.lone(RoleSpec("selector", Select, works=False, answers=False), signature)
        builder.finish(self)

    def _fewest(self, voters: list[Member], count: int) -> list[Member]:
        """Keep the first `count` voters if all are replicas with one weight. Otherwise keep them all."""
        are_equals = len({(self.weights[voter.name], voter.frozen) for voter in voters}) == 1
        return voters[:count] if are_equals and are_replicas(voters) else voters

    def _count(self, results: Mapping[str, Result]) -> Tally:
        weights = {name: self.weights[name] for name in results}
        return count_votes(results, self.signature, self.vote_on, self.equivalent, weights)

    def _poll(self, voters: Sequence[Member], call: Callable[[Member], Result]) -> dict[str, Result]:
        """Ask all the voters, or with `stop_early`, only as many as it takes to settle the vote."""
        results: dict[str, Result] = {}
        while waiting := voters[len(results) :]:
            wanted = len(waiting)
            if self.stop_early:
                wanted = self._count(results).votes_to_settle([self.weights[voter.name] for voter in waiting])
            if not wanted:
                break
            results |= gather(self, waiting[:wanted], call)
        return results

    def _decide(self, query: Mapping[str, Any], results: Mapping[str, Result]) -> Result:
        """Return the first result on the winning side, or the selector's choice if no two answers match."""
        require_any(results)
        tally = self._count(results)
        standing = [name for name, result in results.items() if not isinstance(result, FailedResult)]
        winners = [results[name] for name in (tally.options[0].voters if tally.options else standing)]
        if self.selector and tally.tied and all(len(option.voters) == 1 for option in tally.options):
            tally, winners = self._select(self.selector, query, results, tally)
        outputs = {name: value for name, value in winners[0].items() if name in (*self.signature.fields, "reasoning")}
        result = Result(outputs)
        result.tally = tally
        result.transcript = Transcript(turn.marked() for won in winners for turn in won.transcript.final)
        return result

    def _select(
        self, selector: Member, query: Mapping[str, Any], results: Mapping[str, Result], tally: Tally
    ) -> tuple[Tally, list[Result]]:
        options = shuffled([option for option in tally.options if option.votes == tally.options[0].votes], query)
        candidates = [results[option.voters[0]] for option in options]
        peer_messages = [(f"Answer {number}", candidate) for number, candidate in enumerate(candidates, 1)]
        verdict = attempt(self, partial(ask, selector, query, peer_messages))
        if self.free_text == "synthesize" and not isinstance(verdict, FailedResult):
            return tally, [verdict]
        number = verdict.get(list(selector.signature.output_fields)[-1])
        if number not in range(1, len(options) + 1):
            return tally, [results[tally.options[0].voters[0]]]
        ordered = sorted(tally.options, key=lambda option: option is not options[number - 1])
        return replace(tally, options=tuple(ordered)), [candidates[number - 1], verdict]

    def _to_selector(self, voters: Sequence[Member]) -> list[tuple[Member, Member]]:
        return [(voter, self.selector) for voter in voters if self.selector]


def count_votes(
    results: Mapping[str, Result],
    signature: Signature,
    outputs: Sequence[str],
    equivalent: Equivalence | None,
    weights: Mapping[str, float] | None = None,
) -> Tally:
    def ballot(result: Result) -> Any:
        values = {name: result.get(name) for name in outputs}
        return None if isinstance(result, FailedResult) else values if len(values) > 1 else values[outputs[0]]

    # Fixed choices have been spelled one way already, and two of them may differ only in form.
    closed = all(choices_of(signature.fields[name]) for name in outputs)
    ballots = {name: ballot(result) for name, result in results.items()}
    return vote(ballots, weights=weights, equivalent=equivalent or (operator.eq if closed else None))


def are_replicas(members: Sequence[Member]) -> bool:
    """Whether they are agents that send the same requests to one model."""
    first, *others = members
    return type(first) is Agent and all(
        type(other) is Agent and other.own_model is first.own_model and first.is_like(other) for other in others
    )


def warn_if_identical(members: Sequence[Member]) -> None:
    """Warn if the agents have one prompt and a model that does not sample, and so must all agree."""
    if len(members) < 2 or type(first := members[0]) is not Agent:
        return
    settings = (first.own_model or configured_model()).kwargs | first.settings
    if (settings.get("temperature") == 0 or settings.get("seed") is not None) and are_replicas(members):
        warnings.warn(
            "These agents cannot differ: they have one prompt, and a temperature of 0 or a fixed seed. "
            "Give the team temperature=0.7.",
            stacklevel=2,
        )


def voted_outputs(signature: Signature, given: str | Sequence[str] | None) -> list[str]:
    outputs = signature.output_fields
    if given is None:
        closed = [name for name, field in outputs.items() if choices_of(field) or field.annotation is bool]
        return ["answer"] if "answer" in outputs else closed or list(outputs)[-1:]
    names = list(given) if isinstance(given, list | tuple) and given else [given]
    for name in names:
        check_choice("vote_on", name, outputs)
    return names  # type: ignore[return-value]
