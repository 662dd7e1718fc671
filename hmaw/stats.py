"""95% intervals and a paired test, for scores that are right-or-wrong or graded."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from statistics import NormalDist, fmean

Interval = tuple[float, float]

_FLIPS = 20_000
_FLIPS_AT_ONCE = 500


def are_shares(scores: Iterable[float]) -> bool:
    """Whether every score is from 0 to 1."""
    return all(0 <= score <= 1 for score in scores)


def mean_interval(scores: Sequence[float]) -> Interval:
    """Wilson's interval for right-or-wrong scores, and Student's for graded ones.

    Scores that are all equal get Wilson's too: a few rows that agree do not show that every row would.
    """
    from scipy import stats

    n, values = len(scores), set(scores)
    if are_shares(values) and (values <= {0, 1} or len(values) == 1):
        total = round(math.fsum(scores), 9)
        return _wilson(math.floor(total), n)[0], _wilson(math.ceil(total), n)[1]
    if n == 1:
        return -math.inf, math.inf
    if len(values) == 1:
        return scores[0], scores[0]
    low, high = map(float, stats.t.interval(0.95, n - 1, loc=fmean(scores), scale=stats.sem(scores)))
    return (max(0.0, low), min(1.0, high)) if are_shares(values) else (low, high)


@lru_cache(maxsize=4096)
def _wilson(right: int, n: int) -> Interval:
    from scipy import stats

    low, high = stats.binomtest(right, n).proportion_ci(method="wilson")
    return float(low), float(high)


def gain_interval(differences: Sequence[float]) -> Interval:
    """The interval of a paired gain, from each row's difference.

    One row in favour of each side is added first, as large as the largest seen. For right-or-wrong scores this is
    Bonett and Price's interval, which keeps its coverage when few rows differ.
    """
    from scipy import stats

    centre, error, largest = _padded(differences)
    if set(differences) <= {-1, 0, 1}:
        low, high = stats.norm.interval(0.95, loc=centre, scale=error)
    else:
        low, high = stats.t.interval(0.95, max(1, len(differences) - 1), loc=centre, scale=error)
    bound = 1.0 if largest <= 1 else math.inf
    return max(-bound, float(low)), min(bound, float(high))


def _padded(differences: Sequence[float]) -> tuple[float, float, float]:
    """The mean and its standard error with those two rows added, and their size."""
    largest = max(map(abs, differences)) or 1.0
    padded = [*differences, largest, -largest]
    centre = fmean(padded)
    return centre, math.sqrt(fmean((value - centre) ** 2 for value in padded) / len(padded)), largest


def gain_p_value(differences: Sequence[float]) -> float:
    """The one-sided chance of a gain this large if the two sides were interchangeable on every row.

    This is the exact sign test where all differences have one size, and a seeded sign-flip test otherwise.
    """
    import numpy as np
    from scipy import stats

    moved = np.array([difference for difference in differences if difference])
    if not moved.size:
        return 1.0
    if np.ptp(np.abs(moved)) == 0:
        return float(stats.binomtest(int((moved > 0).sum()), moved.size, alternative="greater").pvalue)
    rng = np.random.default_rng(0)
    test = stats.monte_carlo_test(
        moved,
        lambda size: moved * (2 * rng.integers(2, size=size, dtype=np.int8) - 1),
        lambda sample, axis: sample.sum(axis).round(9),  # So that equal sums tie, in whatever order they were added.
        n_resamples=_FLIPS,
        batch=_FLIPS_AT_ONCE,
        alternative="greater",
    )
    return float(test.pvalue)


def loss_p_value(differences: Sequence[float], margin: float) -> float:
    """The one-sided chance of doing this well if the true loss were `margin`: a test of non-inferiority."""
    centre, error, _ = _padded(differences)
    return NormalDist().cdf(-(centre + margin) / error)


def rows_to_confirm(differences: Sequence[float], significance: float, margin: float = 0.0) -> int:
    """About how many rows like these would pass the test four times in five, if their mean were the true gain."""
    spread = _padded(differences)[1] ** 2 * (len(differences) + 2)
    rows = max(len(differences) + 1, _power_factor(significance) ** 2 * spread / (fmean(differences) + margin) ** 2)
    step = 10 ** max(0, int(math.log10(rows)) - 1)
    return math.ceil(rows / step) * step


def detectable_gain(rows: int, significance: float) -> float:
    """The gain that so many rows would confirm four times in five, where two teams differ on three rows in ten."""
    return min(1.0, _power_factor(significance) * math.sqrt(0.3 / rows))


def _power_factor(significance: float) -> float:
    return NormalDist().inv_cdf(1 - significance) + NormalDist().inv_cdf(0.8)
