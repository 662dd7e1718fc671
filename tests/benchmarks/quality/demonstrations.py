"""`MASMIPRO`'s nearest demonstrations on the embedded model and real rows, and a large pool's speed.

    python -m tests.benchmarks.quality.demonstrations DATA RESULTS [--runs ...] [--llama-server URL]

DATA holds banking77/ and hwu64/, each with train.csv and test.csv. RESULTS is a folder for each run's result and for
the cache of replies, so a benchmark that was stopped goes on from where it was. A run draws 1,000 training rows and 200
test rows. `fixed` is `MASMIPRO` with no pool, and `stock` is `dspy.MIPROv2`, sized to about the same calls.
"""

import argparse
import json
import logging
import os
import random
import time
from pathlib import Path
from statistics import fmean, median
from typing import Literal

os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", MLFLOW_DISABLE_TELEMETRY="true")

import dspy
import numpy as np

import hmaw
from hmaw.evals import evaluate, exact_match, load
from hmaw.models.vectors.neighbours import Index
from hmaw.optimizers import MASMIPRO
from tests.benchmarks.quality.real import server

TRAIN_ROWS, TEST_ROWS, CALLS, CONFIRM_ROWS = 1000, 200, 200, 100
RUNS = ("banking77.ours", "banking77.stock", "hwu64.ours", "hwu64.fixed")


def task(name, folder):
    """The seed and the rows. HWU64 gets a CEO and a Worker."""
    column = {"banking77": "category", "hwu64": "label"}[name]
    train, test = (load(folder / name / f"{part}.csv", inputs="text", label=column) for part in ("train", "test"))
    labels = Literal[tuple(sorted({row[column] for row in train}))]
    fields = {"text": (str, dspy.InputField()), column: (labels, dspy.OutputField())}
    signature = dspy.Signature(fields, "Classify the text.")
    seed = hmaw.Hierarchy(signature, depth=2, guidance_tokens=16) if name == "hwu64" else hmaw.Single(signature)
    return seed, random.Random(0).sample(train, TRAIN_ROWS), random.Random(0).sample(test, TEST_ROWS), column


def optimised(kind, seed, train, concurrency):
    if kind != "stock":
        options = {"confirm_rows": CONFIRM_ROWS, "embedder": "auto" if kind == "ours" else None, "progress": True}
        return MASMIPRO(max_calls=CALLS, concurrency=concurrency, **options).compile(seed, trainset=train)

    def metric(example, prediction, *_):
        return exact_match(example, prediction).score

    sizes = {"num_candidates": 3, "max_labeled_demos": 77, "max_bootstrapped_demos": 2}
    mipro = dspy.MIPROv2(metric, auto=None, num_threads=concurrency, **sizes)
    # The program-aware proposer sends the team's source code, which overflows this model's context.
    proposers = {"program_aware_proposer": False, "data_aware_proposer": False}
    return mipro.compile(seed, trainset=train[40:], valset=train[:40], num_trials=3, minibatch=False, **proposers)


def measure(run, folder, concurrency):
    name, kind = run.split(".")
    seed, train, test, column = task(name, folder)
    with hmaw.limits() as gate:
        result = optimised(kind, seed, train, concurrency)
    print(result.report, flush=True)
    tested, pool = evaluate(result, test, concurrency=concurrency, progress=True), hmaw.Pool.of(train, ["text"])
    return {
        "calls": gate.nominal_calls,
        "score": tested.score,
        "ci": tested.ci,
        "tokens a query": fmean(row.worth.input_tokens + row.worth.output_tokens for row in tested.rows),
        "nearest neighbour": fmean(pool.nearest(row, 1)[0][column] == row[column] for row in test),
        "report": str(result.report),
    }


def search_milliseconds(rows=100_000, width=384):
    """The median time to find five neighbours among random vectors, and the same by one exact product."""
    rng = np.random.default_rng(0)
    vectors, queries = rng.integers(-127, 128, (rows, width), np.int8), rng.normal(size=(50, width)).astype(np.float32)
    index, floats = Index(vectors), vectors.astype(np.float32)

    def timed(search, query):
        started = time.perf_counter()
        search(query / np.linalg.norm(query))
        return 1000 * (time.perf_counter() - started)

    searches = {
        "Index": lambda query: index.nearest(query, 5),
        "NumPy": lambda query: (floats @ query).argpartition(-5),
    }
    return {name: round(median(timed(search, query) for query in queries), 1) for name, search in searches.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--runs", nargs="*", choices=RUNS, default=RUNS)
    parser.add_argument("--llama-server", help=server.HELP)
    parser.add_argument("--concurrency", type=int, default=1)
    options = parser.parse_args()
    options.results.mkdir(exist_ok=True)
    os.environ["HMAW_HOME"] = str(options.results / "home")
    logging.getLogger("dspy").setLevel(logging.WARNING)
    lm = server.local_lm("local", options.llama_server)
    dspy.configure(lm=lm)
    for run in options.runs:
        if not (path := options.results / f"{run}.json").exists():
            path.write_text(json.dumps(measure(run, options.data, options.concurrency), indent=2), encoding="utf-8")
        print(run, path.read_text(encoding="utf-8"))
    print(f"Milliseconds a query, in a pool of 100,000: {search_milliseconds()}")


if __name__ == "__main__":
    main()
