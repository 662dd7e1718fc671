"""Whether a judged gain may come from longer answers alone. Judges often favour length."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from hmaw.evals.metrics import Metric, Preference, Rubric, answer_of
from hmaw.evals.metrics.labelled import plain_words
from hmaw.evals.running.outcome import Outcome

LONGER = math.log(1.1)  # The growth from which an answer counts as longer.
PADDED = math.log(3)  # The growth from which it counts as padded, whatever it says.
RETAINED = 0.8  # An answer that keeps more than this share of the old one's words only adds to it.
NEARLY_ALL = 0.9
SLOPE_LEVEL = 0.1  # The significance level for the slope of gain on growth.


class _Change(NamedTuple):
    """One row's answer after and before, and its gain in score."""

    new: str
    old: str
    gain: float

    @property
    def growth(self) -> float:
        """The logarithm of the ratio of their lengths."""
        return math.log((len(self.new) + 1) / (len(self.old) + 1))

    @property
    def retained(self) -> float:
        new, old = set(plain_words(self.new.casefold())), set(plain_words(self.old.casefold()))
        return len(new & old) / (len(old) or 1)


def length_warning(after: Sequence[Outcome], before: Sequence[Outcome]) -> str | None:
    """Return a warning if the answers grew longer, and their length could explain the gain."""
    from scipy.stats import linregress

    changes = _changes(after, before)
    growths, gains = [change.growth for change in changes], [change.gain for change in changes]
    if len(gains) < 3 or fmean(growths) < LONGER:
        return None
    opening = f"The new answers are {math.exp(fmean(growths)):.1f} times as long, and judges often favour length."
    if fmean(growth >= LONGER for growth in growths) >= NEARLY_ALL:
        return f"{opening} Nearly all are longer, so length could explain the whole gain. Read some of them."
    fit = linregress(growths, gains, alternative="greater")
    if fit.pvalue <= SLOPE_LEVEL and fit.intercept < fmean(gains) / 2:
        return f"{opening} At equal length, the gain is about {100 * fit.intercept:+.1f} points. Read some of them."
    return None


def have_only_grown(after: Sequence[Outcome], before: Sequence[Outcome], metric: Metric) -> bool:
    """Tell whether length could explain a judged gain, and the new answers extend the old ones or are far longer."""
    if not (isinstance(metric, Preference | Rubric) and length_warning(after, before)):
        return False
    changes = _changes(after, before)
    return fmean(each.growth for each in changes) >= PADDED or fmean(each.retained for each in changes) > RETAINED


def _changes(after: Sequence[Outcome], before: Sequence[Outcome]) -> list[_Change]:
    return [
        _Change(answer_of(new.prediction), answer_of(old.prediction), (new.score or 0) - (old.score or 0))
        for new, old in zip(after, before, strict=True)
        if new.prediction is not None and old.prediction is not None
    ]
