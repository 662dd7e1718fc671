"""hmaw's optimisers beside DSPy's, at equal calls, on `local/3b` and real rows.

    python -m tests.benchmarks.quality.real_tasks DATA RESULTS [TASK:OPTIMISER[:SEED] ...] [--relay FOLDER]

DATA holds the rows (see real/tasks.py). RESULTS is a folder for each run's scores and prompts, and for the model's
replies, so a benchmark that was stopped goes on from where it was. Calls are those that an empty cache would have sent.
The team's own model reflects, unless --relay names a folder through which another answers (see real/server.py).
"""

import argparse
import json
import logging
import os
from functools import partial
from pathlib import Path
from unittest.mock import patch

os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", MLFLOW_DISABLE_TELEMETRY="true")

import dspy

import hmaw
from hmaw.evals import compare, evaluate
from hmaw.models.stores.freshness import fresh_replies
from hmaw.optimizers import MASGEPA, MASMIPRO
from hmaw.optimizers.proposers.labels import AgentLabels
from hmaw.optimizers.search.state import SearchState
from tests.benchmarks.quality.real import peers, server
from tests.benchmarks.quality.real.agentgrad import agentgrad
from tests.benchmarks.quality.real.tasks import load_task, tool_of

MODEL = "local/3b"
REFLECTION = {"temperature": 0.7, "max_tokens": 512}


def ours(kind, task, reflector, gate, calls, seed, concurrency):
    options = {"reflection_model": reflector, "seed": seed, "concurrency": concurrency, "progress": True}
    with patch.object(SearchState, "start", autospec=True, side_effect=SearchState.start) as start:
        result = kind(task.metric, max_calls=calls, **options).compile(task.seed, trainset=task.train)
    result.first_gain = next((trial for trial in start.call_args.args[0].trials[1:] if trial.improved), None)
    return result


def without_labels(*arguments):
    """`MASGEPA`, finding no labels for the agents that have none."""
    with patch.object(AgentLabels, "_can_label", return_value=False):
        return ours(MASGEPA, *arguments)


OPTIMISERS = {
    "stock": peers.stock_gepa,
    "stock-pareto": partial(peers.stock_gepa, selection="pareto"),
    "stock-wide": partial(peers.stock_gepa, minibatch=8, components="all"),
    "simba": peers.simba,
    "agentgrad": agentgrad,
    "gepa": partial(ours, MASGEPA),
    "gepa-unlabelled": without_labels,
    "mipro": partial(ours, MASMIPRO),
}


def measure(task, optimiser, reflector, seed, options):
    with hmaw.limits() as gate, fresh_replies():  # Each run is a trial of its own.
        result = OPTIMISERS[optimiser](task, reflector, gate, options.calls, seed, options.concurrency)
    found = {
        "calls": gate.nominal_calls,
        "best_curve": result.report and result.report.best_curve,
        "challenger": result.report and result.report.challenger and prompts_of(result.report.challenger),
        "report": result.report and str(result.report),
        "instructions": prompts_of(result),
    }
    if options.no_test:
        return found
    tested = compare(result, task.seed, task.test, metric=task.metric, concurrency=options.concurrency)
    found |= {"seed": tested.against.score, "score": tested.team.score, "gain_ci": tested.gain_ci}
    found["scores"] = [row.score for row in tested.team.rows]
    if optimiser == "gepa" and (trial := result.first_gain):
        early = evaluate(trial.candidate.program, task.test, metric=task.metric, concurrency=options.concurrency)
        found["first_gain"] = {"calls": trial.calls, "score": early.score}
    if "router" in result.agents:
        found["misrouted"] = [misrouted(side) for side in (tested.against, tested.team)]
    return found


def prompts_of(team):
    return {name: agent.instructions for name, agent in team.agents.items()}


def misrouted(evaluation):
    return sum(row.transcript[0].outputs.get("tool") != tool_of(row.example.call) for row in evaluation.rows)


def print_table(folder):
    print(
        "| Run | The seed | Test score | Gain's interval | Calls | Misrouted, before and after |\n" + "|---" * 6 + "|"
    )
    for path in sorted(folder.glob("*.json")):
        run = json.loads(path.read_text(encoding="utf-8"))
        if "score" in run:
            interval = " to ".join(f"{100 * end:+.0f}" for end in run["gain_ci"])
            scores = f"{run['seed']:.1%} | {run['score']:.1%}"
            print(f"| {path.stem} | {scores} | {interval} | {run['calls']} | {run.get('misrouted', '')} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("runs", nargs="*", help=f"The optimisers are {', '.join(OPTIMISERS)}.")
    parser.add_argument("--calls", type=int, default=240)
    parser.add_argument("--relay", type=Path, help="A folder for the reflector's requests and replies.")
    parser.add_argument("--no-test", action="store_true", help="Leave the test rows alone, as while developing.")
    parser.add_argument("--llama-server", help=server.HELP)
    parser.add_argument("--concurrency", type=int, default=1, help="Raise it for a server with several slots.")
    options = parser.parse_args()
    options.results.mkdir(exist_ok=True)
    os.environ["HMAW_HOME"] = str(options.results / "home")
    logging.getLogger("dspy").setLevel(logging.WARNING)
    lm = server.local_lm(MODEL, options.llama_server, options.results / "replies")
    dspy.configure(lm=lm)
    reflector = server.relayed_lm(options.relay) if options.relay else lm.copy(**REFLECTION)
    for run in options.runs:
        name, optimiser, seed = [*run.split(":"), "0"][:3]
        marks = ["relay"] * bool(options.relay) + ["untested"] * options.no_test
        path = options.results / ".".join([name, optimiser, seed, *marks, "json"])
        if not path.exists():
            task = load_task(name, options.data, int(seed))
            result = measure(task, optimiser, reflector, int(seed), options)
            path.write_text(json.dumps(result, indent=2, ensure_ascii=False), encoding="utf-8")
    print_table(options.results)


if __name__ == "__main__":
    main()
