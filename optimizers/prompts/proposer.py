"""Ask a model for an agent's next instructions."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dspy

from hmaw._util.concurrency import fan_out
from hmaw._util.text import to_text
from hmaw.agent import Agent, configured_model
from hmaw.evals.examples import inputs_for, labels_for
from hmaw.evals.outcome import Outcome
from hmaw.evals.runner import OUTAGE_AT_START
from hmaw.models.failures import is_bad_reply, is_row_level
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.evaluator import Rows
from hmaw.optimizers.core.replicas import Group, title_of
from hmaw.optimizers.prompts import reflection_data as evidence
from hmaw.optimizers.prompts.screening import ProposalFilter
from hmaw.optimizers.prompts.search import Search
from hmaw.signatures import Signature
from hmaw.transcript import Result

BOLDER = slice(1, None, 2)  # The drafts that get a second change.


class Reflect(dspy.Signature):
    """You coach one agent in a team of language models. Study the cases, in which you see what the agent read and
    wrote, what its teammates made of that, and how the team's answer was graded. Then write better instructions for
    that agent alone: general rules that would have prevented the mistakes and that will hold on new cases. Address
    the agent as "you", stay under 100 words, and do not quote the cases."""

    agent: str = dspy.InputField()
    neighbours: str = dspy.InputField()
    cases: str = dspy.InputField()
    current_instructions: str = dspy.InputField()
    new_instructions: str = dspy.OutputField()


class Propose(dspy.Signature):
    """You write the instructions for one agent in a team of language models. From the agent's place in the team and
    the examples of the team's task, write instructions that would make the team's final answer right more often.
    Address the agent as "you", stay under 100 words, and do not quote or answer the examples."""

    agent: str = dspy.InputField()
    neighbours: str = dspy.InputField()
    examples: str = dspy.InputField()
    current_instructions: str = dspy.InputField()
    new_instructions: str = dspy.OutputField()


class Infer(dspy.Signature):
    """Someone was given instructions and each of these inputs, and wrote the output shown with it. Write what the
    instructions were, so that another could do the same on new inputs. Address that person as "you", stay under 100
    words, and do not quote the examples."""

    examples: str = dspy.InputField()
    new_instructions: str = dspy.OutputField()


class Reword(dspy.Signature):
    """Write a variation of these instructions that keeps their meaning."""

    current_instructions: str = dspy.InputField()
    new_instructions: str = dspy.OutputField()


class Rejected(dspy.Signature):
    """These earlier proposals were rejected. Write something else, without their faults:"""


@dataclass(frozen=True)
class ProposalRequest:
    """A request for a group's next instructions."""

    signature: Signature
    parent: Candidate
    group: Group
    evidence: dict[str, str]


class Proposer:
    """Writes instructions with `model`, and screens them before any rollout is spent on them.

    One that is `published` does as the papers' do: it assigns no blame, and rejects only what it cannot use at all.
    """

    def __init__(self, search: Search, model: dspy.BaseLM | None, published: bool = False) -> None:
        self._search, self._model, self._published = search, model, published
        shown = [] if published else [inputs_for(search.team, row).values() for row in search.train + search.validation]
        self._screen = ProposalFilter(to_text(value) for values in shown for value in values)
        self._attempts = self._outages = 0

    def reflect(self, parent: Candidate, group: Group, outcomes: Sequence[Outcome]) -> ProposalRequest:
        """From the group's part in `outcomes`."""
        cases = evidence.cases(self._search, group, outcomes, with_blame=not self._published)
        return ProposalRequest(Reflect, parent, group, {"cases": cases})

    def propose(self, parent: Candidate, group: Group, rows: Rows) -> ProposalRequest:
        """From its place in the team, and examples of the task."""
        return ProposalRequest(Propose, parent, group, {"examples": evidence.examples(self._search, rows)})

    def infer(self, parent: Candidate, group: Group, rows: Rows) -> ProposalRequest:
        """From the inputs and labels of `rows` alone. Rows with no labels say too little for that."""
        brief = self.propose(parent, group, rows)
        return (
            ProposalRequest(Infer, parent, group, brief.evidence)
            if labels_for(self._search.outputs, rows[0])
            else brief
        )

    def reword(self, parent: Candidate, group: Group) -> ProposalRequest:
        return ProposalRequest(Reword, parent, group, {})

    def write(self, briefs: Sequence[ProposalRequest]) -> list[Candidate]:
        """Each parent with its group's new instructions, where those are worth trying. All are asked for at once."""
        return [child for child in self._children(briefs) if child]

    def draft(
        self, count: int, mistakes: list[Outcome], brief: Callable[[Candidate, Group], ProposalRequest]
    ) -> list[Candidate]:
        """Up to `count` changes to the best candidate, for the agents most to blame, from a new `brief` each time.

        Half are then given a second change. That costs one call, and a bolder step takes fewer rows to tell from noise.
        """
        search = self._search
        suspects = partial(search.accounts.suspects, search.groups, mistakes, search.standing)
        drafts = self.write([brief(search.best.candidate, group) for group in suspects(count)])
        bolder = drafts[BOLDER]
        again = [brief(*pair) for pair in zip(bolder, suspects(len(bolder)) if bolder else (), strict=False)]
        revisions = {each.parent: child for each, child in zip(again, self._children(again), strict=True)}
        return [revisions.get(draft) or draft for draft in drafts]

    def _children(self, briefs: Sequence[ProposalRequest]) -> list[Candidate | None]:
        arena = self._search.arena
        if self._outages >= OUTAGE_AT_START or not briefs:
            return [None] * len(briefs)
        arena.require(len(briefs))
        calls = [partial(self._ask, brief, self._attempts + number) for number, brief in enumerate(briefs, 1)]
        self._attempts += len(briefs)
        with arena.gate.applied():
            replies = fan_out(calls, arena.gate.concurrency, arena.gate.seconds_left)
        texts = [(brief, self._usable(brief, reply)) for brief, reply in zip(briefs, replies, strict=True)]
        return [brief.parent.changed(brief.group, instructions=text) if text else None for brief, text in texts]

    def _ask(self, brief: ProposalRequest, attempt: int) -> Result | Exception:
        name, agent = brief.group[0], self._search.agents[brief.group[0]]
        model = self._model or dspy.settings.lm or agent.own_model or configured_model()
        # A greedy model would propose the same text every time.
        warmer: dict[str, Any] = {"temperature": 0.7} if model.kwargs.get("temperature") == 0 else {}
        writer = Agent(brief.signature, name="proposer", model=model, rollout_id=attempt, **warmer)
        known = brief.evidence | {
            "agent": evidence.profile(name, agent),
            "neighbours": evidence.neighbours(self._search, brief.group),
            "current_instructions": brief.parent[name].instructions or "(none)",
        }
        rejected = "" if self._published else self._screen.rejected(name)
        try:
            inputs = {field: known[field] for field in brief.signature.input_fields}
            return writer(**inputs, briefing=rejected and f"{Rejected.instructions}\n{rejected}")
        except (dspy.AdapterParseError, dspy.LMError) as failure:
            if isinstance(failure, dspy.LMError) and not (is_row_level(failure) or is_bad_reply(failure)):
                raise
            return failure

    def _usable(self, brief: ProposalRequest, reply: Result | Exception) -> str | None:
        search, name = self._search, brief.group[0]
        if isinstance(reply, Exception) and not is_bad_reply(reply):
            self._outages += 1
            # A dead model is an error, unless raising it would throw away a candidate that has been paid for.
            if self._outages >= OUTAGE_AT_START and not search.has_improved:
                raise reply
            warnings.warn(f"A proposal for {name} was lost to {type(reply).__name__}.", stacklevel=2)
            return None
        self._outages, text, is_cut_off = 0, "", False
        if isinstance(reply, Result):
            text = reply.new_instructions.removeprefix("New instructions:").strip()
            is_cut_off = reply.transcript[-1].truncated
        current, seed = brief.parent[name].instructions, search.seed[name].instructions
        if flaw := self._screen.flaw(name, text, is_cut_off, current, seed):
            search.rejected[flaw] += 1
            search.note(f"{title_of(brief.group)}: a proposal was {flaw}")
        return None if flaw else text
