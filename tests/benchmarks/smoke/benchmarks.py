"""Two rows of each benchmark that needs no sandbox, through a two-layer hierarchy on the embedded model.

    python -m tests.benchmarks.smoke.benchmarks FOLDER

FOLDER holds a folder of upstream files for each benchmark, under its name. GPQA's authors ask that its questions not be
republished, so it runs on invented rows. Replies are cut short to save time, so this shows that each benchmark runs,
and measures nothing.
"""

import csv
import sys
import tempfile
from pathlib import Path

import dspy

import hmaw
from hmaw.evals import evaluate, load_benchmark

# The longest reply, in tokens.
BENCHMARKS = {"gsm8k": 120, "math": 120, "ciar": 120, "medqa": 24, "gpqa": 24, "banking77": 24, "hotpotqa": 48}
BENCHMARKS |= dict.fromkeys(("atlas", "fed", "education", "codenet"), 40)


def invented_gpqa(path):
    header = ["Question", "Correct Answer", *(f"Incorrect Answer {number}" for number in (1, 2, 3))]
    rows = [[f"What is {n} squared?", n * n, 2 * n, n * n + 1, n * n - 1] for n in range(3, 13)]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def main(folder, scratch):
    for name, tokens in BENCHMARKS.items():
        benchmark = load_benchmark(name, invented_gpqa(scratch / "gpqa.csv") if name == "gpqa" else folder / name)
        rows = sorted(benchmark.sample(10), key=lambda row: len(str(row.inputs())))[:2]
        with dspy.context(lm=hmaw.lm("local", max_tokens=tokens)):
            report = evaluate(hmaw.Hierarchy(benchmark.signature, depth=2, guidance_tokens=16), rows)
        print(f"{name}: {report}; {report.seconds:.0f} s")
        for row in report.to_records():
            print(f"    {row['score']}: {row['prediction'] or row['error']!r}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
