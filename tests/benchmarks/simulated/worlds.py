"""Worlds for the optimisers. In each, whatever the topology and size, the seed team's true score is 60%.

Headroom is a weakness on a few topics, which one agent holds or several do. Replicas cannot be told apart by their
requests, so in a vote they all hold it. One unit of harm to any role costs the seed team 3 points.
"""

import random
from dataclasses import replace
from functools import partial

from scipy.optimize import brentq

import hmaw
from tests.benchmarks.simulated.model import Model
from tests.benchmarks.simulated.task import TOPICS, Colour
from tests.benchmarks.simulated.truth import prompts_of, true_score

SEED_SCORE, UNIT = 0.6, 0.03
TOPOLOGIES = {
    "independent": hmaw.Independent,
    "sequential": hmaw.Sequential,
    "centralized": hmaw.Centralized,
    "decentralized": hmaw.Decentralized,
}
# Points of headroom, the topics that it lies in, and the most agents that hold it.
WORLDS = {
    "much, one": (0.24, 4, 1),
    "much, several": (0.24, 4, 4),
    "little, one": (0.08, 2, 1),
    "little, several": (0.08, 2, 2),
    "none": (0, 0, 1),
    "harmful": (0, 0, 1),
}


def build(world, topology, size, seed):
    """A seed team, and the model that it runs on."""
    headroom, count, most = WORLDS[world]
    rng = random.Random(f"{world} {topology} {size} {seed}")
    team = TOPOLOGIES[topology](Colour, size=size)
    model = Model(repair=0.2 / (size - 1), always_harmful=world == "harmful", seed=seed)
    prompts = prompts_of(team, model)
    roles = list(dict.fromkeys(prompt.role for prompt in prompts.values()))
    holders = rng.sample(roles, min(most, len(roles)))
    weak = {topic: holders[at % len(holders)] for at, topic in enumerate(rng.sample(TOPICS, count))}
    if topology == "centralized":
        workers = rng.sample(roles[1:], size - 1)
        model.specialists = {topic: workers[at % len(workers)] for at, topic in enumerate(TOPICS)}
        model.specialists |= {topic: holder for topic, holder in weak.items() if holder != "manager"}

    def solve(assign, target, low=0.0, **options):
        def miss(value):
            assign(value)
            return true_score(team, model, **{"prompts": prompts} | options) - target

        assign(brentq(miss, low, 6, xtol=1e-4) if miss(low) * miss(6) < 0 else 0.1)  # Some workers never matter.

    solve(partial(setattr, model, "skill"), SEED_SCORE + headroom, low=-3, topics=TOPICS[:1])
    for topic, holder in weak.items():
        target = SEED_SCORE + headroom - headroom * len(TOPICS) / count
        solve(partial(model.weaknesses.__setitem__, (holder, topic)), target, topics=[topic])
    for role in roles:
        harmed = {name: replace(prompt, harm=float(prompt.role == role)) for name, prompt in prompts.items()}
        solve(partial(model.units.__setitem__, role), SEED_SCORE - UNIT, prompts=harmed)
    return team, model
