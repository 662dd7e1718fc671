"""Objectives: figures of all the rows together, such as macro-F1, which no mean of the rows' scores can express."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from statistics import NormalDist, fmean, pstdev
from typing import Any, TypeAlias

import dspy

from hmaw._util.text import clip, normalise
from hmaw.errors import InputError
from hmaw.evals.analysis.classes import FIGURES, Choice, choice_of, class_interval, figures_by_class, macro_f1
from hmaw.evals.rows.examples import labels_for
from hmaw.evals.running.outcome import Outcome
from hmaw.stats import Interval, mean_interval

OwnObjective: TypeAlias = Callable[[list[dspy.Example], list[dspy.Prediction | None]], float]

RESAMPLES = 300
NAMES = "macro-f1, recall:CLASS, precision:CLASS, f1:CLASS or score"


class Objective:
    """A figure of many rows. `read` reduces each row to an item, and the other methods work on those items."""

    name: str

    def read(self, row: Outcome) -> Any:
        raise NotImplementedError

    def value(self, items: Sequence[Any]) -> float:
        raise NotImplementedError

    def of(self, rows: Sequence[Outcome]) -> float:
        return self.value([self.read(row) for row in rows])

    def interval(self, items: Sequence[Any], groups: Sequence[Hashable]) -> Interval:
        """Return a 95% interval, from a seeded bootstrap over the groups."""
        members = defaultdict(list)
        for item, group in zip(items, groups, strict=True):
            members[group].append(item)
        whole = list(members.values())
        values, centre = list(self._resampled(whole)), self.value(items)
        reach = NormalDist().inv_cdf(0.975) * pstdev(values)
        if 0 <= min(values) <= max(values) <= 1:
            reach = max(reach, 1 / len(whole))  # A few rows that agree do not show that every row would.
            return max(0.0, centre - reach), min(1.0, centre + reach)
        return centre - reach, centre + reach

    def _resampled(self, groups: Sequence[Sequence[Any]]) -> Iterator[float]:
        """Yield the value of each bootstrap sample of the groups."""
        for draw in _draws(groups):
            yield self.value([item for group in draw for item in group])

    def gains(self, after: Sequence[Outcome], before: Sequence[Outcome]) -> list[float]:
        """Divide the gain among the rows, as values whose mean is the gain, so that a paired test can use them.

        The rows' answers are changed from `before` to `after` one at a time, and a row's part is the change in
        the objective. That is averaged over both orders, so that swapping the teams changes only the sign.
        """
        new, old = ([self.read(row) for row in side] for side in (after, before))
        changed = [place for place in range(len(old)) if new[place] != old[place]]
        gains = [0.0] * len(old)
        for order in (changed, changed[::-1]):
            items = list(old)
            reached = self.value(items)
            for place in order:
                items[place] = new[place]
                step = self.value(items) - reached
                gains[place] += step * len(items) / 2
                reached += step
        return [round(gain, 9) for gain in gains]


class MeanScore(Objective):
    name = "score"

    def read(self, row: Outcome) -> float:
        return row.score or 0.0

    def value(self, items: Sequence[float]) -> float:
        return fmean(items)

    def interval(self, items: Sequence[float], groups: Sequence[Hashable]) -> Interval:
        return mean_interval(items, groups)


class MacroF1(Objective):
    name = "macro-F1"

    def __init__(self, output: str) -> None:
        self._output = output

    def read(self, row: Outcome) -> Choice:
        return choice_of(row, self._output)

    def value(self, items: Sequence[Choice]) -> float:
        return macro_f1(items)

    def _resampled(self, groups: Sequence[Sequence[Choice]]) -> Iterator[float]:
        """Count how often each kind of group is drawn. Many rows have only a few kinds, and numbers count quickly."""
        kinds = list(dict.fromkeys(map(tuple, groups)))
        numbers = {kind: number for number, kind in enumerate(kinds)}
        for draw in _draws([numbers[tuple(group)] for group in groups]):
            counts = Counter[Choice]()
            for number, times in Counter(draw).items():
                for choice in kinds[number]:
                    counts[choice] += times
            yield macro_f1(counts)


class ClassFigure(MacroF1):
    """One class's precision, recall or F1. It is 0 on rows that lack the class."""

    def __init__(self, output: str, figure: str, label: str) -> None:
        super().__init__(output)
        self._figure = figure
        self._label = normalise(label)
        self.name = f"{'F1' if figure == 'f1' else figure} of {label}"

    def value(self, items: Sequence[Choice]) -> float:
        return figures_by_class(items).get(self._label, {}).get(self._figure, 0.0)

    def interval(self, items: Sequence[Choice], groups: Sequence[Hashable]) -> Interval:
        return class_interval(items, groups, self._label, self._figure)


class CustomObjective(Objective):
    """The user's function of the examples and their predictions."""

    def __init__(self, function: OwnObjective) -> None:
        self._function = function
        self.name = getattr(function, "__name__", type(function).__name__)

    def read(self, row: Outcome) -> tuple[dspy.Example, dspy.Prediction | None]:
        return row.example, row.prediction

    def value(self, items: Sequence[tuple[dspy.Example, dspy.Prediction | None]]) -> float:
        try:
            value = float(self._function([example for example, _ in items], [prediction for _, prediction in items]))
        except Exception as error:
            raise InputError(
                f"The objective {self.name} failed with {type(error).__name__}: {error}. It must turn any examples "
                "and their predictions, which are None for unreadable replies, into a number."
            ) from error
        if not math.isfinite(value):
            raise InputError(f"The objective {self.name} returned {value}. It must give a number for any rows.")
        return value


def _draws(groups: Sequence[Any]) -> Iterator[list[Any]]:
    """Yield seeded bootstrap samples of the groups."""
    rng = random.Random(0)
    return (rng.choices(groups, k=len(groups)) for _ in range(RESAMPLES))


def objective_for(given: str | OwnObjective, outputs: Sequence[str], rows: Sequence[dspy.Example]) -> Objective:
    """Build the objective that is named, for a team with these `outputs`. Refuse one that does not fit `rows`."""
    if callable(given):
        return CustomObjective(given)
    figure, _, label = str(given).partition(":")
    figure = figure.lower()
    if (figure, label) == ("score", ""):
        return MeanScore()
    if not (figure in FIGURES if label else figure in ("macro-f1", "macro_f1")):
        raise InputError(f"An objective or a guard must be {NAMES}, or a function of all rows; got {given!r}.")
    labels = [labels_for(outputs, row) for row in rows]
    if any(len(each) != 1 or isinstance(next(iter(each.values())), list | dict | set) for each in labels):
        raise InputError(f"{given} needs one label for each row, which is its class. Give a function of your own.")
    (output,) = labels[0]
    classes = sorted({normalise(each[output]) for each in labels})
    if label and normalise(label) not in classes:
        raise InputError(f"No row's {output} is {label!r}. The classes are: {clip(', '.join(classes), 300)}.")
    return ClassFigure(output, figure, label) if label else MacroF1(output)
