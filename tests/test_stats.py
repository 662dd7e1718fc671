import random

import pytest
from scipy import stats as reference

from hmaw import stats


@pytest.mark.parametrize(("right", "n"), [(0, 10), (17, 40), (40, 40), (1, 1)])
def test_right_or_wrong_scores_get_wilson_s_interval(right, n):
    expected = reference.binomtest(right, n).proportion_ci(method="wilson")
    assert stats.mean_interval([1.0] * right + [0.0] * (n - right)) == pytest.approx(tuple(expected))


def test_graded_scores_get_student_s_interval():
    scores = [0.2, 0.5, 0.4, 0.7, 0.6]
    assert stats.mean_interval(scores) == pytest.approx(tuple(reference.ttest_1samp(scores, 0).confidence_interval()))


def test_rows_that_agree_do_not_give_certainty():
    low, high = stats.gain_interval([0.0] * 10)
    assert low < -0.1 < 0.1 < high


def test_the_sign_test_is_exact():
    assert stats.gain_p_value([1] * 7 + [-1] * 2 + [0] * 30) == pytest.approx(46 / 512)
    assert stats.gain_p_value([0, 0]) == 1


def test_graded_differences_get_a_sign_flip_test():
    differences = [0.3, 0.1, -0.2, 0.4, 0.25, -0.05, 0.15]
    exact = reference.permutation_test([differences], sum, permutation_type="samples", alternative="greater").pvalue
    assert stats.gain_p_value(differences) == pytest.approx(exact, abs=0.01)


@pytest.mark.parametrize(
    ("draw", "gain"),
    [
        (lambda rng: rng.choices([1, -1, 0], [0.08, 0.02, 0.9])[0], 0.06),
        (lambda rng: rng.choices([1, -1, 0], [0.5, 0.1, 0.4])[0], 0.4),
        (lambda rng: rng.uniform(-0.3, 0.5), 0.1),
    ],
)
def test_the_paired_interval_holds_the_true_gain(draw, gain):
    rng = random.Random(0)
    intervals = [stats.gain_interval([draw(rng) for _ in range(30)]) for _ in range(1500)]
    assert sum(low <= gain <= high for low, high in intervals) / 1500 >= 0.93
