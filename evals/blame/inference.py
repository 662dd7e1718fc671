"""Weigh each failed row's hypotheses by its own replays, and by those of the other rows.

This is a mixture model. A change that cures a row's true cause usually mends the row, and any other change does so only
by luck. A row's prior is the share of each cause in the other rows, above all in those that look like it.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from hmaw._util.text import to_text
from hmaw.evals.blame.causes import agents_in
from hmaw.evals.blame.hypotheses import Hypothesis, Trial
from hmaw.evals.blame.inquiry import Inquiry

Array = NDArray[np.float64]

# The shares of replays that mend a row: after a cure, after one on a hard row, and with none. They are not learned,
# since a fit can bring them so near each other that luck passes for a cure.
CURED, TOSS_UP, LUCKY = 0.85, 0.5, 0.08
LIKELY, EVEN, MAYBE = 0.85, 0.5, 0.3  # The chances that a change cures a cause for which it is not the remedy.
EXACT = 4  # A replay in which luck had no part counts as this many ordinary ones.
STRAY = 1  # Taken off each cause's count of rows, since luck alone makes about one row look like any cause.
PRIOR_ROWS = 3  # In a prior, the starting weights count as this many like rows. So do all failed rows together.
FEWEST_BITS = 0.005  # A replay that would tell less is not run.
SWEEPS = 3  # The updates of every row, after each round of replays.


class Belief:
    """How probable each of one row's hypotheses is. Its tables have a line for each, and a column for each trial.

    Attributes:
        look: The agents that the row passed through, and what its transcript shows. Like rows share these.
        families: Each hypothesis's name among other rows: its kind and its agents.
        details: The same with more detail, such as the two routes that a router mixed up.
        alone: The probabilities, by this row's replays alone.
        pooled: The probabilities, by the other rows' replays too.
    """

    def __init__(self, inquiry: Inquiry) -> None:
        self.inquiry = inquiry
        findings = tuple((turn.id, finding) for turn, finding in inquiry.reading.origins)
        self.look = agents_in(inquiry.outcome.transcript), findings
        self.families = [self._family_of(each) for each in inquiry.hypotheses]
        self.details = [self._detail_of(each) for each in inquiry.hypotheses]
        self._is_kin = np.array([[family == other for other in self.families] for family in self.families])
        self._places = {turn.id: place for place, turn in enumerate(inquiry.outcome.transcript)}
        self._weights = self.pooled = _shares(np.array([each.weight for each in inquiry.hypotheses]))
        self.read_trials()

    def read_trials(self) -> None:
        """Take in the latest replays, by Bayes' rule."""
        hypotheses, trials = self.inquiry.hypotheses, self.inquiry.trials
        repeats = np.array([EXACT if trial.is_exact else 1 for trial in trials])
        mends = repeats * [len(trial.mends) for trial in trials]
        misses = repeats * [trial.tries for trial in trials] - mends
        cures = np.array([[self._chance_of_cure(each, trial) for trial in trials] for each in hypotheses])
        rates = np.array([[TOSS_UP if each.is_toss_up else CURED] for each in hypotheses])
        if_cured = cures * rates**mends * (1 - rates) ** misses
        if_not = (1 - cures) * LUCKY**mends * (1 - LUCKY) ** misses
        self._next_mends = (if_cured * rates + if_not * LUCKY) / (if_cured + if_not)
        logs = np.log(if_cured + if_not).sum(axis=1)
        self.alone = _shares(self._weights * np.exp(logs - logs.max()))
        self.is_tested = any(trial.tries for trial in trials)

    def information(self, probabilities: Array, verdicts: Sequence[Hashable]) -> Array:
        """Compute each trial's information gain, in bits, about which of the hypotheses' `verdicts` is true."""
        joint = np.array([[each == verdict for each in verdicts] for verdict in dict.fromkeys(verdicts)])
        joint = joint * (probabilities + 1e-12)
        chances = joint.sum(axis=1)
        mends = joint @ self._next_mends / chances[:, None]
        bits = _entropy(probabilities @ self._next_mends) - chances @ _entropy(mends)
        return np.where(bits < FEWEST_BITS, 0, bits)

    def pool(self, rows: Mapping[Hashable, float]) -> None:
        """Update `pooled`, with a prior from how many other `rows` have each family and each detail."""

        def count(keys: Sequence[Hashable], own: Array, stray: float = 0) -> Array:
            return np.maximum(0, [rows.get(key, 0) for key in keys] - own * self.is_tested - stray)

        weights, own = self._is_kin @ self._weights, self._is_kin @ self.pooled  # Summed over each family.
        in_like = count([(family, self.look) for family in self.families], own, STRAY)
        in_all = count(self.families, own, STRAY)
        share_in_all = in_all / (PRIOR_ROWS + (in_all / self._is_kin.sum(axis=1)).sum())
        families = in_like + PRIOR_ROWS * (weights + share_in_all)
        members = count(self.details, self.pooled) + PRIOR_ROWS * self._weights / weights
        prior = families * members / (self._is_kin @ members)
        self.pooled = _shares(self.alone * prior / self._weights)

    def _chance_of_cure(self, hypothesis: Hypothesis, trial: Trial) -> float:
        """Say how likely a change is to cure a row that has this cause."""
        if not hypothesis.remedies:
            return 0
        own, changed = ({turn.id for turn in each.turns} for each in (hypothesis, trial))
        remedy = hypothesis.remedies[0]
        if trial in hypothesis.remedies:
            return not (own - changed) & trial.displaced  # An agent that only relays a fault does not share in it.
        if any(_steers_round(trial, each) for each in hypothesis.remedies):
            return 1
        if _steers_round(remedy, trial):
            return 0
        if trial.kind == hypothesis.kind and own & changed:
            covers = any({turn.id for turn in each.turns} < changed for each in hypothesis.remedies)
            return LIKELY if covers else 0
        is_earlier = self._places[trial.turns[0].id] < self._places[hypothesis.turns[0].id]
        if hypothesis.kind == "chance" and (own & trial.displaced if trial.runs else is_earlier):
            # The agent that slipped is asked anew, though another choice may spoil the row in its own way.
            return EVEN if trial.kind == "choice" and not hypothesis.is_toss_up else LIKELY
        is_downstream = changed & remedy.displaced if remedy.mends else not is_earlier
        return MAYBE if is_downstream and trial.kind != "chance" else 0  # It may make up for the fault.

    def _family_of(self, hypothesis: Hypothesis) -> Hashable:
        """Name a hypothesis's family. Faults in the answer share one, whichever agent gave it."""
        is_answer = hypothesis.turns == self.inquiry.reading.answering
        return hypothesis.kind, len(hypothesis.remedies), () if is_answer else agents_in(hypothesis.turns)

    def _detail_of(self, hypothesis: Hypothesis) -> Hashable:
        swaps = [(each.turns[0].outputs[name], each.choice) for each in hypothesis.remedies for name in each.choice]
        return self._family_of(hypothesis), to_text(swaps), hypothesis.is_toss_up


def fit(beliefs: Sequence[Belief]) -> None:
    """Update every belief from all the replays so far."""
    tested = [belief for belief in beliefs if belief.is_tested]
    for _ in range(SWEEPS):
        rows = defaultdict[Hashable, float](float)
        for belief in tested:
            for family, detail, probability in zip(belief.families, belief.details, belief.pooled, strict=True):
                rows[family] += probability
                rows[family, belief.look] += probability
                rows[detail] += probability
        for belief in beliefs:
            belief.pool(rows)


def _steers_round(choice: Trial, other: Trial) -> bool:
    """Whether a choice mended the row by avoiding the agents that `other` changes.

    It did not if `other` only has such an agent pass the work on, to where the choice sends it.
    """
    if not (choice.kind == "choice" and choice.mends and other.kind in ("choice", "harm")):
        return False
    return other.choice != choice.choice and not any(choice.mends[0].transcript.by(turn.agent) for turn in other.turns)


def _shares(weights: Array) -> Array:
    return np.asarray(weights / weights.sum())


def _entropy(chances: Array) -> Array:
    return np.asarray(-chances * np.log2(chances) - (1 - chances) * np.log2(1 - chances))
