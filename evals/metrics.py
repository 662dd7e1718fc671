"""Metrics, and how their verdicts are read."""

import inspect
import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import dspy

from hmaw.errors import InputError
from hmaw.evals.examples import labels_for
from hmaw.text import normalise, to_json, to_text

Metric = Callable[..., Any]


class Grade(NamedTuple):
    score: float
    feedback: str = ""


def verdict(score: float, feedback: str) -> dspy.Prediction:
    """What a metric returns."""
    return dspy.Prediction(score=float(score), feedback=feedback)


def answer_of(prediction: dspy.Prediction) -> str:
    """A prediction's last field as text, whatever the team calls it."""
    answer = prediction.values()[-1] if prediction.keys() else None
    return "" if answer is None else to_text(answer)


def metric_for(rows: Sequence[dspy.Example]) -> Metric:
    """The metric of the benchmark that `rows` came from, and otherwise exact match."""
    return getattr(rows[0], "_metric", exact_match)


def exact_match(example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
    """1 if every labelled output equals its label, apart from case, spacing, quotes and a final full stop."""
    labels = labels_for(prediction, example)
    if not labels:
        raise InputError("Cannot tell which field is the label. Name it with --label or label=, or give a metric.")
    wrong = [name for name, label in labels.items() if not _matches(prediction[name], label)]
    feedback = " ".join(f"Wrong: the right {name} is {to_text(labels[name])}." for name in wrong)
    return verdict(not wrong, feedback or "Right.")


def _matches(answer: Any, label: Any) -> bool:
    if normalise(answer) == normalise(label):
        return True
    # Where one side is typed, the other may be its text: 18.0 matches "18", though "18.0" does not.
    sides = [to_json(answer), to_json(label)]
    if all(isinstance(side, str) for side in sides):
        return False
    try:
        first, second = (json.loads(side) if isinstance(side, str) else side for side in sides)
    except (ValueError, RecursionError):
        return False
    return first == second


def grader(metric: Metric) -> Callable[[dspy.Example, dspy.Prediction], Grade]:
    """Adapt a metric written for `dspy.Evaluate` or for `dspy.GEPA`, whose further arguments are given None."""
    if not callable(metric):
        raise InputError(f"metric must be a function of (example, prediction); got {metric!r}.")
    further = list(inspect.signature(metric).parameters.values())[2:]
    padding = [None for extra in further if extra.default is extra.empty and extra.kind <= extra.POSITIONAL_OR_KEYWORD]
    return lambda example, prediction: _read(metric(example, prediction, *padding))


def _read(given: Any) -> Grade:
    detailed = isinstance(given, dspy.Example | Mapping)
    score, feedback = (given.get("score"), given.get("feedback")) if detailed else (given, None)
    if not (hasattr(score, "__float__") and math.isfinite(score)):
        raise InputError(f"A metric must return a bool, a finite number, or a score with feedback; got {given!r}.")
    return Grade(float(score), str(feedback or ""))
