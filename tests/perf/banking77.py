"""hmaw's optimisers beside stock DSPy's, at equal calls, on the embedded model and six Banking77 intents.

    python tests/perf/banking77.py FOLDER [search] [gepa] [mipro]

FOLDER holds PolyAI's train.csv and test.csv. The team is a CEO and a Worker. Each optimiser starts with an empty cache
and sees only the same 60 training rows. Each of ours gets as many calls as its stock peer was billed for, and must also
confirm within them. `search` is a small `TeamSearch` on the same rows. The default is all three.
"""

import logging
import os
import random
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Literal

import dspy

import hmaw
from hmaw.evals import compare, exact_match, load
from hmaw.optimizers import MASGEPA, MASMIPRO, TeamSearch

INTENTS = ("card_arrival", "exchange_rate", "lost_or_stolen_card", "top_up_failed", "request_refund", "change_pin")
TRAIN_ROWS, VALIDATION_ROWS, TEST_ROWS_PER_INTENT = 60, 18, 8


class Classify(dspy.Signature):
    """Classify a bank customer's message by its intent."""

    text: str = dspy.InputField()
    category: Literal[INTENTS] = dspy.OutputField()


def stock_gepa(seed, train):
    def metric(example, prediction, *_):
        return exact_match(example, prediction)

    gepa = dspy.GEPA(metric, max_metric_calls=70, reflection_lm=dspy.settings.lm.copy(temperature=0.7), num_threads=4)
    return gepa.compile(seed, trainset=train[VALIDATION_ROWS:], valset=train[:VALIDATION_ROWS])


def stock_mipro(seed, train):
    def metric(example, prediction, *_):
        return exact_match(example, prediction).score

    mipro = dspy.MIPROv2(metric, auto=None, num_candidates=3, num_threads=4)
    rows = {"trainset": train[VALIDATION_ROWS:], "valset": train[:VALIDATION_ROWS]}
    # The program-aware proposer sends the team's source code, 7,848 tokens, which overflows this model's context.
    return mipro.compile(seed, **rows, num_trials=3, minibatch=False, program_aware_proposer=False)


PAIRS = {"gepa": (stock_gepa, MASGEPA), "mipro": (stock_mipro, MASMIPRO)}


def main(folder, parts):
    train, test = (
        [row for row in load(folder / name) if row.category in INTENTS] for name in ("train.csv", "test.csv")
    )
    train = random.Random(0).sample(train, TRAIN_ROWS)
    by_intent = ([row for row in test if row.category == intent] for intent in INTENTS)
    test = [row for rows in by_intent for row in random.Random(0).sample(rows, TEST_ROWS_PER_INTENT)]
    dspy.configure(lm=hmaw.lm("local"))
    logging.getLogger("dspy").setLevel(logging.WARNING)
    seed = hmaw.Hierarchy(Classify, depth=2, guidance_tokens=16)

    with tempfile.TemporaryDirectory() as homes:

        def measure(name, optimise):
            os.environ["HMAW_HOME"], started = f"{homes}/{name}", time.perf_counter()
            with hmaw.limits() as gate:
                result = optimise()
            print(f"\n{name}: {gate.usage}, {(time.perf_counter() - started) / 60:.1f} min\n{result.report or ''}")
            os.environ["HMAW_HOME"] = f"{homes}/test"
            print(f"On test rows, against the seed: {compare(result, seed, test)}", flush=True)
            return gate.usage.calls

        space = {"teams": ["hierarchy", "independent"], "sizes": [3], "depths": [2], "protocols": ["freeform"]}
        search = TeamSearch(**space, settings=["company"], tuner=None, max_calls=200, progress=True)
        if "search" in parts:
            measure("TeamSearch", partial(search.compile, seed, trainset=train))
        for stock, ours in (PAIRS[part] for part in parts if part != "search"):
            calls = measure(stock.__name__, partial(stock, seed, train))
            measure(ours.__name__, partial(ours(max_calls=calls, progress=True).compile, seed, trainset=train))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["search", *PAIRS])
