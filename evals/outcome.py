"""What became of one row."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import dspy

from hmaw.transcript import Transcript
from hmaw.usage import Usage


@dataclass(frozen=True)
class Outcome:
    """One program's run on one row.

    Attributes:
        prediction: None if the run gave no answer, and then `error` says why.
        score: 0 for an answer that could not be read. None for a row lost to an outage, or to a verdict that could
            not be read.
        usage: The program's own, without its judge's.
        details: The metric's further measures.
        worth: What the program's own would have been with an empty cache and a faultless server.
        cause: For an answer that could not be read, the likely cause and its remedy.
        scores: Each run's, where the row was repeated. `score` is then their mean, and the rest is the worst run's.
        merit: What a search compares in place of `score`, where it has an objective.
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

    @property
    def is_lost(self) -> bool:
        return self.score is None and self.error is not None
