"""Pool several seeds, which share their rows, into one estimate, one interval and one test.

Rows and seeds are crossed random effects. The rows' part of an interval is `hmaw.stats`'s, with each row's seeds as one
cluster. The seeds' part is their variance component from a two-way analysis of variance, on Student's t. The two add in
quadrature. Benchmarks are fixed, are taken to be independent, and weigh the same.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from hmaw import stats

_TINY = 1e-12


class Sample(NamedTuple):
    """One cell's scores or differences, by row index. `groups` has each row's group, if any rows share one."""

    benchmark: str
    seed: int | None
    values: Mapping[int, float]
    groups: Sequence[Hashable] | None = None

    def group(self, row: int) -> Hashable:
        return self.groups[row] if self.groups else row


def pooled_score(samples: Iterable[Sample]) -> tuple[float, stats.Interval]:
    """Estimate the mean score, and its 95% interval."""
    return _pooled(_by_benchmark(samples), lambda task: stats.mean_interval(*_flat(task)), lowest=0.0)


def pooled_gain(samples: Iterable[Sample]) -> tuple[float, stats.Interval]:
    """Estimate the mean of paired differences, and its 95% interval."""
    return _pooled(_by_benchmark(samples), _gain_interval, lowest=-1.0)


def p_value(samples: Iterable[Sample], is_gain: bool | None = None) -> float:
    """Test differences against no gain, on two sides. A gain must stand out from the rows' noise and the seeds'.

    If `is_gain` is given and the differences point the other way, the p-value is 1.
    """
    tasks = _by_benchmark(samples)
    rows = list(map(_flat, tasks))
    gain = fmean(fmean(values) for values, _ in rows)
    if is_gain is not None and is_gain != (gain >= 0):
        return 1.0
    usual = fmean(len(values) for values, _ in rows)
    signed = [math.copysign(usual / len(values), gain) * value for values, _ in rows for value in values]
    groups = [(task, group) for task, (_, own) in enumerate(rows) for group in own]
    by_rows = min(1.0, 2 * stats.gain_p_value(signed, groups))
    error, freedom = _seed_error(tasks)
    if not error:
        return by_rows
    from scipy.optimize import brentq
    from scipy.special import ndtri, stdtrit

    row_error = math.hypot(*(stats.gain_error(*each) for each in rows)) / len(tasks)

    def overshoot(level: float) -> float:
        """How far past zero the interval at this level reaches."""
        return math.hypot(ndtri(level / 2) * row_error, stdtrit(freedom, level / 2) * error) - abs(gain)

    if overshoot(max(by_rows, _TINY)) <= 0:
        return by_rows
    return float(brentq(overshoot, max(by_rows, _TINY), 1))


def _by_benchmark(samples: Iterable[Sample]) -> list[list[Sample]]:
    tasks = defaultdict(list)
    for sample in samples:
        tasks[sample.benchmark].append(sample)
    return list(tasks.values())


def _flat(samples: Sequence[Sample]) -> tuple[list[float], list[Hashable]]:
    """Return all the values, and each one's group."""
    values = [value for sample in samples for value in sample.values.values()]
    return values, [sample.group(row) for sample in samples for row in sample.values]


def _pooled(
    tasks: Sequence[Sequence[Sample]], interval_of: Callable[[Sequence[Sample]], stats.Interval], lowest: float
) -> tuple[float, stats.Interval]:
    """Return the mean over benchmarks, and its interval. That is clipped if all values are from `lowest` to 1."""
    from scipy.special import stdtrit

    values = [_flat(task)[0] for task in tasks]
    means, intervals = list(map(fmean, values)), list(map(interval_of, tasks))
    error, freedom = _seed_error(tasks)
    mean, (low, high) = means[0], intervals[0]
    if error or tasks[1:]:
        mean, for_seeds = fmean(means), float(stdtrit(freedom, 0.975)) * error
        reaches = ([each - ends[side] for each, ends in zip(means, intervals, strict=True)] for side in (0, 1))
        below, above = (math.hypot(math.hypot(*for_rows) / len(tasks), for_seeds) for for_rows in reaches)
        low, high = mean - below, mean + above
    is_bounded = all(lowest <= value <= 1 for own in values for value in own)
    return mean, (max(lowest, low), min(1.0, high)) if is_bounded else (low, high)


def _gain_interval(samples: Sequence[Sample]) -> stats.Interval:
    """Widen `stats.gain_interval` for unseen rows, each of which may differ in every seed by the most seen."""
    values, groups = _flat(samples)
    low, high = stats.gain_interval(values, groups)
    sums, counts = stats.totals(values, [row for sample in samples for row in sample.values])
    largest_mean = max(abs(total) / count for total, count in zip(sums, counts, strict=True))
    shortfall = max(map(abs, values)) ** 2 - largest_mean**2
    if shortfall < _TINY or not largest_mean:
        return low, high
    more, mean = 1.96 * math.sqrt(2 * shortfall) / (len(set(groups)) + 2), fmean(values)
    return mean - math.hypot(mean - low, more), mean + math.hypot(high - mean, more)


def _seed_error(tasks: Sequence[Sequence[Sample]]) -> tuple[float, float]:
    """Return the standard error that the seeds add to the mean, and its Satterthwaite degrees of freedom."""
    parts = [part for part in map(_seed_variance, tasks) if part[0] > _TINY]
    if not parts:
        return 0.0, 1.0
    total = sum(variance for variance, _ in parts)
    return math.sqrt(total) / len(tasks), total**2 / sum(variance**2 / freedom for variance, freedom in parts)


def _seed_variance(samples: Sequence[Sample]) -> tuple[float, int]:
    """Return the seeds' variance component of the mean, and its degrees of freedom."""
    import numpy as np

    seeds: dict[int | None, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for sample in samples:
        for row, value in sample.values.items():
            seeds[sample.seed][row].append(value)
    shared = sorted(set.intersection(*map(set, seeds.values())))
    if len(seeds) < 2 or not shared:
        return 0.0, 1
    groups = [samples[0].group(row) for row in shared]
    table = np.array([stats.totals([fmean(own[row]) for row in shared], groups)[0] for own in seeds.values()])
    count, width = table.shape
    residuals = table - table.mean(axis=0) - table.mean(axis=1, keepdims=True) + table.mean()
    between = width * table.mean(axis=1).var(ddof=1)
    within = (residuals**2).sum() / ((count - 1) * max(1, width - 1))
    return float(max(0.0, between - within) * width / (count * len(shared) ** 2)), count - 1
