"""A judge of one answer, by a rubric."""

from typing import Any, Literal

import dspy

from hmaw.errors import InputError
from hmaw.judge.rulings import referee, rule
from hmaw.team import Team

LOWEST, HIGHEST = 1, 5


class Grade(dspy.Signature):
    """Grade the answer to the request, by the rubric alone."""

    request: str = dspy.InputField()
    reference: str | None = dspy.InputField(default=None)
    answer: str = dspy.InputField()
    reason: str = dspy.OutputField(desc="where the answer meets the rubric and where it falls short, in two sentences")
    grade: Literal[1, 2, 3, 4, 5] = dspy.OutputField(desc="1 fails the rubric, and 5 meets it in full")


class Graded(dspy.Signature):
    request: str = dspy.InputField()
    answer: str = dspy.InputField()
    reference: str | None = dspy.InputField(default=None)
    reason: str = dspy.OutputField()
    score: float | None = dspy.OutputField()


class RubricJudge(Team):
    """Grades an `answer` to a `request` from 1 to 5, perhaps beside a `reference`. Its one agent is named "judge".

    It returns the grade as a `score` from 0 to 1, or None if the verdict cannot be read, and its `reason`.

    Args:
        rubric: What a good answer does. No optimiser rewrites it.
        model: Its own model, or that model's name. The default is DSPy's configured model.
        logprobs: Weigh each grade by its probability, where the model reports them.
        **options: For the `Agent`: `instructions`, `temperature` and so on.
    """

    def __init__(
        self, rubric: str, model: str | dspy.BaseLM | None = None, *, logprobs: bool = False, **options: Any
    ) -> None:
        super().__init__(Graded)
        if not (isinstance(rubric, str) and rubric.strip()):
            raise InputError(f"rubric must say in words what a good answer does; got {rubric!r}.")
        self.judge = referee(Grade, logprobs=logprobs, model=model, role=f"The rubric: {rubric}", **options)

    def forward(self, request: str, answer: str, reference: str | None = None) -> dspy.Prediction:
        if not (ruling := rule(self.judge, request=request, reference=reference, answer=answer)):
            return dspy.Prediction(reason="", score=None)
        grade = sum(grade * weight for grade, weight in ruling.weights.items())
        return dspy.Prediction(reason=ruling.reason, score=(grade - LOWEST) / (HIGHEST - LOWEST))
