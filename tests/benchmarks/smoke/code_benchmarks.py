"""The two shortest rows of each benchmark of code and tool use, through a two-agent team on the embedded model.

    python -m tests.benchmarks.smoke.code_benchmarks DATA [NAME ...]

DATA is a folder with a copy of each benchmark's data. SWE-bench's one row is the small repository that its tests make.
This shows that the parts work together, and measures no ability.
"""

import runpy
import sys
import tempfile
import time
from pathlib import Path

import dspy

import hmaw
from hmaw._util.text import clip, to_text
from hmaw.evals import evaluate, load_benchmark

# Each benchmark's data within DATA, and the longest reply in tokens.
RUNS = {
    "bfcl": ("bfcl/v3/BFCL_v3_simple.json", 64),
    "apibank": ("apibank/lv1-lv2-samples/level-1-given-desc", 64),
    "livecodebench": ("livecodebench/problems_with_tests.jsonl", 160),
    "apps": ("apps", 160),
    "toolhop": ("toolhop", 64),
    "swebench": (None, 96),
}
SWEBENCH_TESTS = Path(__file__).parents[2] / "evals" / "benchmarks" / "test_swebench.py"


def length(row):
    tools = [function.schema for function in row.functions] if isinstance(row.get("functions"), list) else []
    return len(to_text([row.inputs().toDict(), tools]))


def main(data, names, scratch):
    print("| Benchmark | Rows | Right | Model calls | Tool calls | Seconds |")
    for name in names:
        path, tokens = RUNS[name]
        source = {"data": data / path} if path else runpy.run_path(SWEBENCH_TESTS)["instance"](scratch)
        benchmark = load_benchmark(name, **source)
        rows = sorted(benchmark.rows, key=length)[:2]
        team, started = hmaw.Hierarchy(benchmark.signature, depth=2, guidance_tokens=24), time.monotonic()
        team.agents["worker"].tool_steps = 3
        with dspy.context(lm=hmaw.lm("local", max_tokens=tokens, temperature=0, cache=False)):
            report = evaluate(team, rows, benchmark.metric, concurrency=1)
        tool_calls = [call for row in report.rows for turn in row.transcript for call in turn.tool_calls]
        print(
            f"| {name} | {', '.join(row.id for row in rows)} | {report.score * report.n:.0f} of {report.n} "
            f"| {report.usage.calls} | {len(tool_calls)} | {time.monotonic() - started:.0f} |",
            flush=True,
        )
        for row in report.rows:
            print(row.transcript, clip(row.feedback, 400), sep="\n", file=sys.stderr)
        print(*tool_calls, sep="\n", file=sys.stderr)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), sys.argv[2:] or list(RUNS), folder)
