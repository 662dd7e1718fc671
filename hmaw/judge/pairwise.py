"""A judge of two answers, shown in both orders."""

from typing import Any, Literal

import dspy

from hmaw.judge.rulings import Ruling, referee, rule
from hmaw.team import Team

TIE = 0.5
NOISE = 1e-6  # Probabilities that differ by less are equal.


class Compare(dspy.Signature):
    """Decide which answer better does what the request asks, for the person asking. Being correct and following the \
request matter. Length and order do not."""

    request: str = dspy.InputField()
    first_answer: str = dspy.InputField()
    second_answer: str = dspy.InputField()
    reason: str = dspy.OutputField(desc="what the person needs, and how the answers differ, in two sentences")
    better: Literal["first", "second", "tie"] = dspy.OutputField()


class Preferred(dspy.Signature):
    request: str = dspy.InputField()
    answer: str = dspy.InputField()
    baseline: str = dspy.InputField()
    agreed: bool | None = dspy.OutputField()
    reason: str = dspy.OutputField()
    score: float | None = dspy.OutputField()


class Judge(Team):
    """Compares an `answer` to a `request` with a `baseline`, once in each order. Its one agent is named "judge".

    It returns `score`: 1 for a win, 0.5 for a tie and 0 for a loss, averaged over the orders, or None if either
    verdict cannot be read. `agreed` says whether both orders had the same outcome, and `reason` is the judge's own.

    Args:
        model: Its own model, or that model's name. The default is DSPy's configured model.
        logprobs: Decide by the probabilities of "first" and "second" over both orders, where the model reports
            them. This finds a preference in a small model that nearly always writes the same word.
        **options: For the `Agent`: `instructions`, `temperature` and so on.
    """

    def __init__(self, model: str | dspy.BaseLM | None = None, *, logprobs: bool = False, **options: Any) -> None:
        super().__init__(Preferred)
        signature = Compare.with_updated_fields("better", Literal["first", "second"]) if logprobs else Compare
        self.judge = referee(signature, logprobs=logprobs, model=model, **options)

    def forward(self, request: str, answer: str, baseline: str) -> dspy.Prediction:
        if answer.strip() == baseline.strip():
            return dspy.Prediction(agreed=None, reason="The two answers are the same.", score=TIE)
        ahead = rule(self.judge, request=request, first_answer=answer, second_answer=baseline)
        behind = ahead and rule(self.judge, request=request, first_answer=baseline, second_answer=answer)
        if not (ahead and behind):  # One order alone would bring back the bias that two cancel.
            return dspy.Prediction(agreed=None, reason="", score=None)

        lead = _lean(ahead) - _lean(behind)
        is_weighed = len(ahead.weights) > 1 or len(behind.weights) > 1
        score = TIE + (TIE * ((lead > NOISE) - (lead < -NOISE)) if is_weighed else lead / 4)
        agreed = {ahead.choice, behind.choice} in ({"first", "second"}, {"tie"})
        reasons = {"first": ahead.reason, "second": behind.reason}
        reason = "\n".join(f"With this answer {place}: {why}" for place, why in reasons.items() if why)
        return dspy.Prediction(agreed=agreed, reason=reason, score=score)

    @property
    def calls_per_query(self) -> int:
        return 2 * self.judge.calls_per_query


def _lean(ruling: Ruling) -> float:
    """Measure a ruling from 1, wholly for the answer shown first, to -1, wholly for the second."""
    return ruling.weights.get("first", 0.0) - ruling.weights.get("second", 0.0)
