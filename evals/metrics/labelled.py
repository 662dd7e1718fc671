"""Metrics that compare each output with its label."""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean
from string import ascii_uppercase
from typing import Any

import dspy

from hmaw._util.text import clip, normalise, to_json, to_text
from hmaw.errors import InputError
from hmaw.evals.examples import labels_for
from hmaw.evals.metrics.extraction import chosen_letter, final_json, final_number, marked_answer, number_in, plain_words
from hmaw.evals.metrics.grading import Metric, verdict

_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff]")  # Chinese and Japanese, where each character counts as a word.


def exact_match(example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
    """1 if every labelled output equals its label, apart from case, spacing, quotes and a final full stop."""
    return _by_labels(example, prediction, _is_same)


def contains(example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
    """1 if the label occurs in the output, as whole words."""

    def holds(answer: Any, label: Any) -> bool:
        text, wanted = (" ".join(_spaced(normalise(side)).split()) for side in (answer, label))
        return bool(re.search(rf"(?<!\w)(?<!\d[.,]){re.escape(wanted)}(?!\w|[.,]\d)", text))

    return _by_labels(example, prediction, holds)


def f1(example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
    """The harmonic mean of the precision and the recall of the output's words, apart from articles."""

    def shared(answer: Any, label: Any) -> float:
        return _is_same(answer, label) or overlap(*(plain_words(_spaced(normalise(side))) for side in (answer, label)))

    return _by_labels(example, prediction, shared, combine=fmean)


def number(example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
    """1 if the output's final number has the label's value."""

    def is_equal(answer: Any, label: Any) -> bool:
        if (wanted := number_in(to_text(label))) is None:
            raise InputError(
                f"The label {clip(to_text(label), 60)!r} is not a number like 1234.5. Mend it, or the metric."
            )
        return final_number(to_text(answer)) == wanted

    return _by_labels(example, prediction, is_equal)


def choice(example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
    """1 if the output picks the label's option: by its letter, or by its text in the field `options` or `choices`."""
    options = example.get("options", example.get("choices"))
    if isinstance(options, list | tuple):
        options = dict(zip(ascii_uppercase, options, strict=False))
    if not isinstance(options, dict):
        options = dict.fromkeys(ascii_uppercase, "")

    def is_picked(answer: Any, label: Any) -> bool:
        if wanted := chosen_letter(to_text(label), options):
            return chosen_letter(to_text(answer), options) == wanted
        return _is_same(marked_answer(to_text(answer)) or answer, label)

    return _by_labels(example, prediction, is_picked)


def json_match(example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
    """1 if the output holds the label's JSON, whatever its layout and the order of its keys."""

    def is_equal(answer: Any, label: Any) -> bool:
        try:
            wanted = json.loads(to_text(label))
        except (ValueError, RecursionError) as error:
            raise InputError(f"The label {clip(to_text(label), 60)!r} is not JSON. Use another metric.") from error
        return any(_typed(given) == _typed(wanted) for given in final_json(to_text(answer)))

    return _by_labels(example, prediction, is_equal)


def overlap(given: Sequence[str], wanted: Sequence[str]) -> float:
    """The F1 of two lists of words, repeats included."""
    common = (Counter(given) & Counter(wanted)).total()
    return common and 2 * common / (len(given) + len(wanted))


def metric_for(rows: Sequence[dspy.Example]) -> Metric:
    """The metric of the benchmark that `rows` came from, and otherwise exact match."""
    return getattr(rows[0], "_metric", exact_match)


def _by_labels(
    example: dspy.Example,
    prediction: dspy.Prediction,
    match: Callable[[Any, Any], float],
    combine: Callable[[list[float]], float] = min,
) -> dspy.Prediction:
    labels = labels_for(prediction, example)
    if not labels:
        raise InputError("Cannot tell which field is the label. Name it with --label or label=, or give a metric.")
    scores = {name: float(match(prediction[name], label)) for name, label in labels.items()}
    faults = [
        f"{'Partly right' if score else 'Wrong'}: the right {name} is {to_text(labels[name])}."
        for name, score in scores.items()
        if score < 1
    ]
    return verdict(combine(list(scores.values())), " ".join(faults) or "Right.")


def _is_same(answer: Any, label: Any) -> bool:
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


def _spaced(text: str) -> str:
    return _UNSPACED.sub(r" \g<0> ", text)


def _typed(value: Any) -> Any:
    """JSON data in which true is not 1."""
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    return [_typed(item) for item in value] if isinstance(value, list) else (isinstance(value, bool), value)
