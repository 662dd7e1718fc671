"""Trace one failed row to the turn at which it began, by replaying it with one change at a time."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dspy

from hmaw._util.text import to_text
from hmaw.evals.blame.choices import choices_for
from hmaw.evals.blame.corrections import correct, written_outputs
from hmaw.evals.blame.experiments import Experiments, Trial, unaffected
from hmaw.evals.blame.precedents import decisions_in, said_in
from hmaw.evals.blame.tool_calls import correct_calls
from hmaw.evals.blame.transcripts import FINDINGS, Reading
from hmaw.evals.rows.customer import customer_of
from hmaw.evals.running.outcome import Outcome
from hmaw.transcript import Turn
from hmaw.turns.replay import Resample

MOST_CHOICES = 7  # The other values of one choice that are tried.

# The kinds of cause, and the words for each that follow the agent's name.
KINDS = {
    "choice": "made the wrong choice",
    "harm": "misled the team, which does better without it",
    "correction": "did its job badly",
    "tools": "used its tools wrongly",
    "chance": "was unlucky, and does better when it is asked again",
    "answer": "answered wrongly, and no earlier turn was found at fault",
    **{finding: words for finding, (_, words) in FINDINGS.items()},
    "unclear": "No one agent could be singled out",
    "untested": "Not replayed, and the transcript does not show the cause",
}


@dataclass(frozen=True)
class Cause:
    """Why one row failed.

    Attributes:
        kind: A key of `KINDS`.
        turns: Those at fault. Several are all needed for a mend, unless `each_is_enough`.
        trial: The replay that mended the row, if one did.
    """

    outcome: Outcome
    kind: str
    turns: Sequence[Turn] = ()
    trial: Trial | None = None
    each_is_enough: bool = False

    @property
    def agents(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(turn.agent for turn in self.turns))

    @property
    def mended(self) -> Outcome | None:
        return self.trial.mended if self.trial else None


def cause_in_transcript(reading: Reading, otherwise: str) -> Cause:
    """The cause that `eval` reports too, or where it has none, one of the kind `otherwise`."""
    turns = [turn for turn, _ in reading.origins]
    kind = reading.origins[0][1] if turns else otherwise
    is_choice = kind == "strayed" and decisions_in(turns[0]).keys() == said_in(turns[0]).keys()
    return Cause(reading.outcome, "choice" if is_choice else kind, turns)


class Inquiry:
    """The search for one row's cause. The turn that answered is at fault only where nothing before it is.

    Args:
        lucky: The sets of agents whose changes were found to mend rows only by the luck of later samples.
    """

    def __init__(
        self, experiments: Experiments, reading: Reading, reflector: dspy.BaseLM, lucky: Collection[tuple[str, ...]]
    ) -> None:
        self._experiments, self._reading, self._reflector, self._lucky = experiments, reading, reflector, lucky
        self._outcome, self._answering = reading.outcome, reading.answering
        self._accused = [turn for turn, _ in reading.origins]
        self._earlier: dict[str, list[Turn]] = {}  # Each agent's turns, other than those that answered.
        for turn in self._outcome.transcript:
            if turn not in self._answering and turn.agent in experiments.agents:
                self._earlier.setdefault(turn.agent, []).append(turn)
            if self._is_proven(turn):
                break  # What follows a wrong turn is no fair test of the later ones.
        self._cleared = {turn.id for turn in self._outcome.transcript if reading.stances[turn.id]}

    def cause(self) -> Cause:
        if self._outcome.prediction is None or len({turn.agent for turn in self._outcome.transcript}) < 2:
            return cause_in_transcript(self._reading, "unclear")
        if len(self._accused) > 1:
            return self._as_accused(self._experiments.try_without(self._outcome, self._accused))
        found = self._bad_luck() or self._among(list(self._earlier)) or self._corrected() or self._miscalled()
        return found or self._by_elimination()

    @property
    def _suspects(self) -> list[Turn]:
        return [turn for turns in self._earlier.values() for turn in turns if turn.id not in self._cleared]

    def _bad_luck(self) -> Cause | None:
        """If the same earlier turns usually lead to a better answer, they are not at fault."""
        turns = [turn for turn in self._answering if turn.agent in self._experiments.samplers]
        if not (turns and self._suspects) or self._accused:
            return None
        trial = self._experiments.try_out(self._outcome, {turn.id: Resample() for turn in turns})
        return Cause(self._outcome, "chance", turns, trial) if trial.mended else None

    def _among(self, agents: Sequence[str]) -> Cause | None:
        """Change one agent at a time, the earliest first, and then leave out several together."""
        advisers = [agent for agent in agents if self._written(self._earlier[agent])]
        together = self._without(advisers) if advisers else None  # It may clear them all at once.
        for agent in agents:
            is_open = any(turn in self._accused or turn.id not in self._cleared for turn in self._earlier[agent])
            if is_open and (cause := self._cause_in(agent)):
                # A change may mend a row only by steering round the agent at fault.
                bypassed = [other for other in agents if cause.mended and not cause.mended.transcript.by(other)]
                later = self._among([other for other in bypassed if other != agent])
                return later if later and not self._is_detour(later, cause) else self._with_equals(cause)
        if not (together and together.mended) or any(map(self._is_proven, self._accused)):
            return None
        for agent in advisers[::-1]:
            others = [each for each in advisers if each != agent]
            if others and (trial := self._without(others)).mended:
                advisers, together = others, trial
        is_real = self._counts(together, advisers)
        return Cause(self._outcome, "harm", self._written_by(advisers), together) if is_real else None

    def _is_detour(self, later: Cause, first: Cause) -> bool:
        """Whether a `later` mend only has its agent pass the work on, to where the `first` would have sent it."""
        if not (first.trial and later.trial and later.mended and first.kind == later.kind == "choice"):
            return False
        turns = later.mended.transcript.by(later.agents[0])
        is_idle = not (self._written(turns) or any(turn.tool_calls for turn in turns))
        return is_idle and list(later.trial.overrides.values()) == list(first.trial.overrides.values())

    def _cause_in(self, agent: str) -> Cause | None:
        mends = (each for each in self._trials_of(agent) if self._counts(each[-1], [agent]))
        return next((Cause(self._outcome, *mend) for mend in mends), None)

    def _trials_of(self, agent: str) -> Iterator[tuple[str, list[Turn], Trial]]:
        turns = self._earlier[agent]
        for turn in (turn for turn in turns if turn.id not in self._cleared):
            for trial in self._other_choices(turn):
                yield "choice", [turn], trial
        if written := self._written(turns):
            yield "harm", written, self._without([agent])
        if agent in self._experiments.samplers and any(turn.id not in self._cleared for turn in turns):
            yield "chance", turns, self._experiments.try_out(self._outcome, {turn.id: Resample() for turn in turns})

    def _other_choices(self, turn: Turn) -> Iterator[Trial]:
        agent = self._experiments.agents[turn.agent]
        expected = self._reading.precedents.expected(turn, self._outcome)
        choices = choices_for(agent, turn, self._outcome)
        pairs = [*expected.items(), *((name, value) for name, values in choices.items() for value in values)]
        others = {to_text(pair): pair for pair in pairs if pair[1] != turn.outputs[pair[0]]}
        # The likeliest value is the one in question where the choice is known to be wrong.
        tried = 0
        for name, value in list(others.values())[: 1 if self._is_proven(turn) else MOST_CHOICES]:
            yield (trial := self._experiments.try_out(self._outcome, {turn.id: _rewritten(turn, {name: value})}))
            tried += bool(trial.runs)
        if 0 < tried == len(others) and not (written_outputs(agent, turn) or self._is_proven(turn)):
            self._cleared.add(turn.id)

    def _without(self, agents: Sequence[str]) -> Trial:
        """Leave out these agents' words. If the answer stays as it was, it did not come from them."""
        turns = self._written_by(agents)
        trial = self._experiments.try_without(self._outcome, turns)
        if not trial.mended and any(_answer_of(run) == _answer_of(self._outcome) for run in trial.runs):
            self._cleared.update(turn.id for turn in turns if not (turn.tool_calls or self._is_proven(turn)))
        return trial

    def _with_equals(self, cause: Cause) -> Cause:
        """Add the agents that work beside the one at fault, where leaving out any of them is enough too."""
        if self._experiments.samplers or cause.mended is None:
            return cause  # One row cannot tell a second mend from luck.
        suspects = dict.fromkeys(turn.agent for turn in self._written(self._suspects) if turn.agent not in cause.agents)
        beside = [agent for agent in suspects if unaffected(self._earlier[agent], cause.mended)]
        equals = self._written_by([agent for agent in beside if self._without([agent]).mended])
        turns = [turn for turn in self._outcome.transcript if turn in cause.turns or turn in equals]
        return replace(cause, turns=turns, each_is_enough=bool(equals))

    def _corrected(self) -> Cause | None:
        """Leaving a turn out cannot show that it should have said more, so ask the reflector."""
        turns = [turn for each in self._earlier.values() for turn in self._written(each)]
        if not (turns := [turn for turn in turns if turn.outputs and not self._reading.stances[turn.id]]):
            return None
        self._experiments.budget.check()
        with self._experiments.budget.gate.applied():
            correction = correct(self._reflector, self._experiments.agents, self._reading, turns)
        if correction is None:
            return None
        if (turn := correction.turn) is None:
            self._cleared.update(turn.id for turn in turns if turn not in self._accused)
            return None
        trial = self._experiments.try_out(self._outcome, {turn.id: _rewritten(turn, correction.outputs)})
        return Cause(self._outcome, "correction", [turn], trial) if self._counts(trial, [turn.agent]) else None

    def _miscalled(self) -> Cause | None:
        """A conversation's outcome comes from its tool calls, so try the reflector's in their place."""
        if not customer_of(self._outcome.example):
            return None
        self._experiments.budget.check()
        with self._experiments.budget.gate.applied():
            correction = correct_calls(self._reflector, self._experiments.agents, self._reading)
        if correction is None:
            return None
        turn, calls = correction
        trial = self._experiments.try_out(self._outcome, {turn.id: calls})
        return Cause(self._outcome, "tools", [turn], trial) if self._counts(trial, [turn.agent]) else None

    def _by_elimination(self) -> Cause:
        answerers = {turn.agent for turn in self._answering}
        is_in_doubt = any(turn in self._accused or turn.agent not in answerers for turn in self._suspects)
        if is_in_doubt or self._reading.is_shared:
            return cause_in_transcript(self._reading, "unclear")
        return Cause(self._outcome, "answer", self._answering)

    def _as_accused(self, trial: Trial) -> Cause:
        return replace(cause_in_transcript(self._reading, "unclear"), trial=trial if trial.mended else None)

    def _counts(self, trial: Trial, agents: Sequence[str]) -> bool:
        """Whether a trial mended the row, other than by luck. Agents whose change was only lucky are cleared."""
        if trial.mended and trial.resampled and tuple(agents) in self._lucky:
            self._cleared.update(turn.id for agent in agents for turn in self._earlier[agent])
            return False
        return trial.mended is not None

    def _is_proven(self, turn: Turn) -> bool:
        """Whether an earlier turn is where the failure began, on more evidence than a mention of the wrong answer."""
        return turn in self._accused and turn not in self._answering and self._reading.proofs[turn.id] is False

    def _written(self, turns: Sequence[Turn]) -> list[Turn]:
        """Those that are more than a choice. A choice is never left out."""
        return [turn for turn in turns if written_outputs(self._experiments.agents[turn.agent], turn)]

    def _written_by(self, agents: Sequence[str]) -> list[Turn]:
        return [turn for agent in agents for turn in self._written(self._earlier[agent])]


def _rewritten(turn: Turn, outputs: Mapping[str, Any]) -> dict[str, Any]:
    """The turn's outputs with some replaced, and without the reasoning that led to the old ones."""
    return turn.outputs | dict.fromkeys(turn.outputs.keys() & {"reasoning"}, "") | dict(outputs)


def _answer_of(outcome: Outcome) -> str:
    return to_text({name: value for name, value in (outcome.prediction or {}).items() if name != "reasoning"})
