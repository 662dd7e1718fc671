"""Metrics that give partial credit to an answer with several parts."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import dspy

from hmaw._util.text import normalise, to_json, to_text
from hmaw.answers import final_json
from hmaw.answers.sameness import parts_of
from hmaw.evals.metrics.grading import verdict
from hmaw.evals.metrics.labelled import is_same, required_labels
from hmaw.evals.rows.cells import structured


class Part(NamedTuple):
    """One field's score, and what is wrong with it, if anything."""

    score: float
    fault: str = ""


def set_f1(example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
    """The F1 of the items that the output lists against those of its label, in any order."""
    labels = required_labels(example, prediction)
    return _verdict([_as_sets(name, _items(prediction[name]), _items(label)) for name, label in labels.items()])


def fields(example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
    """The mean score of the fields, however deeply nested, that the output or its label has."""
    return _verdict(list(field_scores(required_labels(example, prediction), prediction).values()))


def field_scores(labels: dict[str, Any], prediction: dspy.Prediction | None) -> dict[str, Part]:
    """Score each field, keyed by its dotted path. A missing or empty field counts as null."""
    found: dict[str, Part] = {}
    for name, label in labels.items():
        wanted = _data(label)
        answer = None if prediction is None else prediction.get(name)
        if isinstance(answer, str) and isinstance(wanted, dict | list):
            answer = next(iter(final_json(answer)), answer)
        found |= _parts(name, _data(answer), wanted)
    return found


def _data(value: Any) -> Any:
    return to_json(parts_of(structured(value)))


def _parts(path: str, answer: Any, label: Any) -> dict[str, Part]:
    answer, label = (None if side in ("", [], {}) else side for side in (answer, label))
    if isinstance(label, dict) or (label is None and isinstance(answer, dict)):
        ours, theirs = answer if isinstance(answer, dict) else {}, label or {}
        inner = (_parts(f"{path}.{key}", ours.get(key), theirs.get(key)) for key in theirs | ours)
        return {name: part for parts in inner for name, part in parts.items()}
    if isinstance(label, list) and any(isinstance(item, dict) for item in label):
        return {path: _as_objects(path, _items(answer), label)}
    if isinstance(label, list):
        return {path: _as_sets(path, _items(answer), label)}
    if is_same(answer, label):
        return {path: Part(1.0)}
    if label is None:
        return {path: Part(0.0, f"{path} should be left out or null.")}
    return {path: Part(0.0, f"{path} is {'missing' if answer is None else 'wrong'}: it should be {to_text(label)}.")}


def _items(value: Any) -> list[Any]:
    """Return a list's items, or a text's comma-separated parts."""
    value = _data(value)
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value if isinstance(value, list) else [] if value is None else [value]


def _as_sets(path: str, answer: Sequence[Any], label: Sequence[Any]) -> Part:
    given, wanted = ({normalise(item): to_text(item) for item in side} for side in (answer, label))
    lacking = ", ".join(text for key, text in wanted.items() if key not in given)
    extra = ", ".join(text for key, text in given.items() if key not in wanted)
    if not (lacking or extra):
        return Part(1.0)
    faults = [f"lacks {lacking}"] * bool(lacking) + [f"should not hold {extra}"] * bool(extra)
    return Part(2 * len(given.keys() & wanted.keys()) / (len(given) + len(wanted)), f"{path} {', and '.join(faults)}.")


def _as_objects(path: str, answer: Sequence[Any], label: Sequence[Any]) -> Part:
    """Score two lists of objects by their best one-to-one matching. An unmatched object scores 0."""
    from scipy.optimize import linear_sum_assignment

    scores = [
        [fmean(part.score for part in _parts(path, ours, theirs).values()) for theirs in label] for ours in answer
    ]
    pairs = zip(*linear_sum_assignment(scores, maximize=True), strict=True) if answer else ()
    score = sum(scores[row][column] for row, column in pairs) / max(len(answer), len(label))
    return Part(score, "" if score == 1 else f"{path} should be {to_text(label)}.")


def _verdict(parts: list[Part]) -> dspy.Prediction:
    score, faults = fmean(part.score for part in parts), " ".join(filter(None, (part.fault for part in parts)))
    return verdict(score, f"{'Partly right' if score else 'Wrong'}: {faults}" if faults else "Right.")
