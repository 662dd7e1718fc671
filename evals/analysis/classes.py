"""Precision, recall and F1, for a task whose labels are classes."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from hmaw._util.text import normalise, to_text
from hmaw.evals.rows.examples import labels_for
from hmaw.evals.rows.sampling import classes_of
from hmaw.evals.running.outcome import Outcome
from hmaw.stats import Interval, mean_interval

FIGURES = ("precision", "recall", "f1")


class Choice(NamedTuple):
    """A row's label and the team's answer, both normalised. An unreadable reply has no answer."""

    label: str
    answer: str | None


@dataclass(frozen=True)
class ClassScore:
    """One class's figures, with 95% intervals. The precision of a class that was never the answer is 0."""

    rows: int
    precision: float
    precision_ci: Interval
    recall: float
    recall_ci: Interval
    f1: float
    f1_ci: Interval


def class_names(labels: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """Map each normalised class to its spelling in the data. Empty unless every row has one label, which is a class."""
    if not labels or any(len(each) != 1 for each in labels):
        return {}
    return {normalise(name): name for name in classes_of([label for each in labels for label in each.values()])}


def choice_of(row: Outcome, output: str) -> Choice:
    """Return a row's label and answer. Any answer that the metric accepts counts as the label."""
    label = normalise(labels_for([output], row.example).get(output))
    if row.score is not None and row.score >= 1:
        return Choice(label, label)
    answer = None if row.prediction is None else normalise(to_text(row.prediction.get(output)))
    return Choice(label, None if answer == label else answer)


def figures_by_class(choices: Iterable[Choice]) -> dict[str, dict[str, float]]:
    """Return the precision, recall and F1 of each class that is some row's label."""
    labelled, answered, right = Counter[str](), Counter[str | None](), Counter[str]()
    for (label, answer), count in Counter(choices).items():
        labelled[label] += count
        answered[answer] += count
        right[label] += count if answer == label else 0
    return {
        label: {
            "precision": right[label] / (answered[label] or 1),
            "recall": right[label] / rows,
            "f1": 2 * right[label] / (rows + answered[label]),
        }
        for label, rows in labelled.items()
    }


def macro_f1(choices: Iterable[Choice]) -> float:
    return fmean(each["f1"] for each in figures_by_class(choices).values())


def class_interval(choices: Sequence[Choice], groups: Sequence[Hashable], label: str, figure: str) -> Interval:
    """Return a 95% interval for one figure of one class. That of F1 = 2J / (1 + J) comes from Jaccard's J."""
    bearing = [
        (float(each.label == each.answer), group)
        for each, group in zip(choices, groups, strict=True)
        if (figure != "precision" and each.label == label) or (figure != "recall" and each.answer == label)
    ]
    if not bearing:
        return 0.0, 1.0
    low, high = mean_interval(*zip(*bearing, strict=True))
    return (2 * low / (1 + low), 2 * high / (1 + high)) if figure == "f1" else (low, high)


def class_scores(choices: Sequence[Choice], groups: Sequence[Hashable]) -> dict[str, ClassScore]:
    """Return each class's figures and intervals, with the lowest F1 first."""
    counts = Counter(each.label for each in choices)
    bearing = defaultdict(list)
    for each, group in zip(choices, groups, strict=True):
        for label in {*each}:
            bearing[label].append((each, group))
    found = {}
    for label, figures in sorted(figures_by_class(choices).items(), key=lambda item: (item[1]["f1"], item[0])):
        own, own_groups = zip(*bearing[label], strict=True)
        precision, recall, f1 = (class_interval(own, own_groups, label, figure) for figure in FIGURES)
        found[label] = ClassScore(
            counts[label], figures["precision"], precision, figures["recall"], recall, figures["f1"], f1
        )
    return found
