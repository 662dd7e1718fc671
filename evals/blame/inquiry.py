"""Replay one failed row with one change at a time, and say what its own replays prove."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import dspy

from hmaw._util.text import to_text
from hmaw.evals.blame.causes import Cause, agents_in, cause_in_transcript
from hmaw.evals.blame.corrections import Correction, correct_calls, correct_text
from hmaw.evals.blame.experiments import Experiments
from hmaw.evals.blame.hypotheses import MOST_TRIES, Hypotheses, Hypothesis, Trial
from hmaw.evals.blame.transcripts import Reading
from hmaw.evals.running.outcome import Outcome
from hmaw.transcript import Turn
from hmaw.turns.replay import Override, Resample, Silence

LEAST_GAIN = 0.2  # Of what a row's score lacks. A change that gains less has not mended it.


class Inquiry:
    """One failed row, its possible causes, and the trials that test them.

    Attributes:
        alibis: For each turn of advice that has been tested, by its id, whether the test cleared it.
    """

    def __init__(self, experiments: Experiments, reading: Reading, reflector: dspy.BaseLM) -> None:
        self._experiments, self._reflector = experiments, reflector
        self.reading, self.outcome = reading, reading.outcome
        self.hypotheses = Hypotheses(experiments, reading)
        self.trials = list(dict.fromkeys(trial for each in self.hypotheses for trial in each.remedies))
        self.alibis: dict[str, bool] = {}
        self._corrections: dict[str, Correction | None] = {}  # The reflector's replies, by the kind of trial.

    def run(self, trial: Trial) -> None:
        """Replay the row once more with this change."""
        run = self._sample_again(trial) if trial.runs else self._sample_first(trial)
        trial.tries += 1
        if run is not None:
            trial.runs.append(run)
            trial.displaced.update(turn.id for turn in _new_in(self.outcome, run))
            if self._is_mend(run):
                trial.mends.append(run)
        reaches_answer = any(turn.id in trial.displaced or turn in trial.turns for turn in self.reading.answering)
        trial.is_exact = not (trial.runs and reaches_answer and self._sampled_in(trial))
        self.alibis = self._find_alibis()

    def missing_trials(self, hypothesis: Hypothesis) -> list[Trial]:
        """List the trials that must still be run, or must still mend the row, to prove `hypothesis` on it."""
        if hypothesis.remedies:
            return [trial for trial in hypothesis.remedies if not trial.has_mended]
        singles = [trial for trial in self.trials if trial.kind != "chance" and len(agents_in(trial.turns)) == 1]
        # An agent that samples may give another answer by chance, so an adviser gets two tries at an alibi.
        doubted = [trial for trial in singles if trial.kind == "harm" and not self.alibis.get(trial.turns[0].id)]
        return [trial for trial in singles if trial.is_open and trial.tries < 1 + (trial in doubted)]

    def by_elimination(self, usual_alibis: Mapping[str, bool]) -> Cause:
        """Name the cause if no change mends the row. The answer is at fault only if each earlier turn is cleared.

        While this row has trials left, its turns may borrow the `usual_alibis` of other rows.
        """
        hypotheses, answering = self.hypotheses, self.reading.answering
        borrowed = usual_alibis if self.missing_trials(hypotheses[0]) else None
        doubts = [turn for turn in hypotheses.suspects if not self._is_cleared(turn, borrowed)]
        is_in_doubt = any(turn in hypotheses.accused or turn.agent not in agents_in(answering) for turn in doubts)
        if is_in_doubt or self.reading.is_shared or (hypotheses.accused and not hypotheses.suspects):
            return cause_in_transcript(self.reading, "unclear")
        return Cause(self.outcome, "answer", answering, None if hypotheses.suspects else "transcript")

    def _is_cleared(self, turn: Turn, borrowed: Mapping[str, bool] | None) -> bool:
        if turn in self.hypotheses.proven:
            return False
        if turn in self.hypotheses.advice:
            has_usual_alibi = borrowed is not None and borrowed.get(turn.id, True)
            return self.alibis.get(turn.id, False) or (has_usual_alibi and turn not in self.hypotheses.accused)
        unrunnable = [trial for trial in self.trials if trial.choice and trial.tries and not trial.runs]
        return turn.id in self.hypotheses.exhausted and not any(turn in trial.turns for trial in unrunnable)

    def _find_alibis(self) -> dict[str, bool]:
        """Clear a turn if the team's answers are the same without it, or if the reflector finds no fault."""
        samples = [trial for trial in self.trials if trial.kind == "chance" and trial.turns == self.reading.answering]
        answers = {_answer_of(run) for run in [self.outcome, *(run for trial in samples for run in trial.runs)]}
        alibis = defaultdict[str, bool](bool)
        for trial in self.trials:
            is_same = not answers.isdisjoint(map(_answer_of, trial.runs))
            if trial.kind == "harm" and trial.runs and (is_same or not trial.has_mended):
                for turn in trial.turns:
                    alibis[turn.id] |= is_same and not turn.tool_calls
        if (reply := self._corrections.get("correction")) and reply.turn is None:
            alibis.update({turn.id: True for turn in self.hypotheses.advice if turn not in self.hypotheses.accused})
        return dict(alibis)

    @cached_property
    def calls(self) -> list[int]:
        """Estimate each trial's calls: the later turns, other than peers, and any call that makes the change."""
        transcript = self.outcome.transcript
        inputs = {turn.id: to_text(turn.inputs) for turn in transcript}

        def calls_for(trial: Trial) -> int:
            later = [turn for turn in transcript[transcript.index(trial.turns[0]) :] if turn not in trial.turns]
            calls = sum(inputs[turn.id] != inputs[trial.turns[0].id] for turn in later)
            return max(1, calls + (trial.kind not in ("choice", "harm")))

        return [calls_for(trial) for trial in self.trials]

    def _is_mend(self, run: Outcome) -> bool:
        score = self.outcome.score or 0
        return (run.score or 0) - score >= LEAST_GAIN * (self._experiments.top - score)

    def _sample_first(self, trial: Trial) -> Outcome | None:
        for overrides in self._ways_to_make(trial):
            if run := self._experiments.replay(self.outcome, overrides):
                trial.overrides = overrides
                return run
        return None

    def _sample_again(self, trial: Trial) -> Outcome | None:
        number = MOST_TRIES * self.trials.index(trial) + trial.tries + 1  # No other trial gets the same sample.
        resampled = dict.fromkeys(self._sampled_in(trial), Resample(number))
        return self._experiments.replay(self.outcome, {**trial.overrides, **resampled})

    def _sampled_in(self, trial: Trial) -> list[str]:
        """List the ids of the turns whose luck may have decided a trial's first replay."""
        new = [turn for turn in _new_in(trial.runs[0], self.outcome) if turn.id not in trial.overrides]
        new += trial.turns if trial.kind == "chance" else []
        return [turn.id for turn in new if turn.agent in self._experiments.samplers]

    def _ways_to_make(self, trial: Trial) -> Iterable[Mapping[str, Override]]:
        """List the ways to make a change, as overrides. The first that the team can run with is used."""
        ids = [turn.id for turn in trial.turns]
        if trial.kind == "harm":
            return [dict.fromkeys(ids, Silence.ABSTAIN), dict.fromkeys(ids, Silence.BLANK)]
        if trial.kind == "chance":
            return [dict.fromkeys(ids, Resample())]
        if trial.kind == "choice":
            return [{ids[0]: _rewritten(trial.turns[0], trial.choice)}]
        turn, new = self._ask_reflector(trial.kind) or (None, {})
        if turn is None or turn not in trial.turns:
            return []
        return [{turn.id: _rewritten(turn, new) if isinstance(new, Mapping) else new}]

    def _ask_reflector(self, kind: str) -> Correction | None:
        if kind not in self._corrections:
            self._experiments.budget.check()
            correct = correct_calls if kind == "tools" else correct_text
            turns = self.reading.answering if kind == "tools" else self.hypotheses.advice
            with self._experiments.budget.gate.applied():
                self._corrections[kind] = correct(self._reflector, self._experiments.agents, self.reading, turns)
        return self._corrections[kind]


def _rewritten(turn: Turn, outputs: Mapping[str, Any]) -> dict[str, Any]:
    """Replace some of a turn's outputs, and drop the reasoning that led to the old ones."""
    return turn.outputs | dict.fromkeys(turn.outputs.keys() & {"reasoning"}, "") | dict(outputs)


def _new_in(run: Outcome, other: Outcome) -> list[Turn]:
    """List the turns of `run` that `other` did not take with the same inputs."""
    asked = {(turn.id, to_text(turn.inputs)) for turn in other.transcript}
    return [turn for turn in run.transcript if (turn.id, to_text(turn.inputs)) not in asked]


def _answer_of(outcome: Outcome) -> str:
    return to_text({name: value for name, value in (outcome.prediction or {}).items() if name != "reasoning"})
