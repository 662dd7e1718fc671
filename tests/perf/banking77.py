"""Both optimisers on six Banking77 intents, with a three-layer team on the embedded model.

    python tests/perf/banking77.py FOLDER

FOLDER holds PolyAI's train.csv and test.csv. Each optimiser starts with an empty cache and sees only training rows.
"""

import os
import random
import sys
import tempfile
from pathlib import Path
from typing import Literal

import dspy

import hmaw
from hmaw.evals import compare, load
from hmaw.optimizers import MASGEPA, MASMIPRO

INTENTS = ("card_arrival", "exchange_rate", "lost_or_stolen_card", "top_up_failed", "request_refund", "change_pin")
MAX_CALLS, TEST_ROWS_PER_INTENT = 360, 15


class Classify(dspy.Signature):
    """Classify a bank customer's message by its intent."""

    text: str = dspy.InputField()
    category: Literal[INTENTS] = dspy.OutputField()


def main(folder):
    train, test = (
        [row for row in load(folder / name) if row.category in INTENTS] for name in ("train.csv", "test.csv")
    )
    by_intent = ([row for row in test if row.category == intent] for intent in INTENTS)
    test = [row for rows in by_intent for row in random.Random(0).sample(rows, TEST_ROWS_PER_INTENT)]
    dspy.configure(lm=hmaw.lm("local"))
    seed = hmaw.Hierarchy(Classify, guidance_tokens=16)

    with tempfile.TemporaryDirectory() as homes:
        for optimizer in (MASMIPRO, MASGEPA):
            os.environ["HMAW_HOME"] = f"{homes}/{optimizer.__name__}"
            result = optimizer(max_calls=MAX_CALLS, progress=True).compile(seed, trainset=train)
            print(f"\n{optimizer.__name__}, {result.report.seconds / 60:.1f} min\n{result.report}", flush=True)
            os.environ["HMAW_HOME"] = f"{homes}/test"
            print(f"On test rows, against the seed: {compare(result, seed, test, progress=True)}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
