"""Score stored outputs later, as a finished run scored its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import dspy

from hmaw.evals.metrics import Metric
from hmaw.evals.running.outcome import Outcome
from hmaw.evals.running.runner import Runner
from hmaw.models.limits.gate import Gate
from hmaw.models.stores.freshness import fresh_replies
from hmaw.signatures import Signature


@dataclass(frozen=True)
class Rescorer:
    """A run's metric, model and remaining limits. A copy or a pickle of its report has None in its place.

    Attributes:
        rerun: Repeats the run without the cached replies of earlier runs. None if it used none.
    """

    metric: Metric
    gate: Gate
    signature: Signature | None
    lm: dspy.BaseLM | None = field(default_factory=lambda: dspy.settings.lm)
    rerun: Callable[[], Any] | None = None

    def rescore(self, outcomes: Sequence[Outcome]) -> list[Outcome]:
        with dspy.context(lm=self.lm), fresh_replies():
            return Runner(self.metric, self.gate, proven=True).rescore(outcomes)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()
