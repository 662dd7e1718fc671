"""`MASGEPA` beside stock `dspy.GEPA`, at equal calls, on `local/3b` and real rows.

    python tests/perf/real_tasks.py DATA RESULTS [--tasks ...] [--runs ...] [--llama-server URL]

DATA holds the rows (see real/tasks.py). RESULTS is a folder for each run's scores and prompts, and for the cache of
replies, so a benchmark that was stopped goes on from where it was. Calls are those that an empty cache would have sent.
The same model runs the team and reflects. Only instructions change.
"""

import argparse
import json
import logging
import os
from pathlib import Path
from statistics import fmean

os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", MLFLOW_DISABLE_TELEMETRY="true")

import dspy
from real import server
from real.tasks import NAMES, load_task

import hmaw
from hmaw.evals import compare
from hmaw.models.gated import GatedLM
from hmaw.optimizers import MASGEPA

MODEL, CALLS = "local/3b", 200
REFLECTION = {"temperature": 0.7, "max_tokens": 512}
STOCK_VALIDATION_ROWS = 25  # For one agent. A team of two gets half as many, so that it can try as many candidates.
RUNS = ("stock-pareto", "stock-current_best", "ours-200", "ours-100", "ours-40")


def stock(task, selection, reflector, gate, concurrency):
    """Stock checks its budget between iterations, so it may finish the one that passes it."""
    rows = STOCK_VALIDATION_ROWS // task.seed.calls_per_query
    gepa = dspy.GEPA(
        task.metric,
        max_metric_calls=10 * CALLS,
        reflection_lm=GatedLM(reflector),
        candidate_selection_strategy=selection,
        add_format_failure_as_feedback=True,
        num_threads=concurrency,
        gepa_kwargs={"stop_callbacks": [lambda _: gate.nominal_calls >= CALLS]},
    )
    return gepa.compile(task.seed, trainset=task.train[rows:], valset=task.train[:rows])


def measure(task, run, reflector, concurrency):
    side, _, option = run.partition("-")
    with hmaw.limits() as gate:
        if side == "stock":
            result = stock(task, option, reflector, gate, concurrency)
        else:
            ours = MASGEPA(
                task.metric, max_calls=int(option), reflection_model=reflector, concurrency=concurrency, progress=True
            )
            result = ours.compile(task.seed, trainset=task.train)
    tested = compare(result, task.seed, task.test, metric=task.metric, concurrency=max(2, concurrency))
    return {
        "calls": gate.nominal_calls,
        "tokens": gate.worth.input_tokens + gate.worth.output_tokens,
        "seed": tested.against.score,
        "gain": tested.gain,
        "gain_ci": tested.gain_ci,
        "report": str(result.report) if side == "ours" else None,
        "instructions": {name: agent.instructions for name, agent in result.agents.items()},
    }


def print_table(folder):
    print(f"| Test gain, in points | Seed | {' | '.join(RUNS)} |\n|{'---|' * (len(RUNS) + 2)}")
    found = {path.stem: json.loads(path.read_text(encoding="utf-8")) for path in folder.glob("*.json")}
    for name in NAMES:
        results = [found.get(f"{name}.{run}") for run in RUNS]
        if any(results):
            print(f"| {name} | {next(filter(None, results))['seed']:.1%} | {' | '.join(map(cell, results))} |")
    columns = [[found.get(f"{name}.{run}") for name in NAMES] for run in RUNS]
    means = [f"{100 * fmean(each['gain'] for each in column):+.1f}" if all(column) else "" for column in columns]
    print(f"| mean | | {' | '.join(means)} |")


def cell(result):
    if result is None:
        return ""
    low, high = result["gain_ci"]
    return f"{100 * result['gain']:+.0f} ({100 * low:+.0f} to {100 * high:+.0f}), {result['calls']} calls"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--tasks", nargs="*", choices=NAMES, default=NAMES)
    parser.add_argument("--runs", nargs="*", choices=RUNS, default=RUNS)
    parser.add_argument("--llama-server", help=server.HELP)
    parser.add_argument("--concurrency", type=int, default=1, help="Raise it for a server with several slots.")
    options = parser.parse_args()
    options.results.mkdir(exist_ok=True)
    os.environ["HMAW_HOME"] = str(options.results / "home")
    logging.getLogger("dspy").setLevel(logging.WARNING)
    lm = server.local_lm(MODEL, options.llama_server)
    dspy.configure(lm=lm)
    for name in options.tasks:
        for run in options.runs:
            if not (path := options.results / f"{name}.{run}.json").exists():
                result = measure(load_task(name, options.data), run, lm.copy(**REFLECTION), options.concurrency)
                path.write_text(json.dumps(result, indent=2, ensure_ascii=False), encoding="utf-8")
    print_table(options.results)


if __name__ == "__main__":
    main()
