"""The test's level and its interval's coverage, by simulation."""

import random
from statistics import fmean, median

import pytest

from hmaw.members.provenance import Pair
from hmaw.optimizers.core.sequential import SequentialTest, detectable_gain, rows_to_show

LEVEL = 0.1


def rows(rng, wins, losses, group_size=1):
    """An endless stream, in which all the rows of a group go the same way."""
    for group in range(10**6):
        gain = rng.choices([1, -1, 0], [wins, losses, 1 - wins - losses])[0]
        yield from [Pair(group, gain < 0, gain > 0, gain)] * group_size


def outcome(stream, ends, margin=None):
    """The test is closed at each of `ends`, and taken up again for as long as it has not passed."""
    test = SequentialTest(LEVEL, margin)
    for end in ends:
        while len(test.pairs) < end and not test.is_settled:
            test.pairs += [next(stream) for _ in range(min(test.batch_size, end - len(test.pairs)))]
        p_value, interval = test.close()
        if p_value <= LEVEL:
            break
    return p_value <= LEVEL, interval, len(test.pairs)


def trials(count, wins, losses, ends, margin=None, group_size=1):
    rng = random.Random(0)
    return [outcome(rows(rng, wins, losses, group_size), ends, margin) for _ in range(count)]


@pytest.mark.parametrize(
    ("wins", "losses", "ends", "options"),
    [
        (0.2, 0.2, [40, 80, 120, 160, 200], {}),
        (0.2, 0.2, [144], {"group_size": 8}),
        (0.1, 0.15, [60, 150], {"margin": 0.05}),
    ],
    ids=["taken up four times", "rows in groups", "a loss of exactly the margin"],
)
def test_a_challenger_that_should_fail_passes_at_most_as_often_as_the_level(wins, losses, ends, options):
    assert 0.01 < fmean(kept for kept, _, _ in trials(400, wins, losses, ends, **options)) <= LEVEL


@pytest.mark.parametrize("gain", [0, 0.1, 0.3])
def test_the_interval_holds_the_true_gain_however_the_test_stops(gain):
    intervals = [interval for _, interval, _ in trials(300, 0.08 + gain, 0.08, [150])]
    assert fmean(low <= gain <= high for low, high in intervals) >= 0.93


@pytest.mark.parametrize(("wins", "losses"), [(0.34, 0.04), (0.04, 0.34)])
def test_thirty_points_either_way_end_it_within_fifty_rows(wins, losses):
    assert median(used for _, _, used in trials(100, wins, losses, [500])) <= 50


def test_the_planned_rows_show_the_planned_gain():
    needed = rows_to_show(0.08, LEVEL)
    assert detectable_gain(needed, LEVEL) == pytest.approx(0.08, abs=0.003)
    assert 0.7 < fmean(kept for kept, _, _ in trials(300, 0.155, 0.075, [needed])) < 0.9
