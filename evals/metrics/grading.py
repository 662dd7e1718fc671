"""What a metric returns, and how that is read."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import dspy

from hmaw._util.text import to_text
from hmaw.answers import without_thoughts
from hmaw.errors import InputError

Metric = Callable[..., Any]


class Grade(NamedTuple):
    """A metric's verdict. `score` is None where a judge's could not be read."""

    score: float | None
    feedback: str = ""
    details: Mapping[str, float] = {}


def verdict(score: float, feedback: str, **details: float | None) -> dspy.Prediction:
    """Build a metric's result. A report gives the mean of each of the `details`, such as a second measure."""
    return dspy.Prediction(score=float(score), feedback=feedback, **details)


def answer_of(prediction: dspy.Prediction) -> str:
    """Return a prediction's last field as text, whatever the team calls it."""
    answer = prediction.values()[-1] if prediction.keys() else None
    return "" if answer is None else _said(to_text(answer))


def _said(reply: str) -> str:
    """Remove a reasoning model's thoughts. A reply without any keeps its spacing, which a patch needs."""
    said = without_thoughts(reply)
    return reply if said == reply.strip() else said


def calls_of(metric: Metric) -> int:
    """Return the `calls_per_row` that a metric declares, or 0. Undeclared calls are not counted."""
    return getattr(metric, "calls_per_row", 0)


def grader(metric: Metric) -> Callable[[dspy.Example, dspy.Prediction], Grade]:
    """Adapt a metric written for `dspy.Evaluate` or for `dspy.GEPA`, whose further arguments are given None."""
    if not callable(metric) or isinstance(metric, type):
        raise InputError(f"metric must be a function of (example, prediction); got {metric!r}.")
    further = list(inspect.signature(metric).parameters.values())[2:]
    padding = [None for extra in further if extra.default is extra.empty and extra.kind <= extra.POSITIONAL_OR_KEYWORD]
    return lambda example, prediction: _read(metric(example, prediction, *padding))


def _read(given: Any) -> Grade:
    fields = dict(given.items()) if isinstance(given, dspy.Example | Mapping) else {"score": given}
    score, feedback = fields.pop("score", None), str(fields.pop("feedback", None) or "")
    if not _is_number(score):
        raise InputError(f"A metric must return a bool, a finite number, or a score with feedback; got {given!r}.")
    if fields.pop("unreadable", False):
        return Grade(None, feedback)
    return Grade(float(score), feedback, {name: float(value) for name, value in fields.items() if _is_number(value)})


def _is_number(value: Any) -> bool:
    try:
        return math.isfinite(value)
    except (TypeError, OverflowError):
        return False
