"""What a report keeps of its run, for a gate that is applied to it later."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dspy

from hmaw.evals.running.outcome import Outcome
from hmaw.signatures import Signature


@dataclass(frozen=True)
class Source:
    """It holds the team and the metric, so a copy or a pickle of the report has None in its place.

    Attributes:
        score: Scores predictions for rows, with the run's metric and within what is left of its limits.
        is_judged: Whether that takes requests.
        afresh: Where the run used replies from before it began, this runs it again without them.
    """

    score: Callable[[Sequence[dspy.Example], Sequence[dspy.Prediction]], list[Outcome]]
    signature: Signature | None
    is_judged: bool
    afresh: Callable[[], Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()
