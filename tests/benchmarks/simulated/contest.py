"""One optimiser's run in one world."""

import time
from functools import partial

import dspy

from hmaw.optimizers import MASGEPA, MASMIPRO
from hmaw.testing import ScriptedLM
from tests.benchmarks.simulated import task, worlds
from tests.benchmarks.simulated.shortcut import shortcut
from tests.benchmarks.simulated.truth import true_score
from tests.benchmarks.simulated.writer import Writer

VALIDATION = 50  # For stock GEPA, which needs a split. Stock MIPROv2 makes its own.
VOTES = ("independent", "decentralized")  # Their replicas share one prompt for stock, which then tunes them together.


def run(optimizer, world, topology, size, seed, **options):
    team, model = worlds.build(world, topology, size, seed)
    if optimizer.startswith("stock") and topology in VOTES:
        team = worlds.TOPOLOGIES[topology](task.Colour, size=size, shared=True)
    writer, rows, started = Writer(seed), task.rows(seed), time.process_time()
    reflector = ScriptedLM(writer)
    with (
        dspy.context(lm=ScriptedLM(model, cache=True), disable_history=True),
        shortcut(model),
    ):
        result = optimised(optimizer, team, rows, reflector, seed, 1, **options)
    found = {"calls": model.calls + writer.calls, "tokens": model.tokens + writer.tokens}
    found |= {"gain": true_score(result, model) - true_score(team, model), "cpu": time.process_time() - started}
    if (report := result.report) and report.after:
        gain = true_score(report.challenger, model) - true_score(team, model)
        found |= {"challenger": gain, "covered": report.gain_ci[0] <= gain <= report.gain_ci[1]}
    return found


def optimised(optimizer, team, rows, reflector, seed, concurrency, selection="pareto", **options):
    if optimizer == "stock GEPA":
        stock = dspy.GEPA(
            task.metric,
            auto="light",
            reflection_lm=reflector,
            candidate_selection_strategy=selection,
            num_threads=concurrency,
            seed=seed,
        )
        return stock.compile(team, trainset=rows[VALIDATION:], valset=rows[:VALIDATION])
    if optimizer == "stock MIPRO":
        stock = dspy.MIPROv2(_score, auto="light", prompt_model=reflector, num_threads=concurrency, seed=seed)
        return stock.compile(team, trainset=rows)
    # The simulated model gains nothing from a demonstration's likeness to its query, so no pool is tried.
    kind = {"MASGEPA": MASGEPA, "MASMIPRO": partial(MASMIPRO, embedder=None)}[optimizer]
    ours = kind(task.metric, reflection_model=reflector, seed=seed, concurrency=concurrency, **options)
    return ours.compile(team, trainset=rows)


def _score(example, prediction, trace=None):
    """Stock bootstrapping takes any `Prediction` for a success, so it gets the bare number."""
    return task.metric(example, prediction).score
