"""How often a study's 95% intervals hold the truth, and its test finds a gain that is not there, in simulated worlds.

python -m tests.benchmarks.quality.seeds [TRIALS]
"""

import sys

import numpy as np

from hmaw.evals.studies.pooling import Sample, p_value, pooled_gain

ROWS, BEFORE, GAIN = 100, 0.5, 0.12
NOISE = 0.2  # The share of rows whose difficulty each run draws again.
WORLDS = {  # Each seed's true gain, about a mean.
    "seeds alike": lambda rng, mean, seeds: np.full(seeds, mean),
    "seeds differ by 5 points": lambda rng, mean, seeds: rng.normal(mean, 0.05, seeds),
    "seeds differ by 10 points": lambda rng, mean, seeds: rng.normal(mean, 0.1, seeds),
    "half the seeds gain nothing": lambda rng, mean, seeds: 2 * mean * rng.integers(2, size=seeds),
}


def differences(rng, gains):
    shape = 2, len(gains), ROWS
    after, before = np.where(rng.random(shape) < NOISE, rng.random(shape), rng.random(ROWS))
    table = (after < BEFORE + gains[:, None]) * 1.0 - (before < BEFORE)
    return [Sample("task", seed, dict(enumerate(own))) for seed, own in enumerate(table.tolist())]


def measure(world, seeds, trials):
    rng, covered, false_gains = np.random.default_rng(0), 0, 0
    for _ in range(trials):
        low, high = pooled_gain(differences(rng, world(rng, GAIN, seeds)))[1]
        covered += low <= GAIN <= high
        false_gains += p_value(differences(rng, world(rng, 0.0, seeds))) <= 0.05
    return f"{covered / trials:.0%} ({false_gains / trials:.0%})"


if __name__ == "__main__":
    trials = int(sys.argv[1]) if sys.argv[1:] else 400
    print("Simulated coverage (and false gains), with 1, 2, 3 and 5 seeds")
    for name, world in WORLDS.items():
        print(name, *(measure(world, seeds, trials) for seeds in (1, 2, 3, 5)), sep=" | ", flush=True)
