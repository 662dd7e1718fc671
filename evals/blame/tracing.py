"""Trace an evaluation's failures, spending each replay where it is likeliest to change a verdict."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

import dspy
import numpy as np

from hmaw._util.progress import counter
from hmaw.evals.blame.causes import Cause, agents_in, cause_in_transcript
from hmaw.evals.blame.experiments import Experiments
from hmaw.evals.blame.hypotheses import Trial
from hmaw.evals.blame.inference import Belief, fit
from hmaw.evals.blame.inquiry import Inquiry
from hmaw.evals.blame.transcripts import Reading

NAMED, SURE, SETTLED = 0.6, 0.9, 0.98  # The probabilities at which a verdict is given, proved, and tested no further.
PROOF_SHARE = 0.1  # The value of proving a verdict by the row's own replays, as a share of that of reaching it.
FIRST_EXAMPLE = 0.3  # What the first example of a cause is worth, in bits. Each further one is worth less.
ROUND_SHARE, SMALLEST_ROUND = 1 / 3, 4  # The share of the open rows that one round replays, and the fewest.


class Verdict:
    """The likeliest cause of one row, as things stand.

    Attributes:
        probability: That its agents are the ones at fault, by the replays of all rows.
        family: Its name among the causes of other rows.
        is_example: Whether it is sure, and the row has the replays to show for it.
    """

    def __init__(self, belief: Belief, usual_alibis: Mapping[str, bool]) -> None:
        self.belief, self._inquiry = belief, belief.inquiry
        hypotheses, self._cause = self._inquiry.hypotheses, self._inquiry.by_elimination(usual_alibis)
        self._agents = [agents_in(each.turns) if each.remedies else self._cause.agents for each in hypotheses]
        masks = [np.array([each == agents for each in self._agents]) for agents in dict.fromkeys(self._agents)]
        is_named = max(masks, key=lambda mask: belief.pooled @ mask)
        self.probability, self._probability_alone = belief.pooled @ is_named, belief.alone @ is_named
        place = np.argmax(belief.pooled * is_named)
        best, self.family = hypotheses[place], belief.families[place]
        self._missing = self._inquiry.missing_trials(best)
        self.is_example = self.probability >= SURE and not self._missing
        if best.remedies:
            mended = None if self._missing else best.remedies[0].mends[0]
            turns = [turn for turn in best.turns if not mended or any(turn.id in r.overrides for r in best.remedies)]
            self._cause = Cause(self._inquiry.outcome, best.kind, turns, None, mended, len(best.remedies) > 1)

    def next_trial(self, examples: Mapping[Hashable, int]) -> tuple[float, Trial] | None:
        """Choose the replay that is worth most for its calls. `examples` counts those of each family."""
        belief, trials = self.belief, self._inquiry.trials
        bits = np.zeros(len(trials))
        if self.probability < SURE:
            bits += belief.information(belief.pooled, self._agents)
        if self._probability_alone < SETTLED:
            bits += PROOF_SHARE * belief.information(belief.alone, self._agents)
        for trial in self._missing:
            bits[trials.index(trial)] += FIRST_EXAMPLE / (1 + examples[self.family]) ** 2 / len(self._missing)
        worths = zip(bits / self._inquiry.calls, trials, strict=True)
        offers = [(worth, trial) for worth, trial in worths if worth and trial.is_open]
        return max(offers, key=lambda offer: offer[0], default=None)

    def cause(self, examples: Mapping[Hashable, int]) -> Cause:
        """Return the cause with its basis. An unsure one is inferred only if some row's replays bear it out."""
        cause = self._cause
        shown = cause_in_transcript(self._inquiry.reading, "untested" if self.next_trial(examples) else "unclear")
        if self.probability < NAMED:
            return shown
        if cause.basis or not cause.agents:
            return cause
        if self.is_example and self._probability_alone >= SURE:
            return replace(cause, basis="replay")
        if cause.agents == shown.agents:
            return replace(cause, basis="transcript") if cause.mended else shown
        has_grounds = self.probability >= SURE or examples[self.family] or not self._missing
        return replace(cause, basis="inferred") if has_grounds else shown


def trace(experiments: Experiments, readings: Sequence[Reading], reflector: dspy.BaseLM) -> list[Cause]:
    """Find the cause of each failed row in `readings`, by rounds of replays, while any is of use and calls last."""
    beliefs = [Belief(Inquiry(experiments, reading, reflector)) for reading in readings]

    def run(step: tuple[Belief, Trial]) -> None:
        belief, trial = step
        belief.inquiry.run(trial)
        belief.read_trials()

    has_budget, reported = True, 0
    with counter("Tracing failed rows", len(beliefs), experiments.shown) as advance:
        while True:
            fit(beliefs)
            usual_alibis = _usual_alibis(beliefs)
            verdicts = [Verdict(belief, usual_alibis) for belief in beliefs]
            examples = Counter(verdict.family for verdict in verdicts if verdict.is_example)
            while reported < sum(verdict.probability >= SURE for verdict in verdicts):
                reported += 1
                advance()
            if not (steps := _next_round(verdicts, examples) if has_budget else []):
                return [verdict.cause(examples) for verdict in verdicts]
            has_budget = len(experiments.each(run, steps)) == len(steps)


def _next_round(verdicts: Sequence[Verdict], examples: Mapping[Hashable, int]) -> list[tuple[Belief, Trial]]:
    offers = [(*offer, verdict.belief) for verdict in verdicts if (offer := verdict.next_trial(examples))]
    offers.sort(key=lambda offer: -offer[0])
    return [(belief, trial) for _, trial, belief in offers[: max(SMALLEST_ROUND, int(ROUND_SHARE * len(offers)))]]


def _usual_alibis(beliefs: Sequence[Belief]) -> dict[str, bool]:
    """Say for each turn whether it was cleared in most of the rows where it was tested."""
    alibis = defaultdict(list)
    for belief in beliefs:
        for turn_id, is_clear in belief.inquiry.alibis.items():
            alibis[turn_id].append(is_clear)
    return {turn_id: fmean(own) > 0.5 for turn_id, own in alibis.items()}
