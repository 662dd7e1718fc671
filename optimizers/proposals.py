"""Ask a model for an agent's next instructions."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import dspy

from hmaw.agent import Agent, configured_model
from hmaw.evals.examples import inputs_for, labels_for
from hmaw.evals.outcome import Outcome
from hmaw.evals.runner import OUTAGE_AT_START
from hmaw.failures import is_isolated
from hmaw.optimizers.candidate import Candidate
from hmaw.optimizers.search import Search
from hmaw.signatures import Signature, describe_outputs
from hmaw.text import clip
from hmaw.transcript import Transcript, Turn, fields_as_text

VALUE_LIMIT = 600  # Characters of any one value that the proposing model is shown.
TURNS_SHOWN = 4  # Of the agent's own in one case, and of those after it.
LONGEST_INSTRUCTIONS = 6000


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


class Proposer:
    """Writes instructions with `model`, and screens them before any rollout is spent on them."""

    def __init__(self, search: Search, model: dspy.BaseLM | None) -> None:
        self._search, self._model = search, model
        self._tried: dict[str, set[str]] = defaultdict(set)
        self._attempts = self._outages = 0

    def reflect(self, candidate: Candidate, agent: str, outcomes: Sequence[Outcome]) -> str | None:
        """New instructions for `agent`, from its part in `outcomes`. None if the reply was unusable."""
        cases = "\n\n".join(f"Case {number}\n{_case(agent, outcome)}" for number, outcome in enumerate(outcomes, 1))
        return self._ask(Reflect, candidate, agent, cases=cases)

    def propose(self, candidate: Candidate, agent: str, rows: Sequence[dspy.Example]) -> str | None:
        """New instructions for `agent`, from examples of the task. None if the reply was unusable."""
        return self._ask(Propose, candidate, agent, examples=self._examples(rows))

    def infer(self, candidate: Candidate, agent: str, rows: Sequence[dspy.Example]) -> str | None:
        """Instructions from the inputs and labels of `rows` alone. Rows with no labels say too little for that."""
        is_labelled = labels_for(self._search.team.signature.output_fields, rows[0])
        return self._ask(Infer if is_labelled else Propose, candidate, agent, examples=self._examples(rows))

    def reword(self, candidate: Candidate, agent: str) -> str | None:
        """`agent`'s instructions in other words."""
        return self._ask(Reword, candidate, agent)

    def _examples(self, rows: Sequence[dspy.Example]) -> str:
        team = self._search.team
        return "\n\n".join(
            _shown(inputs_for(team, row) | labels_for(team.signature.output_fields, row)) for row in rows
        )

    def _ask(self, signature: Signature, candidate: Candidate, name: str, **evidence: str) -> str | None:
        search, current = self._search, candidate[name].instructions
        if self._outages >= OUTAGE_AT_START:
            return None
        search.require(1)
        self._attempts += 1
        model = self._model or dspy.settings.lm or search.team.agents[name].own_model or configured_model()
        # A greedy model would propose the same text every time.
        warmer: dict[str, Any] = {"temperature": 0.7} if model.kwargs.get("temperature") == 0 else {}
        writer = Agent(signature, name="proposer", model=model, rollout_id=self._attempts, **warmer)
        known = evidence | {
            "agent": _profile(name, search.team.agents[name]),
            "neighbours": self._neighbours(candidate, name),
            "current_instructions": current or "(none)",
        }
        try:
            with search.gate.applied():
                reply = writer(**{field: known[field] for field in signature.input_fields})
        except (dspy.AdapterParseError, dspy.ContextWindowExceededError):
            search.note(f"{name}: the model gave no proposal")
            return None
        except dspy.LMError as failure:
            self._outages += 1
            # A dead model is an error, unless raising it would throw away a candidate that has been paid for.
            if not is_isolated(failure) or (self._outages >= OUTAGE_AT_START and search.best.candidate == search.seed):
                raise
            warnings.warn(f"A proposal for {name} was lost to {type(failure).__name__}.", stacklevel=2)
            return None
        self._outages = 0
        text: str = reply.new_instructions.removeprefix("New instructions:").strip()
        if flaw := self._flaw(name, text, current, reply.transcript):
            search.note(f"{name}: a proposal was {flaw}")
            return None
        self._tried[name].add(text)
        return text

    def _flaw(self, name: str, text: str, current: str, transcript: Transcript) -> str | None:
        flaws = {
            "empty": not text,
            "cut off": transcript[-1].truncated,
            "too long": len(text) > max(LONGEST_INSTRUCTIONS, 2 * len(current)),
            "already tried": text in (current, self._search.seed[name].instructions, *self._tried[name]),
        }
        return next((flaw for flaw, found in flaws.items() if found), None)

    def _neighbours(self, candidate: Candidate, name: str) -> str:
        """Whom the agent reads and who reads it, as the seed's runs show, with their instructions."""
        agents, lines = self._search.team.agents, {}
        for outcome in self._search.trials[0].outcomes:
            for source, reader in _links(outcome.transcript):
                other = reader if source == name else source if reader == name else None
                if other in agents and other != name:
                    told = candidate[other].instructions if other in candidate else agents[other].instructions
                    relation = f"{other} reads {name}" if source == name else f"{name} reads {other}"
                    lines[relation] = f"{relation}. {other} is told: {clip(told, VALUE_LIMIT)}"
        return "\n".join(lines.values()) or "(none)"


def _links(transcript: Transcript) -> list[tuple[str, str]]:
    """Pairs of an agent and one that read it. Where a team does not say, each turn is taken to read the one before."""
    agents = {turn.id: turn.agent for turn in transcript}
    stated = [(agents[read], turn.agent) for turn in transcript for read in turn.reads if read in agents]
    return stated or [(before.agent, after.agent) for before, after in pairwise(transcript)]


def _profile(name: str, agent: Agent) -> str:
    writes = describe_outputs(agent.signature) or "the answer"
    return "\n".join(filter(None, [f"{name}, who writes: {writes}", agent.role, agent.task]))


def _case(agent: str, outcome: Outcome) -> str:
    """One run from the agent's side: its own turns, what followed them, and how the team fared."""
    transcript, lines = outcome.transcript, []
    own = transcript.by(agent)
    for turn in own[-TURNS_SHOWN:]:
        lines += [
            f"{agent} read:\n{_shown(turn.inputs)}",
            f"{agent} wrote: {_said(turn)}",
        ]
    later = [turn for turn in transcript[transcript.index(own[0]) :] if turn.agent != agent]
    lines += [f"Then {turn.agent} wrote: {_said(turn)}" for turn in later[-TURNS_SHOWN:]]
    if outcome.prediction is not None:
        lines.append(f"The team's answer: {clip(fields_as_text(dict(outcome.prediction.items())), VALUE_LIMIT)}")
    return "\n".join([*lines, f"Score: {outcome.score:g}. {clip(outcome.feedback, 2 * VALUE_LIMIT)}".strip()])


def _said(turn: Turn) -> str:
    calls = [f"[used {clip(str(call), VALUE_LIMIT // 3)}]" for call in turn.tool_calls[:TURNS_SHOWN]]
    return " ".join([*calls, clip(turn.error or turn.text, VALUE_LIMIT)]).strip() or "(not recorded)"


def _shown(fields: dict[str, object]) -> str:
    return "\n".join(f"{name}: {clip(fields_as_text({name: value}), VALUE_LIMIT)}" for name, value in fields.items())
