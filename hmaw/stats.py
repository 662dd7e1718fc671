"""95% intervals and a paired test, for scores that are right-or-wrong or graded."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, stdev

Interval = tuple[float, float]

_Z = NormalDist().inv_cdf(0.975)
_FLIPS = 20_000


def mean_interval(scores: Sequence[float]) -> Interval:
    """Wilson's interval for right-or-wrong scores, and Student's for graded ones.

    Scores that are all equal get Wilson's too: a few rows that agree do not show that every row would.
    """
    n, mean, values = len(scores), fmean(scores), set(scores)
    bounded = all(0 <= score <= 1 for score in values)
    if bounded and (values <= {0, 1} or len(values) == 1):
        shrink = 1 + _Z**2 / n
        centre = (mean + _Z**2 / (2 * n)) / shrink
        margin = _Z * math.sqrt(mean * (1 - mean) / n + _Z**2 / (4 * n**2)) / shrink
        return max(0.0, min(mean, centre - margin)), min(1.0, max(mean, centre + margin))
    margin = _student(n - 1) * stdev(scores) / math.sqrt(n) if n > 1 else math.inf
    return (max(0.0, mean - margin), min(1.0, mean + margin)) if bounded else (mean - margin, mean + margin)


def gain_interval(differences: Sequence[float]) -> Interval:
    """The interval of a paired gain, from each row's difference.

    One row in favour of each side is added first, as large as the largest seen. For right-or-wrong scores this is
    Bonett and Price's interval, which keeps its coverage when few rows differ.
    """
    centre, error, largest = _padded(differences)
    quantile = _Z if set(differences) <= {-1, 0, 1} else _student(max(1, len(differences) - 1))
    bound = 1.0 if largest <= 1 else math.inf
    return max(-bound, centre - quantile * error), min(bound, centre + quantile * error)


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
    from scipy.special import bdtrc

    moved = np.array([difference for difference in differences if difference])
    if not moved.size:
        return 1.0
    if np.ptp(np.abs(moved)) == 0:
        return float(bdtrc(int((moved > 0).sum()) - 1, moved.size, 0.5))
    rng, flipped = np.random.default_rng(0), np.zeros(_FLIPS)
    for difference in moved:
        flipped += difference * (2 * rng.integers(2, size=_FLIPS) - 1)
    return float((1 + (flipped >= moved.sum() - 1e-9).sum()) / (1 + _FLIPS))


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


def _student(degrees: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees, 0.975))
