"""Two rows of each benchmark that needs no sandbox, through a two-layer hierarchy on the embedded model.

    python tests/perf/benchmarks.py FOLDER

FOLDER holds a folder of upstream files for each benchmark, under its name. Replies are cut short to save time, so this
shows that each benchmark runs, and measures nothing.
"""

import sys
from pathlib import Path

import dspy

import hmaw
from hmaw.evals import evaluate, load_benchmark

# The longest reply, in tokens.
BENCHMARKS = {"gsm8k": 120, "math": 120, "ciar": 120, "medqa": 24, "gpqa": 24, "banking77": 24, "hotpotqa": 48}
BENCHMARKS |= dict.fromkeys(("atlas", "fed", "education", "codenet"), 40)


def main(folder):
    for name, tokens in BENCHMARKS.items():
        try:
            benchmark = load_benchmark(name, folder / name)
        except hmaw.InputError as error:
            print(f"{name}: {error}")
            continue
        rows = sorted(benchmark.sample(10), key=lambda row: len(str(row.inputs())))[:2]
        with dspy.context(lm=hmaw.lm("local", max_tokens=tokens)):
            report = evaluate(hmaw.Hierarchy(benchmark.signature, depth=2, guidance_tokens=16), rows)
        print(f"{name}: {report}; {report.seconds:.0f} s")
        for row in report.to_records():
            print(f"    {row['score']}: {row['prediction'] or row['error']!r}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
