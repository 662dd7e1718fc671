"""The result of running one row."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import dspy

from hmaw.transcript import Transcript, Turn
from hmaw.usage import Usage

_OUTAGE = re.compile(r"LM\w*Error:")  # How a turn's error begins where its request failed.


@dataclass(frozen=True)
class Outcome:
    """One program's run on one row.

    Attributes:
        prediction: None if the run gave no answer, and then `error` says why.
        score: 0 for an answer that could not be read. None for a row lost to an outage, or to a verdict that could
            not be read.
        usage: What the program spent, not counting a judge.
        details: The metric's further measures.
        worth: What `usage` would have been with an empty cache and no retries.
        cause: For an answer that could not be read, the likely cause and its remedy.
        scores: Each run's score, if the row was repeated. `score` is then their mean, and the rest is the worst run's.
        predictions: Each of those runs' predictions.
        merit: What a search compares in place of `score`, where it has an objective.
        is_learned: Whether a team of this run had learned from the row, or from a near-duplicate.
    """

    example: dspy.Example
    prediction: dspy.Prediction | None
    score: float | None
    feedback: str = ""
    error: str | None = None
    transcript: Transcript = field(default_factory=Transcript)
    usage: Usage = field(default_factory=Usage)
    details: Mapping[str, float] = field(default_factory=dict)
    worth: Usage = field(default_factory=Usage)
    cause: str | None = None
    scores: tuple[float, ...] = ()
    merit: float | None = None
    is_learned: bool = False
    predictions: tuple[dspy.Prediction | None, ...] = ()

    @property
    def is_lost(self) -> bool:
        return self.score is None and self.error is not None

    @property
    def lost_turns(self) -> list[Turn]:
        return [turn for turn in self.transcript if turn.error and _OUTAGE.match(turn.error)]

    @property
    def is_partial(self) -> bool:
        """Whether the team answered without a member, whose request had failed."""
        return self.score is not None and bool(self.lost_turns)

    @property
    def is_missing(self) -> bool:
        """Whether the score of the whole team on this row is unknown."""
        return self.score is None or self.is_partial
