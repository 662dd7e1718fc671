"""Metrics that compare each output with its label."""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum
from statistics import fmean
from string import ascii_uppercase, punctuation
from typing import Any

import dspy
from pydantic import BaseModel

from hmaw._util.text import clip, normalise, to_json, to_text
from hmaw.answers import chosen_letter, final_json, final_number, marked_answer, number_in, without_thoughts
from hmaw.answers.sameness import parts_of
from hmaw.answers.values import as_type
from hmaw.errors import InputError
from hmaw.evals.metrics.grading import Metric, verdict
from hmaw.evals.rows.examples import Unordered, accepted_answers, labels_for

NO_ANSWER = "No one answer could be read"

_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff]")  # Chinese and Japanese, where each character counts as a word.


def exact_match(example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
    """1 if every labelled output equals its label, apart from case, spacing, quotes and a final full stop."""
    return _by_labels(example, prediction, is_same)


def contains(example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
    """1 if the label occurs in the output, as whole words."""

    def holds(answer: Any, label: Any) -> bool:
        text, wanted = (" ".join(_spaced(normalise(side)).split()) for side in (answer, label))
        return bool(re.search(rf"(?<!\w)(?<!\d[.,]){re.escape(wanted)}(?!\w|[.,]\d)", text))

    return _by_labels(example, prediction, holds)


def f1(example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
    """The harmonic mean of the precision and the recall of the output's words, apart from articles."""

    def shared(answer: Any, label: Any) -> float:
        return is_same(answer, label) or overlap(*(plain_words(_spaced(normalise(side))) for side in (answer, label)))

    return _by_labels(example, prediction, shared, combine=fmean)


def number(example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
    """1 if the output's final number has the label's value."""

    def is_equal(answer: Any, label: Any) -> bool:
        text = to_text(label)
        wanted = final_number(text) if marked_answer(text) else number_in(text)  # It may be a worked solution.
        if wanted is None:
            raise InputError(
                f"The label {clip(to_text(label), 60)!r} is not a number like 1234.5. Mend it, or the metric."
            )
        return final_number(to_text(answer)) == wanted

    return _by_labels(example, prediction, is_equal, is_readable=lambda reply: final_number(reply) is not None)


def choice(example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
    """1 if the output picks the label's option: by its key, or by its text in the field `options` or `choices`."""
    options = example.get("options", example.get("choices"))
    if isinstance(options, list | tuple):
        options = dict(zip(ascii_uppercase, options, strict=False))
    if not isinstance(options, dict):
        options = dict.fromkeys(ascii_uppercase, "")
    options = {str(key): text for key, text in options.items() if text is not None}

    def is_picked(answer: Any, label: Any) -> bool:
        if wanted := chosen_letter(to_text(label), options):
            return chosen_letter(to_text(answer), options) == wanted
        return is_same(marked_answer(to_text(answer)) or answer, label)

    has_keys = all(chosen_letter(to_text(label), options) for label in labels_for(prediction, example).values())
    return _by_labels(
        example, prediction, is_picked, is_readable=lambda reply: not has_keys or bool(chosen_letter(reply, options))
    )


def json_match(example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
    """1 if the output holds the label's JSON, whatever its layout and the order of its keys."""

    def is_equal(answer: Any, label: Any) -> bool:
        try:
            wanted = json.loads(to_text(label))
        except (ValueError, RecursionError) as error:
            raise InputError(f"The label {clip(to_text(label), 60)!r} is not JSON. Use another metric.") from error
        return any(_typed(given) == _typed(wanted) for given in final_json(to_text(answer)))

    return _by_labels(example, prediction, is_equal, lists_alternatives=False, is_readable=_has_json)


BY_LABELS = (exact_match, contains, f1, number, choice, json_match)


def overlap(given: Sequence[str], wanted: Sequence[str]) -> float:
    """Return the F1 of two lists of words, counting repeats."""
    common = (Counter(given) & Counter(wanted)).total()
    return common and 2 * common / (len(given) + len(wanted))


def plain_words(text: str) -> list[str]:
    """Split text into words as SQuAD and HotpotQA do: in lower case, without punctuation or articles."""
    return re.sub(r"\b(?:a|an|the)\b", " ", text.lower().translate(str.maketrans("", "", punctuation))).split()


def metric_for(rows: Sequence[dspy.Example]) -> Metric:
    """Return the metric of the benchmark that `rows` came from, or else exact match."""
    return getattr(rows[0], "_metric", exact_match)


def required_labels(example: dspy.Example, prediction: dspy.Prediction) -> dict[str, Any]:
    if not (labels := labels_for(prediction, example)):
        raise InputError("Cannot tell which field is the label. Name it with --label or label=, or give a metric.")
    return labels


def _by_labels(
    example: dspy.Example,
    prediction: dspy.Prediction,
    match: Callable[[Any, Any], float],
    combine: Callable[[list[float]], float] = min,
    lists_alternatives: bool = True,
    is_readable: Callable[[str], bool] = lambda reply: True,
) -> dspy.Prediction:
    """Score each labelled output. With `lists_alternatives`, any item of a list label matches a single value."""
    scores, faults = [], []
    for name, label in required_labels(example, prediction).items():
        answer = without_thoughts(prediction[name]) if isinstance(prediction[name], str) else prediction[name]
        is_one_value = not isinstance(parts_of(answer), list | dict)
        accepted = accepted_answers(label) if lists_alternatives and is_one_value else [label]
        score = 1.0 if accepted != [label] and is_same(answer, label) else _best_score(answer, accepted, match)
        scores.append(score)
        if score < 1:
            right = " or ".join(map(to_text, accepted))
            is_read = not isinstance(answer, str) or is_readable(answer)
            fault = "Partly right" if score else "Wrong" if is_read else NO_ANSWER
            faults.append(f"{fault}: the right {name} is {right}.")
    return verdict(combine(scores), " ".join(faults) or "Right.")


def _best_score(answer: Any, accepted: Sequence[Any], match: Callable[[Any, Any], float]) -> float:
    """Score an answer against the closest accepted answer that the metric can read."""
    scores, refusals = [], []
    for label in accepted:
        try:
            is_absent = answer is None or label is None
            scores.append(float(is_same(answer, label) if is_absent else match(*_comparable(answer, label))))
        except InputError as refusal:
            refusals.append(refusal)
    if not scores:
        raise refusals[0]
    return max(scores)


def _comparable(answer: Any, label: Any) -> tuple[Any, Any]:
    """Convert both to JSON data, with the label in the answer's type where possible, and sets sorted."""
    is_set = isinstance(answer, set | frozenset) or isinstance(label, set | frozenset | Unordered)
    if isinstance(answer, BaseModel | Enum | list | set | frozenset | tuple | dict):
        with suppress(ValueError):
            label = as_type(label, list if isinstance(answer, set | frozenset | tuple) else type(answer))
    ours, theirs = parts_of(answer), parts_of(label)
    if isinstance(ours, list) and isinstance(theirs, list) and is_set:
        return _in_one_order(ours), _in_one_order(theirs)
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        pairs = list(map(_comparable, ours, theirs))
        return [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    if isinstance(ours, dict) and isinstance(theirs, dict) and ours.keys() == theirs.keys():
        by_key = {key: _comparable(ours[key], theirs[key]) for key in ours}
        return {key: pair[0] for key, pair in by_key.items()}, {key: pair[1] for key, pair in by_key.items()}
    return to_json(answer), to_json(label)


def _in_one_order(items: list[Any]) -> list[Any]:
    distinct = {normalise(item): to_json(item) for item in items}
    return [distinct[key] for key in sorted(distinct)]


def is_same(answer: Any, label: Any) -> bool:
    if normalise(answer) == normalise(label):
        return True
    # Where one side is typed, the other may be its text: 18.0 matches "18", though "18.0" does not.
    sides = [to_json(answer), to_json(label)]
    if all(isinstance(side, str) and not side.startswith("{") for side in sides):
        return False
    if any(type(side) in (int, float) for side in sides):
        first, second = (number_in(to_text(side)) for side in sides)
        if first is not None and first == second:
            return True
    try:
        first, second = (json.loads(side) if isinstance(side, str) else side for side in sides)
    except (ValueError, RecursionError):
        return False
    return first == second


def _has_json(reply: str) -> bool:
    return bool(list(final_json(reply)))


def _spaced(text: str) -> str:
    return _UNSPACED.sub(r" \g<0> ", text)


def _typed(value: Any) -> Any:
    """Tag JSON data so that true does not equal 1."""
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    return [_typed(item) for item in value] if isinstance(value, list) else (isinstance(value, bool), value)
