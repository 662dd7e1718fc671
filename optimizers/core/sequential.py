"""The test of a challenger against its seed, which keeps its level however it stops.

The level is shared out among tests of the same rows, so that their errors add up to no more than it. One share goes to
a test by betting (Waudby-Smith and Ramdas, 2024), which may be read after any row, and ends a clear win or loss early.
The largest share goes to an ordinary paired test, read once, when the rows or the calls run out. Two small shares are
kept for the same, should the test be taken up again.
"""

import math
from collections.abc import Iterable
from statistics import NormalDist, fmean

from hmaw import stats
from hmaw.members.provenance import Pair

ANYTIME_SHARE = 0.2
LOOK_SHARES = (0.7, 0.08, 0.02)
TAIL = 0.025  # Of a 95% interval, on each side.
STAKES = tuple((step + 0.5) / 10 for step in range(10))  # The shares of their wealth that ten bettors stake on a row.
FIRST_BATCH, SMALLEST_BATCH, BATCH_GROWTH = 16, 8, 0.25
USUAL_DISAGREEMENT = 0.15  # The share of rows on which two equally good prompts differ, in the median recorded run.
POWER = 0.8


class SequentialTest:
    """Takes rows in batches, until it is settled or there are no more.

    Args:
        margin: The loss that the challenger may have, which makes this a test of non-inferiority.
        pairs: The rows of an earlier run that it goes on from.
        looks: How many of `LOOK_SHARES` have been spent.
    """

    def __init__(
        self, significance: float, margin: float | None = None, pairs: Iterable[Pair] = (), looks: int = 0
    ) -> None:
        self.significance = significance
        self.margin = margin
        self.pairs = list(pairs)
        self.looks = looks

    @property
    def batch_size(self) -> int:
        """The rows to run next. Batches grow, so that a long test keeps many requests in flight."""
        return max(SMALLEST_BATCH, int(BATCH_GROWTH * len(self.pairs))) if self.pairs else FIRST_BATCH

    @property
    def is_settled(self) -> bool:
        """Whether the rows so far show a clear win or a clear loss."""
        losses = [-pair.first_gain for pair in self.pairs]
        is_loss = _log_wealth(losses, self._groups, self.margin or 0) >= -math.log(TAIL)
        return is_loss or self._anytime_p_value <= self.significance

    def close(self) -> tuple[float, stats.Interval]:
        """The p-value and the gain's 95% interval. Unless the test is settled, this spends a share of the level."""
        gains, groups = self._gains, self._groups
        if self.is_settled or self.looks >= len(LOOK_SHARES):
            return self._anytime_p_value, anytime_interval(gains, groups)
        p_value = stats.gain_p_value(gains, groups)
        if self.margin is not None:
            p_value = min(p_value, stats.loss_p_value(gains, self.margin, groups))
        interval = anytime_interval(gains, groups) if self.looks else stats.gain_interval(gains, groups)
        share = LOOK_SHARES[self.looks]
        self.looks += 1
        return min(self._anytime_p_value, p_value / share), interval

    @property
    def rows_needed(self) -> int | None:
        """About how many rows in all would pass the next look four times in five, if the gain so far were true."""
        lead = fmean(self._gains) + (self.margin or 0)
        if lead <= 0:
            return None
        level = self.significance * LOOK_SHARES[min(self.looks, len(LOOK_SHARES) - 1)]
        scale = (_power_factor(level) * stats.gain_error(self._gains, self._groups) / lead) ** 2
        return _rounded_up(len(self.pairs) * max(1 + BATCH_GROWTH, scale))

    @property
    def _gains(self) -> list[float]:
        return [pair.after - pair.before for pair in self.pairs]

    @property
    def _groups(self) -> list[int]:
        return [pair.group for pair in self.pairs]

    @property
    def _anytime_p_value(self) -> float:
        log_wealth = _log_wealth([pair.first_gain for pair in self.pairs], self._groups, -(self.margin or 0))
        return min(1.0, math.exp(-max(0.0, log_wealth)) / ANYTIME_SHARE)


def anytime_interval(gains: list[float], groups: list[int]) -> stats.Interval:
    """A 95% interval that holds at every row at once: the mean gains that no bettor has grown rich against."""
    if not _are_bounded(gains):
        return stats.gain_interval(gains, groups)
    return _lower_bound(gains, groups), -_lower_bound([-gain for gain in gains], groups)


def _lower_bound(gains: list[float], groups: list[int]) -> float:
    from scipy.optimize import brentq

    def excess(mean: float) -> float:
        return _log_wealth(gains, groups, mean) + math.log(TAIL)

    lowest = -1 + 1e-6
    return float(brentq(excess, lowest, 1)) if excess(lowest) > 0 else -1.0


def _log_wealth(gains: list[float], groups: list[int], mean: float) -> float:
    """Return the log wealth of bettors who begin with 1, and bet on each group that the true gain is above `mean`.

    If it is not, the chance that their mean wealth ever reaches w is at most 1 / w.
    """
    import numpy as np

    if not (gains and _are_bounded(gains)):
        return 0.0
    sums, sizes = map(np.array, stats.totals(gains, groups))
    returns = (sums - mean * sizes) / (np.maximum.accumulate(sizes) * (1 + mean))  # Never below -1.
    log_wealths = np.log1p(np.outer(STAKES, returns)).sum(axis=1)
    return float(np.logaddexp.reduce(log_wealths)) - math.log(len(STAKES))


def _are_bounded(gains: list[float]) -> bool:
    """Whether the scores allow a safe bet. A metric with negative scores does not, so its test never ends early."""
    return all(round(abs(gain), 9) <= 1 for gain in gains)


def rows_to_show(gain: float, significance: float) -> int:
    """Estimate the independent rows that confirm this gain four times in five."""
    factor = _power_factor(significance * LOOK_SHARES[0])
    return _rounded_up(factor**2 * (USUAL_DISAGREEMENT + gain) / gain**2)


def detectable_gain(rows: float, significance: float) -> float:
    """The inverse of `rows_to_show`."""
    scale = _power_factor(significance * LOOK_SHARES[0]) ** 2 / rows
    return min(1.0, scale / 2 + math.sqrt(scale**2 / 4 + scale * USUAL_DISAGREEMENT))


def _power_factor(level: float) -> float:
    return NormalDist().inv_cdf(1 - level) + NormalDist().inv_cdf(POWER)


def _rounded_up(rows: float) -> int:
    """Round up to two significant figures."""
    step = 10 ** max(0, int(math.log10(rows)) - 1)
    return math.ceil(rows / step) * step
