"""95% intervals and a paired test, for scores that are right-or-wrong or graded.

Where a function takes `groups`, they say which rows belong together. Rows of one group are not taken to be independent.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from statistics import NormalDist, fmean

Interval = tuple[float, float]
Groups = Sequence[Hashable] | None

_NORMAL = NormalDist().inv_cdf(0.975)
_FLIPS = 20_000
_FLIPS_AT_ONCE = 500


def are_shares(scores: Iterable[float]) -> bool:
    """Whether every score is from 0 to 1."""
    return all(0 <= score <= 1 for score in scores)


def totals(values: Sequence[float], groups: Groups) -> tuple[list[float], list[int]]:
    """Return each group's sum and its number of rows, in order of first appearance."""
    members = defaultdict(list)
    for value, group in zip(values, groups or range(len(values)), strict=True):
        members[group].append(value)
    return list(map(math.fsum, members.values())), list(map(len, members.values()))


def _by_group(values: Sequence[float], groups: Groups) -> Sequence[float]:
    """Reduce each group to one value, keeping the rows' mean and giving its cluster-robust standard error."""
    sums, sizes = totals(values, groups)
    if len(sums) == len(values):
        return values
    mean, usual_size = fmean(values), fmean(sizes)
    return [round(mean + (total - mean * size) / usual_size, 12) for total, size in zip(sums, sizes, strict=True)]


def mean_interval(scores: Sequence[float], groups: Groups = None) -> Interval:
    """Return the mean's interval: Wilson's for right-or-wrong scores, and Student's for graded ones.

    Scores that are all equal get Wilson's too: a few rows that agree do not show that every row would.
    """
    units, values = _by_group(scores, groups), set(scores)
    n = len(units)
    if values <= {0, 1}:
        return _wilson(fmean(scores), _effective_rows(scores, units))
    if are_shares(values) and len(set(units)) == 1:
        total = round(math.fsum(units), 9)
        return _wilson(math.floor(total) / n, n)[0], _wilson(math.ceil(total) / n, n)[1]
    if n == 1:
        return -math.inf, math.inf
    if len(set(units)) == 1:
        return units[0], units[0]
    reach = _student(n - 1) * _standard_error(units)
    low, high = fmean(scores) - reach, fmean(scores) + reach
    return (max(0.0, low), min(1.0, high)) if are_shares(values) else (low, high)


def _effective_rows(scores: Sequence[float], units: Sequence[float]) -> float:
    """Estimate the effective sample size of grouped right-or-wrong scores, after Korn and Graubard."""
    if len(units) == len(scores) or len(set(units)) == 1:
        return len(units)
    mean = fmean(scores)
    for_few_groups = (_NORMAL / _student(len(units) - 1)) ** 2
    return max(1, min(len(scores), for_few_groups * mean * (1 - mean) / _standard_error(units) ** 2))


def _student(degrees: int) -> float:
    """Return the 97.5th percentile of Student's t. Importing `scipy.stats` for it would cost 40 MB more."""
    from scipy.special import stdtrit

    return float(stdtrit(degrees, 0.975))


def _standard_error(values: Sequence[float]) -> float:
    mean = fmean(values)
    return math.sqrt(fmean((value - mean) ** 2 for value in values) / (len(values) - 1))


def _wilson(share: float, n: float) -> Interval:
    pull = _NORMAL**2 / n
    centre = (share + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return 0.0 if share == 0 else centre - reach, 1.0 if share == 1 else centre + reach


def gain_interval(differences: Sequence[float], groups: Groups = None) -> Interval:
    """Return the interval of a paired gain, from each row's difference.

    One row in favour of each side is added first, as large as the largest seen. For right-or-wrong scores this is
    Bonett and Price's interval, which keeps its coverage when few rows differ.
    """
    units = _by_group(differences, groups)
    centre, error = _padded(units)
    reach = error * (_NORMAL if set(units) <= {-1, 0, 1} else _student(max(1, len(units) - 1)))
    bound = 1.0 if max(map(abs, differences)) <= 1 else math.inf
    return max(-bound, centre - reach), min(bound, centre + reach)


def gain_error(differences: Sequence[float], groups: Groups = None) -> float:
    """Return the standard error behind `gain_interval`."""
    return _padded(_by_group(differences, groups))[1]


def _padded(differences: Sequence[float]) -> tuple[float, float]:
    """Return the mean and its standard error, after adding one largest difference in favour of each side."""
    largest = max(map(abs, differences)) or 1.0
    padded = [*differences, largest, -largest]
    centre = fmean(padded)
    return centre, math.sqrt(fmean((value - centre) ** 2 for value in padded) / len(padded))


def gain_p_value(differences: Sequence[float], groups: Groups = None) -> float:
    """Return the one-sided p-value of a gain, where the null is that the sides can be swapped in any group.

    This is the exact sign test where all differences have one size, and a seeded sign-flip test otherwise.
    """
    import numpy as np
    from scipy.special import betainc

    moved = np.array([total for total in totals(differences, groups)[0] if total])
    if not moved.size:
        return 1.0
    if np.ptp(np.abs(moved)) == 0:
        wins = int((moved > 0).sum())
        return float(betainc(wins, moved.size - wins + 1, 0.5)) if wins else 1.0  # The binomial's upper tail.
    from scipy.stats import monte_carlo_test  # It takes half a second to import.

    rng = np.random.default_rng(0)
    test = monte_carlo_test(
        moved,
        lambda size: moved * (2 * rng.integers(2, size=size, dtype=np.int8) - 1),
        lambda sample, axis: sample.sum(axis).round(9),  # So that equal sums tie, in whatever order they were added.
        n_resamples=_FLIPS,
        batch=_FLIPS_AT_ONCE,
        alternative="greater",
    )
    return float(test.pvalue)


def loss_p_value(differences: Sequence[float], margin: float, groups: Groups = None) -> float:
    """Return the one-sided p-value of a non-inferiority test, where the null is a true loss of `margin`."""
    centre, error = _padded(_by_group(differences, groups))
    return NormalDist().cdf(-(centre + margin) / error)
