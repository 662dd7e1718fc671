"""The possible causes of one failed row, each with the change that would mend it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from hmaw._util.text import to_text
from hmaw.evals.blame.causes import agents_in
from hmaw.evals.blame.choices import choices_for
from hmaw.evals.blame.corrections import written_outputs
from hmaw.evals.blame.experiments import Experiments
from hmaw.evals.blame.transcripts import Reading
from hmaw.evals.rows.customer import customer_of
from hmaw.evals.running.outcome import Outcome
from hmaw.transcript import Turn
from hmaw.turns.replay import Override

MOST_CHOICES = 7  # The other values of one choice that are tried.
MOST_TRIES = 12  # Of one change.
MOST_PAIRED = 8  # With more advisers than this, they are not left out in pairs.
USUAL, LESS_USUAL, RARE = 1.0, 0.4, 0.1  # The weights of causes, before any replay.
ACCUSED = 4  # How much likelier a cause is, if the transcript points to it.


@dataclass(eq=False)
class Trial:
    """One change to a failed run, and the replays that have tried it.

    Attributes:
        kind: The kind of cause that it would mend.
        choice: For a choice, the output's name and its new value.
        mends: The `runs` that scored better than the failed one.
        displaced: The ids of the failed run's turns that some replay did not take in the same way.
        is_exact: Whether luck had no part: no agent that samples took a new turn, or the answer's turn was unchanged.
    """

    kind: str
    turns: Sequence[Turn]
    choice: Mapping[str, Any] = field(default_factory=dict)
    overrides: Mapping[str, Override] = field(default_factory=dict)
    tries: int = 0
    runs: list[Outcome] = field(default_factory=list)
    mends: list[Outcome] = field(default_factory=list)
    displaced: set[str] = field(default_factory=set)
    is_exact: bool = False

    @property
    def has_mended(self) -> bool:
        """Whether it mended the row in at least half of its tries."""
        return 0 < self.tries <= 2 * len(self.mends)

    @property
    def is_open(self) -> bool:
        return not self.is_exact and self.tries < MOST_TRIES


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """A possible cause, which says that each of its `remedies` would mend the row. With none, no change would.

    Attributes:
        weight: How likely it is before any replay, beside the row's other hypotheses.
        is_toss_up: Whether the remedy works only half of the time, as a new sample does on a hard row.
    """

    kind: str
    turns: Sequence[Turn]
    remedies: Sequence[Trial]
    weight: float
    is_toss_up: bool = False


class Hypotheses(list[Hypothesis]):
    """All that may have caused the failure in `reading`. The first is that no change would mend it.

    Attributes:
        accused: The turns at which the transcript says that it began.
        proven: Those of them that precede the answer, and did more than mention the wrong one.
        suspects: The turns before the answer that the transcript does not clear.
        advice: The suspects that are more than a choice, and so can be left out or corrected.
        exhausted: The ids of the turns whose every other choice has a hypothesis.
    """

    def __init__(self, experiments: Experiments, reading: Reading) -> None:
        super().__init__([Hypothesis("answer", reading.answering, (), USUAL)])
        self._experiments, self._reading = experiments, reading
        self.accused = [turn for turn, _ in reading.origins]
        earlier = [turn for turn in self.accused if turn not in reading.answering]
        self.proven = [turn for turn in earlier if reading.proofs[turn.id] is False]
        can_replay = reading.outcome.prediction is not None and len(agents_in(reading.outcome.transcript)) > 1
        self.suspects = list(self._find_suspects()) if can_replay and len(self.accused) < 2 else []
        self.advice = [turn for turn in self.suspects if written_outputs(experiments.agents[turn.agent], turn)]
        self.exhausted = set[str]()
        if can_replay and len(self.accused) > 1:  # They are peers, such as voters, and are left out together.
            self._add(Trial("harm", self.accused), USUAL)
        elif can_replay:
            self._add_choices()
            self._add_advice()
            self._add_slips()

    def _find_suspects(self) -> Iterator[Turn]:
        reading = self._reading
        for turn in reading.outcome.transcript:
            if turn.agent in self._experiments.agents and not (turn in reading.answering or reading.stances[turn.id]):
                yield turn
            if turn in self.proven:
                return  # What follows a wrong turn is no fair test of the later ones.

    def _add(self, remedy: Trial, weight: float) -> None:
        is_accused = any(turn in self.accused for turn in remedy.turns)
        self.append(Hypothesis(remedy.kind, remedy.turns, [remedy], weight * ACCUSED if is_accused else weight))

    def _add_choices(self) -> None:
        """Add that a turn should have chosen another value. The likelier values weigh more."""
        outcome = self._reading.outcome
        for turn in self.suspects:
            choices = choices_for(self._experiments.agents[turn.agent], turn, outcome)
            pairs = [*self._reading.precedents.expected(turn, outcome).items()]
            pairs += [(name, value) for name, values in choices.items() for value in values]
            others = {to_text(pair): dict([pair]) for pair in pairs if pair[1] != turn.outputs[pair[0]]}
            tried = list(others.values())[: 1 if turn in self.proven else MOST_CHOICES]
            shares = [1 / rank for rank in range(2, len(tried) + 2)]
            weight = LESS_USUAL if turn in self.advice else USUAL
            for choice, share in zip(tried, shares, strict=True):
                self._add(Trial("choice", [turn], choice), weight * share / sum(shares))
            if 0 < len(tried) == len(others):
                self.exhausted.add(turn.id)

    def _add_advice(self) -> None:
        """Add that an adviser's words were harmful or lacking, and that several advisers did the harm."""
        singles = [Trial("harm", turns) for turns in _by_agent(self.advice)]
        for trial in singles:
            self._add(trial, USUAL)
            self._add(Trial("correction", trial.turns), LESS_USUAL)
        groups = list[Sequence[Trial]](combinations(singles, 2) if len(singles) <= MOST_PAIRED else ())
        groups += [singles] if len(singles) > 2 else []
        for group in groups:
            turns = [turn for turn in self.advice if any(turn in trial.turns for trial in group)]
            self._add(Trial("harm", turns), RARE / len(groups))
            self.append(Hypothesis("harm", turns, group, RARE / len(groups)))  # Leaving out any one is enough.

    def _add_slips(self) -> None:
        """Add that an agent was unlucky, and in a conversation, that a reply's tool calls were wrong."""
        reading, samplers = self._reading, self._experiments.samplers
        for turns in _by_agent([turn for turn in self.suspects if turn.agent in samplers]):
            self._add(Trial("chance", turns), LESS_USUAL)
        if self.proven:
            return
        for turns in _by_agent(reading.answering) if reading.is_shared else [reading.answering]:
            if customer_of(reading.outcome.example):
                self._add(Trial("tools", turns), USUAL)
            if self.suspects and samplers.intersection(agents_in(turns)):
                again = Trial("chance", turns)
                self.append(Hypothesis("chance", turns, [again], USUAL))
                self.append(Hypothesis("chance", turns, [again], USUAL, is_toss_up=True))


def _by_agent(turns: Sequence[Turn]) -> list[list[Turn]]:
    return [[turn for turn in turns if turn.agent == agent] for agent in agents_in(turns)]
