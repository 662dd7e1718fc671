"""The confirmation, replayed on real models' recorded answers under pairs of prompts. No model is run.

    python -m tests.benchmarks.quality.confirmation DATA/capo/scores.jsonl [--rows 1000] [--calls 3000] [--trials 1000]

A trial takes two prompts of one recorded run. Their 300 recorded rows are the population, so the true gain is known,
and the trial's rows are drawn from them with replacement. `MASGEPA`'s own plan says how many rows are kept back and
paid for, after a search that has spent its whole share. Beside it stands a sign test on a fixed 100 rows.
"""

import argparse
import json
import os
import random
from collections import defaultdict
from pathlib import Path
from statistics import fmean, median

os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", MLFLOW_DISABLE_TELEMETRY="true")

import dspy

import hmaw
from hmaw.members.provenance import Pair
from hmaw.optimizers import MASGEPA
from hmaw.optimizers.core.sequential import SequentialTest
from hmaw.stats import gain_p_value
from hmaw.testing import ScriptedLM

LEVEL, FIXED_ROWS = 0.1, 100
BANDS = {
    "A loss of over 2": lambda gain: gain < -2,
    "Equal": lambda gain: gain == 0,
    "2 to 4": lambda gain: 2 <= gain < 4,
    "4 to 7": lambda gain: 4 <= gain < 7,
    "7 to 12": lambda gain: 7 <= gain < 12,
    "25 to 35": lambda gain: 25 <= gain < 35,
}


def recorded_pairs(path):
    """For each band of true gain, the pairs of prompts that ran on every row and differ on some."""
    found = defaultdict(list)
    for line in path.read_text(encoding="utf-8").splitlines():
        prompts = [list(map(int, each["rows"])) for each in json.loads(line)["prompts"] if "-" not in each["rows"]]
        for before, after in ((one, other) for one in prompts for other in prompts if one != other):
            gain = 100 * (sum(after) - sum(before)) / len(before)
            for name in (name for name, holds in BANDS.items() if holds(gain)):
                found[name].append((before, after))
    return found


def planned_rows(rows, calls):
    data = [dspy.Example(text=f"row {number}", label="yes").with_inputs("text") for number in range(rows)]
    with dspy.context(lm=ScriptedLM("yes")):  # It is never called.
        return MASGEPA(max_calls=calls).plan(hmaw.Single("text -> label"), trainset=data).confirmation_rows


def trial(before, after, rows, rng):
    drawn = rng.choices(list(zip(before, after, strict=True)), k=max(rows, FIXED_ROWS))
    pairs = [Pair(place, old, new, new - old) for place, (old, new) in enumerate(drawn)]
    test = SequentialTest(LEVEL)
    while len(test.pairs) < rows and not test.is_settled:
        test.pairs = pairs[: min(rows, len(test.pairs) + test.batch_size)]
    is_early = test.is_settled
    p_value, (low, high) = test.close()
    return {
        "kept": p_value <= LEVEL,
        "fixed": gain_p_value([pair.first_gain for pair in pairs[:FIXED_ROWS]]) <= LEVEL,
        "rows": len(test.pairs),
        "early": is_early,
        "covered": low <= fmean(after) - fmean(before) <= high,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scores", type=Path)
    for flag, default in (("--rows", 1000), ("--calls", 3000), ("--trials", 1000)):
        parser.add_argument(flag, type=int, default=default)
    options = parser.parse_args()
    rows, pairs, rng = planned_rows(options.rows, options.calls), recorded_pairs(options.scores), random.Random(0)
    print(f"Replayed, on up to {rows} rows.\n")
    print("| True gain, in points | Pairs | Kept | Kept by 100 fixed rows | Median rows | Interval holds it |")
    print("|---|---|---|---|---|---|")
    early = []
    for name in (name for name in BANDS if pairs[name]):
        trials = [trial(*rng.choice(pairs[name]), rows, rng) for _ in range(options.trials)]
        early += [each["covered"] for each in trials if each["early"]]
        kept, fixed, covered = (fmean(each[key] for each in trials) for key in ("kept", "fixed", "covered"))
        used = median(each["rows"] for each in trials)
        print(f"| {name} | {len(pairs[name]):,} | {kept:.1%} | {fixed:.1%} | {used:.0f} | {covered:.1%} |")
    print(f"\nOf the {len(early):,} trials that stopped early, the interval held the true gain in {fmean(early):.1%}.")


if __name__ == "__main__":
    main()
