import random
import threading
from collections import Counter

import dspy
import pytest

import hmaw
from hmaw.evals import exact_match
from hmaw.evals.running.checkpoint import Checkpoint
from hmaw.models.limits.gate import Gate
from hmaw.models.stores.journal import Journal
from hmaw.optimizers import Plan
from hmaw.optimizers.confirmation.confirm import MOST_DRAWS, PROBE, confirm
from hmaw.optimizers.core.run import OptimizationRun
from hmaw.optimizers.core.splits import Splits
from hmaw.stats import gain_p_value
from hmaw.testing import ScriptedLM

ROWS = 40


def noisy(before, after):
    """Each sample is right by chance, and alike in any order."""
    times, lock = Counter(), threading.Lock()

    def script(chat):
        with lock:
            times[chat.text] += 1
            chance = random.Random(f"{chat.text} {times[chat.text]}").random()
        return "yes" if chance < (after if "Better" in chat.system else before) else "no"

    return script


def confirmed(script, max_calls=1000, **settings):
    rows = [dspy.Example(q=f"row {number}", a="yes").with_inputs("q") for number in range(ROWS)]
    sizes = {"calls_per_row": 1, "search_calls_per_row": 1, "train_rows": 0, "validation_rows": 0}
    plan, limits = Plan(max_calls=max_calls, holdout_rows=ROWS, significance=0.1, **sizes), Gate(max_calls=max_calls)
    job = OptimizationRun(
        plan, Splits([], [], rows, False), exact_match, limits, Checkpoint(Journal()), random.Random(0), False
    )
    with dspy.context(lm=(lm := ScriptedLM(script, cache=True, **settings))):
        result = confirm(job, hmaw.Single("q -> a"), hmaw.Single("q -> a", instructions="Better."), 2)
    assert result.usage.calls == len(lm.requests) >= 2 * result.n
    return result


def test_a_close_call_is_settled_by_more_samples_of_the_same_rows():
    once, again = (confirmed(noisy(0.5, 0.65), max_calls) for max_calls in (2 * ROWS, 1000))
    assert (once.usage.calls, again.usage.calls) == (2 * ROWS, 2 * ROWS * MOST_DRAWS)
    assert again.gain_ci[1] - again.gain_ci[0] < 0.7 * (once.gain_ci[1] - once.gain_ci[0])
    assert again.gain_ci[0] < 0.15 < again.gain_ci[1]


def test_the_last_look_pays_for_the_earlier_ones():
    result = confirmed(noisy(0.5, 0.5))
    gains = [ours.score - theirs.score for ours, theirs in zip(result.team.rows, result.against.rows, strict=True)]
    assert result.p_value == pytest.approx(gain_p_value(gains) / 0.7)


@pytest.mark.parametrize(
    ("script", "options", "calls"),
    [
        (noisy(0.2, 0.9), {}, 2 * 24),
        (noisy(0.9, 0.2), {}, 2 * 16),
        (noisy(0.5, 0.5), {"temperature": 0}, 2 * ROWS),
        (noisy(0.5, 0.5), {"max_calls": 5 * ROWS}, 4 * ROWS),
        ("yes", {}, 2 * (ROWS + PROBE)),
    ],
    ids=["a clear gain", "a clear loss", "a greedy model", "few calls to spare", "replies that never vary"],
)
def test_no_more_samples_are_drawn_than_can_help(script, options, calls):
    assert confirmed(script, **options).usage.calls == calls
