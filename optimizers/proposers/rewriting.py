"""Whole new instructions in place of edits, as the published methods write them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import dspy

from hmaw._util.text import normalise
from hmaw.evals.rows.examples import labels_for
from hmaw.evals.running.outcome import Outcome
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.evaluator import Rows
from hmaw.optimizers.core.replicas import Group, title_of
from hmaw.optimizers.search import evidence
from hmaw.optimizers.search.reflector import Case, Reply, Request
from hmaw.optimizers.search.screening import COPIED
from hmaw.optimizers.search.state import SearchState
from hmaw.signatures import Signature

LONGEST_INSTRUCTIONS = 6000  # Characters, unless the seed's are over half as long.


class Rewrite(dspy.Signature):
    """You coach one agent in a team of language models. Study the cases, in which you see what the agent read and
    wrote, what its teammates made of that, and how the team's answer was graded. Then write better instructions for
    that agent alone: keep what is right in the current ones, and add general rules that would have prevented the
    mistakes and that will hold on new cases. Address the agent as "you", and do not quote the cases."""

    agent: str = dspy.InputField()
    neighbours: str = dspy.InputField()
    cases: str = dspy.InputField()
    current_instructions: str = dspy.InputField()
    new_instructions: str = dspy.OutputField()


class Propose(dspy.Signature):
    """You write the instructions for one agent in a team of language models. From the agent's place in the team and
    the examples of the team's task, write instructions that would make the team's final answer right more often.
    Keep what is right in the current ones. Address the agent as "you", and do not quote or answer the examples."""

    agent: str = dspy.InputField()
    neighbours: str = dspy.InputField()
    examples: str = dspy.InputField()
    current_instructions: str = dspy.InputField()
    new_instructions: str = dspy.OutputField()


class Infer(dspy.Signature):
    """Someone was given instructions and each of these inputs, and wrote the output shown with it. Write what the
    instructions were, so that another could do the same on new inputs. Address that person as "you", and do not quote
    the examples."""

    examples: str = dspy.InputField()
    new_instructions: str = dspy.OutputField()


class Reword(dspy.Signature):
    """Write a variation of these instructions that keeps their meaning."""

    current_instructions: str = dspy.InputField()
    new_instructions: str = dspy.OutputField()


@dataclass(frozen=True)
class ProposalRequest:
    """A request for a group's next instructions."""

    parent: Candidate
    group: Group
    request: Request


class Rewriter:
    """Asks for new instructions, and refuses those that are not worth a rollout.

    Args:
        kept: A text that stays in front of whatever is written.
        is_told_flaws: Whether the reflector hears of its rejected proposals.
    """

    def __init__(self, search: SearchState, kept: str = "", is_told_flaws: bool = False) -> None:
        self._search = search
        self._kept = kept
        self._is_told_flaws = is_told_flaws
        self._tried: dict[str, set[str]] = defaultdict(set)

    def reflect(self, parent: Candidate, group: Group, outcomes: Sequence[Outcome]) -> ProposalRequest:
        """Ask for instructions from the group's part in `outcomes`."""
        cases = [evidence.case(self._search, group, outcome, with_blame=False) for outcome in outcomes]
        return self._request(Rewrite, parent, group, cases=evidence.numbered(cases))

    def propose(self, parent: Candidate, group: Group, rows: Rows) -> ProposalRequest:
        """Ask for instructions from the group's place in the team, and from examples of the task."""
        return self._request(Propose, parent, group, examples=[evidence.example(self._search, row) for row in rows])

    def infer(self, parent: Candidate, group: Group, rows: Rows) -> ProposalRequest:
        """Ask for instructions from the inputs and labels of `rows` alone. With no labels, ask as `propose` does."""
        signature = Infer if labels_for(self._search.outputs, rows[0]) else Propose
        return self._request(signature, parent, group, examples=[evidence.example(self._search, row) for row in rows])

    def reword(self, parent: Candidate, group: Group) -> ProposalRequest:
        proposal = self._request(Reword, parent, group)
        written = parent[group[0]].instructions.removeprefix(self._kept).strip()
        return replace(proposal, request=replace(proposal.request, inputs={"current_instructions": written}))

    def write(self, proposals: Sequence[ProposalRequest]) -> list[Candidate]:
        """Send all the requests at once, and return a candidate for each reply that is worth trying."""
        replies = self._search.reflector.ask([proposal.request for proposal in proposals])
        children = []
        for proposal, reply in zip(proposals, replies, strict=True):
            if reply is None:
                continue
            text = f"{self._kept}\n\n{reply.text}".strip()
            if flaw := self._flaw(proposal, reply, text):
                self._search.screen.reject(proposal.group[0], flaw, reply.text)
                self._search.note(f"{title_of(proposal.group)}: a proposal was refused ({flaw})")
            else:
                self._tried[proposal.group[0]].add(normalise(text))
                children.append(proposal.parent.changed(proposal.group, instructions=text))
        return children

    def _request(self, signature: Signature, parent: Candidate, group: Group, **cases: list[Case]) -> ProposalRequest:
        known: dict[str, str | list[Case]] = {**evidence.context(self._search, parent, group), **cases}
        briefing = "\n".join(self._search.screen.refusals(group[0])) if self._is_told_flaws else ""
        inputs = {name: known[name] for name in signature.input_fields}
        return ProposalRequest(parent, group, Request(signature, group[0], inputs, briefing))

    def _flaw(self, proposal: ProposalRequest, reply: Reply, text: str) -> str | None:
        name = proposal.group[0]
        current = proposal.parent[name].instructions
        seed = self._search.seed[name].instructions
        if not reply.text:
            return "empty"
        if reply.is_cut_off:
            return "cut off"
        if len(text) > max(LONGEST_INSTRUCTIONS, 2 * len(seed)):
            return "too long"
        if normalise(text) in {normalise(current), normalise(seed), *self._tried[name]}:
            return "already tried"
        if self._search.screen.is_copied(reply.text, seed):
            return COPIED
        return self._search.screen.broken_rule(current, text)
