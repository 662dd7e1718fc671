"""`MASGEPA` beside stock `dspy.GEPA` in simulated worlds of rules to learn, at 600 calls.

    python -m tests.benchmarks.quality.rule_worlds RESULTS.jsonl

Every figure that it prints is simulated. Runs that RESULTS.jsonl already holds are not run again.
"""

import sys
from itertools import product

from tests.benchmarks.simulated.jobs import results_of  # isort: skip (It sets the environment.)
import dspy

from hmaw.optimizers import MASGEPA
from hmaw.testing import ScriptedLM
from tests.benchmarks.simulated.rules import WORLDS, World
from tests.benchmarks.simulated.shortcut import without_threads
from tests.benchmarks.simulated.tables import mean, points, table, where

CALLS, SEEDS = 600, range(5)
# Stock's selection, its validation rows for one agent, and its minibatch. Its best in each world is reported.
STOCK = (("pareto", 30, 3), ("current_best", 30, 3), ("current_best", 10, 3), ("current_best", 20, 8))


def run(world, seed, stock=None):
    task = World(world, seed)
    team, rows = task.team(), task.rows()
    agents, writer = ScriptedLM(task.agent, cache=True), ScriptedLM(task.writer)

    def calls():
        return len(agents.requests) + len(writer.requests)

    with dspy.context(lm=agents, disable_history=True), without_threads():
        if stock:
            selection, validation, minibatch = stock[0], stock[1] // task.agents, stock[2]
            gepa = dspy.GEPA(
                task.metric,
                max_metric_calls=10 * CALLS,
                reflection_lm=writer,
                candidate_selection_strategy=selection,
                reflection_minibatch_size=minibatch,
                component_selector="all",  # Its default, one agent at a time, cannot gain where two must change.
                num_threads=1,
                seed=seed,
                gepa_kwargs={"stop_callbacks": [lambda _: calls() >= CALLS]},
            )
            result = gepa.compile(team, trainset=rows[validation:], valset=rows[:validation])
        else:
            ours = MASGEPA(task.metric, max_calls=CALLS, reflection_model=writer, seed=seed, concurrency=1)
            result = ours.compile(team, trainset=rows)
    lost = sum(
        line not in result.agents[name].instructions
        for name, agent in team.agents.items()
        for line in agent.instructions.splitlines()
    )
    return {"gain": task.true_score(result) - task.true_score(team), "calls": calls(), "lost": lost}


def main(path):
    grid = [{"world": world, "seed": seed} for world, seed in product(WORLDS, SEEDS)]
    ours = results_of(run, grid, path)
    stocks = [results_of(run, [job | {"stock": list(stock)} for job in grid], path) for stock in STOCK]
    rows = []
    for world in WORLDS:
        best = max((where(runs, world=world) for runs in stocks), key=lambda runs: mean(runs, "gain"))
        own = where(ours, world=world)
        settings = "{}, {} rows, {} at a time".format(*best[0]["stock"])
        sides = [cell for runs in (best, own) for cell in (points(runs), f"{mean(runs, 'calls'):.0f}")]
        rows.append([world, settings, *sides, sum(run["lost"] for run in own)])
    table("True gain", ["", "Stock's best", "Stock GEPA", "Calls", "MASGEPA", "Calls", "Seed lines lost"], rows)


if __name__ == "__main__":
    main(sys.argv[1])
