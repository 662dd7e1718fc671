"""`TeamSearch` beside evaluating every design on every row, and a fitted `Cascade` beside its costly member.

    python -m tests.benchmarks.quality.team_search RESULTS.jsonl

Every figure that it prints is simulated. Runs that RESULTS.jsonl already holds are not run again.
"""

import sys
from statistics import fmean

from tests.benchmarks.simulated.jobs import results_of  # isort: skip (It sets the environment.)
import dspy

import hmaw
from hmaw.optimizers import CascadeFitter, TeamSearch
from hmaw.testing import ScriptedLM
from tests.benchmarks.simulated import task
from tests.benchmarks.simulated.model import Model
from tests.benchmarks.simulated.shortcut import shortcut
from tests.benchmarks.simulated.tables import mean, points, table, where
from tests.benchmarks.simulated.truth import cascade_truth, true_score
from tests.benchmarks.simulated.worlds import TOPOLOGIES
from tests.benchmarks.simulated.writer import Writer

SEEDS, SIZES, ROWS = range(20), (2, 4, 10), 300
WORLDS = {
    "votes help": {"skill": 0.35, "shared": 0.25, "repair": 0.05},
    "checking helps": {"skill": 0.25, "shared": 0.5, "repair": 0.6, "spoil": 0.1},
    "teams add nothing": {"skill": 0.0, "repair": 0.5, "spoil": 0.5},
}
MOSTLY_EASY = {"skill": 1.1, "shared": 0.6}


def designs():
    """Every topology at every size, one agent, and self-consistency at each of their costs, with those costs."""
    calls = {"independent": lambda n: n, "sequential": lambda n: n, "centralized": lambda n: n + 2}
    teams = {
        kind(task.Colour, size=n): calls.get(name, lambda n: 2 * n)(n)
        for name, kind in TOPOLOGIES.items()
        for n in SIZES
    }
    return {hmaw.Single(task.Colour): 1, **teams} | {
        hmaw.SelfConsistency(task.Colour, size=n): n for n in {*teams.values()}
    }


def choose(way, world, seed):
    model, writer, rows, everyone = Model(**WORLDS[world], seed=seed), Writer(seed), task.rows(seed, ROWS), designs()
    exhaustive = ROWS * sum(everyone.values())
    with dspy.context(lm=ScriptedLM(model, cache=True), disable_history=True), shortcut(model):
        if way == "every design on every row":
            scores = {
                team: fmean(team(question=row.question).answer == row.answer for row in rows) for team in everyone
            }
            chosen, calls = max(scores, key=scores.get), exhaustive
        else:
            space = {
                "teams": list(TOPOLOGIES),
                "sizes": SIZES,
                "rounds": [2],
                "protocols": ["freeform"],
                "agreements": [None],
            }
            search = TeamSearch(
                task.metric, max_calls=exhaustive // 3, reflection_model=ScriptedLM(writer), seed=seed, **space
            )
            chosen, calls = search.compile(hmaw.Single(task.Colour), trainset=rows), model.calls + writer.calls
    short = true_score(chosen, model) - max(true_score(team, model) for team in everyone)
    return {"short": short, "is_single": type(chosen) is hmaw.Single, "share": calls / exhaustive}


def fit(peers, seed):
    model = Model(**MOSTLY_EASY, seed=seed)
    costly = hmaw.Decentralized(task.Colour, size=peers)
    with dspy.context(lm=ScriptedLM(model, cache=True), disable_history=True), shortcut(model):
        fitter = CascadeFitter(task.metric, seed=seed)
        fitted = fitter.compile(hmaw.Cascade(task.Colour, costly=costly), trainset=task.rows(seed, ROWS))
    score, calls = cascade_truth(fitted, model)
    return {"gain": score - true_score(costly, model), "share": calls / costly.calls_per_query}


def count(runs, test):
    return f"{sum(map(test, runs))} of {len(runs)}"


def main(path):
    ways = ("TeamSearch", "every design on every row")
    runs = results_of(
        choose, [{"way": way, "world": world, "seed": seed} for way in ways for world in WORLDS for seed in SEEDS], path
    )
    rows = []
    for world in WORLDS:
        for way in ways:
            own = where(runs, world=world, way=way)
            hits = count(own, lambda run: run["short"] >= -0.02), count(own, lambda run: run["is_single"])
            rows.append([world, way, *hits, points(own, "short"), f"{mean(own, 'share'):.0%}"])
    table("The design chosen", ["World", "", "Within 2 points", "One agent", "From the best", "Calls"], rows)

    runs, rows = results_of(fit, [{"peers": peers, "seed": seed} for peers in (4, 10) for seed in SEEDS], path), []
    for peers in (4, 10):
        own = where(runs, peers=peers)
        both = count(own, lambda run: run["share"] <= 0.5 and run["gain"] >= -0.01)
        rows.append([f"{peers} peers, {2 * peers} calls", f"{mean(own, 'share'):.0%}", points(own), both])
    table("A fitted cascade, where most rows are easy", ["Costly member", "Calls", "Gain", "Half, for 1 point"], rows)


if __name__ == "__main__":
    main(sys.argv[1])
