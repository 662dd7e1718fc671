"""hmaw's optimisers beside stock `dspy.GEPA` and `dspy.MIPROv2`, in simulated worlds where most changes do harm.

    python -m tests.benchmarks.quality.optimizers RESULTS.jsonl

Every figure that it prints is simulated. Runs that RESULTS.jsonl already holds are not run again.
"""

import sys
from itertools import product

from tests.benchmarks.simulated.jobs import results_of  # isort: skip (It sets the environment.)
from tests.benchmarks.simulated.contest import run
from tests.benchmarks.simulated.tables import mean, points, table, where
from tests.benchmarks.simulated.worlds import TOPOLOGIES, WORLDS

SIZE = 4
HEADROOM = [world for world, (points, *_) in WORLDS.items() if points]
BARREN = [world for world in WORLDS if world not in HEADROOM]
BARREN_SEEDS, BARREN_CALLS = range(4), 1500
SELECTIONS = ("pareto", "current_best")
SETTING = ("world", "topology", "size", "seed")


def jobs(optimizer, settings, **options):
    return [{"optimizer": optimizer} | {key: each[key] for key in SETTING} | options for each in settings]


def within_calls_of(optimizer, peers):
    """The peer's settings, each with the calls that the peer was billed for there."""
    return [job for peer in peers for job in jobs(optimizer, [peer], max_calls=peer["calls"])]


def harm(runs, key="gain"):
    return f"{sum(run.get(key, 0) < -0.02 for run in runs)} of {len(runs)}"


def main(path):
    def results(wanted):
        return results_of(run, wanted, path)

    settings = [
        {"world": world, "topology": topology, "size": SIZE, "seed": seed}
        for (seed, world), topology in product(enumerate(HEADROOM), TOPOLOGIES)
    ]
    stocks = [results(jobs("stock GEPA", settings, selection=selection)) for selection in SELECTIONS]
    gepa = max(stocks, key=lambda runs: mean(runs, "gain"))
    mipro = results(jobs("stock MIPRO", settings))
    ours = {
        "MASGEPA": results(within_calls_of("MASGEPA", gepa)),
        "MASMIPRO": results(within_calls_of("MASMIPRO", mipro)),
    }
    everyone = {f"Stock GEPA, {gepa[0]['selection']}": gepa, "Stock MIPROv2": mipro} | ours
    rows = []
    for name, runs in everyone.items():
        gains = [points([run for run in runs if run["world"].startswith(size)]) for size in ("much", "little")]
        rows.append([name, *gains, harm(runs), f"{mean(runs, 'calls'):,.0f}"])
    table("True gain, within stock's calls", ["", "Much headroom", "Little", "Over 2 points worse", "Calls"], rows)

    grid = [dict(zip(SETTING, each, strict=True)) for each in product(BARREN, TOPOLOGIES, [SIZE], BARREN_SEEDS)]
    barren = results([job for name in ours for job in jobs(name, grid, max_calls=BARREN_CALLS)])
    rows = [
        [name, *(harm(where(barren, world=world), key) for world in BARREN)]
        for name, key in (("Both optimisers", "gain"), ("The same, without confirmation", "challenger"))
    ]
    table("Runs that ship a team over 2 points worse", ["", *BARREN], rows)
    measured = [each for runs in (*ours.values(), barren) for each in runs if "covered" in each]
    print(
        f"\nThe interval holds the challenger's true gain in {mean(measured, 'covered'):.1%} of {len(measured)} runs."
    )


if __name__ == "__main__":
    main(sys.argv[1])
