"""hmaw's optimisers beside stock `dspy.GEPA` and `dspy.MIPROv2`, on a simulated model.

    python tests/perf/optimizers.py RESULTS.jsonl

Every figure that it prints is simulated. Runs that RESULTS.jsonl already holds are not run again.
"""

import sys
from itertools import product

from simulated.jobs import results_of  # isort: skip (It sets the environment.)
from simulated.ablations import PATCHES
from simulated.contest import run
from simulated.tables import mean, points, table, where
from simulated.worlds import TOPOLOGIES, WORLDS

SIZES, SEEDS = (2, 4, 10), range(20)
HEADROOM = [world for world, (points, *_) in WORLDS.items() if points]
SETTING = ("world", "topology", "size", "seed")
VOTES = ("independent", "decentralized")
MINOR = ("fresh rows", "second changes", "screening")  # Too small to show in the grid's 80 runs.
APPLIES_TO = {"credit": ("sequential", "centralized"), "replicas together": VOTES, "stand-in": VOTES}


def jobs(optimizer, settings, **options):
    return [{"optimizer": optimizer} | {key: each[key] for key in SETTING} | options for each in settings]


def at_share(optimizer, peers, share, **options):
    """The peer's settings, each with a share of the calls that the peer was billed for there."""
    return [
        job | {"max_calls": int(share * peer["calls"])} for peer in peers for job in jobs(optimizer, [peer], **options)
    ]


def ablation_jobs(mechanism, stock):
    """Runs in which it can matter."""
    if mechanism == "more samples":
        return at_share("MASGEPA", [each for each in stock if each["world"].startswith("little")], 1)
    if mechanism in MINOR:
        others = [(HEADROOM[seed % 2], topology, 4, seed) for topology in TOPOLOGIES for seed in range(100, 150)]
        return jobs("MASGEPA", [dict(zip(SETTING, each, strict=True)) for each in others], max_calls=2500)
    much = [each for each in stock if each["size"] >= 4 and each["world"].startswith("much")]
    return at_share(
        "MASGEPA", [each for each in much if each["topology"] in APPLIES_TO.get(mechanism, TOPOLOGIES)], 0.2
    )


def harm(runs, key="gain"):
    return f"{sum(run.get(key, 0) < -0.02 for run in runs)} of {len(runs)}" if runs else ""


def main(path):
    def results(wanted):
        return results_of(run, wanted, path)

    grid = [dict(zip(SETTING[1:], each, strict=True)) for each in product(TOPOLOGIES, SIZES, SEEDS)]
    settings = [each | {"world": HEADROOM[each["seed"] % len(HEADROOM)]} for each in grid]
    gepa = results(jobs("stock GEPA", settings))
    large = [each for each in gepa if each["size"] >= 4]
    shares = {"a fifth": results(at_share("MASGEPA", large, 0.2)), "half": results(at_share("MASGEPA", large, 0.5))}
    rows = []
    for topology in (*TOPOLOGIES, None):
        sides = [where(runs, topology=topology) if topology else runs for runs in (large, *shares.values())]
        spent = [f"{points(runs)} for {mean(runs, 'calls') / mean(sides[0], 'calls'):.0%}" for runs in sides[1:]]
        rows.append([topology or "all", points(sides[0]), *spent])
    table("With 4 or 10 agents, on a share of stock GEPA's calls", ["", "Stock GEPA", *shares], rows)

    rows = []
    for mechanism in PATCHES:
        wanted = ablation_jobs(mechanism, gepa)
        whole, cut = results(wanted), results([job | {"without": mechanism} for job in wanted])
        pairs = list(zip(cut, whole, strict=True))
        losses = [{key: one.get(key, 0) - other.get(key, 0) for key in ("gain", "challenger")} for one, other in pairs]
        rows.append([mechanism, len(wanted), points(whole), points(losses), points(losses, "challenger")])
    table("MASGEPA's ablations", ["Without", "Runs", "Gain with it", "Change in gain", "Before confirmation"], rows)

    mipro = results(jobs("stock MIPRO", settings))
    ours = {"MASGEPA": results(at_share("MASGEPA", gepa, 1)), "MASMIPRO": results(at_share("MASMIPRO", mipro, 1))}
    papers = {name: results(jobs(name, settings, preset="paper", confirm_rows=0)) for name in ours}
    everyone = {
        "Stock GEPA": gepa,
        "MASGEPA": ours["MASGEPA"],
        "MASGEPA, paper": papers["MASGEPA"],
        "Stock MIPROv2": mipro,
        "MASMIPRO": ours["MASMIPRO"],
        "MASMIPRO, paper": papers["MASMIPRO"],
    }
    rows = [
        [name, *(points(where(runs, topology=each)) for each in TOPOLOGIES)]
        + [f"{mean(runs, key):,.0f}" for key in ("calls", "tokens")]
        for name, runs in everyone.items()
    ]
    table("True gain, within stock's calls", ["", *TOPOLOGIES, "Calls", "Tokens"], rows)
    rows = [[name, *(points(where(runs, size=size)) for size in SIZES)] for name, runs in everyone.items()]
    table("True gain by size", ["", *SIZES], rows)
    rows = [[name, *(points(where(runs, world=world)) for world in HEADROOM)] for name, runs in everyone.items()]
    table("True gain by world", ["", *HEADROOM], rows)

    for turn, name in enumerate(ours):
        barren = [each | {"world": world} for each in grid[turn::2] for world in WORLDS if world not in HEADROOM]
        everyone[name] = ours[name] = ours[name] + results(jobs(name, barren))
    defaults = [each for runs in (*ours.values(), *shares.values()) for each in runs]
    rows = [[name, *(harm(where(runs, world=world)) for world in WORLDS)] for name, runs in everyone.items()]
    for name, key in (("Both defaults, at every budget", "gain"), ("The same, without confirmation", "challenger")):
        rows.append([name, *(harm(where(defaults, world=world), key) for world in WORLDS)])
    table("Runs that ship a team over 2 points worse", ["", *WORLDS], rows)
    measured = [each for each in defaults if "covered" in each]
    print(
        f"\nThe interval holds the challenger's true gain in {mean(measured, 'covered'):.1%} of {len(measured)} runs."
    )


if __name__ == "__main__":
    main(sys.argv[1])
