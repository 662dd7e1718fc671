"""How often `explain` traces a planted fault to its agent, and what that costs. The models are simulated.

    python -m tests.benchmarks.quality.blame [--rows 40] [--seeds 1] [--budget 2] [--sampling-only]

Each world is a team of one shape, with a fault planted in one agent on 30% of the rows. Transcripts do not give the
fault away: advisers write a code that only their teammates can read, and an item's route cannot be guessed. In a
world that samples, the answering agents also slip on 20% of their turns, and a row that fails only so is theirs.
The reflector's replies cannot be read, so it is no help. --budget is the calls, as a multiple of the evaluation's.
"""

import argparse
import os
import random
import re
import tempfile
import warnings
from collections import Counter

os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", HMAW_HOME=tempfile.mkdtemp())

import dspy

import hmaw
from hmaw.evals import explain
from hmaw.testing import ScriptedLM

COLOURS = ["red", "green", "blue", "grey"]
SIGNATURE = f"item -> colour: Literal{COLOURS}"
FAULTY_SHARE, SLIP = 0.3, 0.2


class Desk(hmaw.Team):
    """A router and three specialists, each of which knows only its own items."""

    def __init__(self):
        super().__init__(SIGNATURE)
        self.router = hmaw.Agent("item -> desk: Literal['a', 'b', 'c']", name="router")
        self.desks = {desk: hmaw.Agent(SIGNATURE, name=f"desk_{desk}") for desk in "abc"}

    def forward(self, item):
        route = self.router(item=item)
        return self.desks[route.desk](item=item, reads=[route])


SHAPES = {
    "hierarchy": lambda: hmaw.Hierarchy(SIGNATURE),
    "router": Desk,
    "pipeline": lambda: hmaw.Sequential(SIGNATURE, size=4),
    "debate": lambda: hmaw.Debate(SIGNATURE, rounds=2, stop_when_settled=False),
    "manager": lambda: hmaw.Centralized(SIGNATURE, size=4, rounds=1),
}


class World:
    """The script of every agent in a team whose `culprit` is at fault on some rows."""

    def __init__(self, shape, culprit, samples, seed, rows):
        self.team, self.culprit, self.slip, self.rng = SHAPES[shape](), culprit, SLIP * samples, random.Random(seed)
        for name, agent in self.team.agents.items():
            agent.role = f"[{name}] {agent.role}"
        self.colours = [self.rng.choice(COLOURS) for _ in range(rows)]
        self.desks = [self.rng.choice("abc") for _ in range(rows)]
        theirs = [n for n in range(rows) if not culprit.startswith("desk") or culprit == f"desk_{self.desks[n]}"]
        self.faulty = set(self.rng.sample(theirs, min(len(theirs), round(FAULTY_SHARE * rows))))
        self.rows = [dspy.Example(item=f"item {n}", colour=c).with_inputs("item") for n, c in enumerate(self.colours)]

    def __call__(self, chat):
        if not (speaker := re.match(r"\[(.*?)\]", chat.system)):
            return "I cannot tell."
        name, number = speaker[1], int(re.search(r"item (\d+)", chat.last)[1])
        errs, is_misled = name == self.culprit and number in self.faulty, "code 13" in chat.last
        if name == "router":
            return {"desk": "abc"["abc".index(self.desks[number]) - errs]}
        if "- workers" in chat.system:
            return {"tasks": "Look.", "workers": []}
        if "- colour" not in chat.system and "only the colour" not in chat.system:
            return "Use code 13." if errs or is_misled else "Use code 7."
        is_lost = name.startswith("desk") and name != f"desk_{self.desks[number]}"
        place = COLOURS.index(self.colours[number]) - (errs or is_misled or is_lost)
        if self.rng.random() < self.slip:
            place = self.rng.choice([other for other in range(4) if other != place % 4])
        return {"colour": COLOURS[place]}

    def at_fault(self, outcome):
        is_planted = int(outcome.example.item.split()[1]) in self.faulty
        return self.culprit if is_planted else outcome.transcript[-1].agent


def measure(world, budget):
    lm = ScriptedLM(world, temperature=1.0 if world.slip else None)
    with dspy.context(lm=lm):
        calls = len(world.rows) * len(world.team(item="item 0").transcript)
        report = explain(world.team, world.rows, concurrency=1, max_calls=None if budget == 2 else budget * calls)
    truths = [(world.at_fault(cause.outcome), cause) for cause in report.causes]
    erring = {truth for truth, _ in truths}
    upstream = {
        name: blame.caused for name, blame in report.agents.items() if name == world.culprit or name not in erring
    }
    return Counter(
        worlds=1,
        found=max(upstream, key=upstream.get) == world.culprit and upstream[world.culprit] > 0,
        failed=len(truths),
        right=sum(cause.agents == (truth,) for truth, cause in truths),
        faultless=sum(bool(set(cause.agents) - erring) for _, cause in truths),
        untraced=sum(not cause.agents for _, cause in truths),
    ), report.usage.calls / calls


def line(name, counts, costs):
    shares = [f"{counts[key] / counts['failed']:.1%}" for key in ("right", "faultless", "untraced")]
    cells = [name, f"{counts['found']} of {counts['worlds']}", counts["failed"], *shares, f"{max(costs):.2f}"]
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for flag, default in {"--rows": 40, "--seeds": 1, "--budget": 2}.items():
        parser.add_argument(flag, type=int, default=default)
    parser.add_argument("--sampling-only", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(
        "| Team | Culprit named | Failed rows | Right agent | A faultless one | No agent | Most calls, in evaluations |"
    )
    print("|---" * 7 + "|")
    total, all_costs = Counter(), []
    for samples in (False, True)[options.sampling_only :]:
        for shape, build in SHAPES.items():
            counts, costs = Counter(), []
            for seed in range(options.seeds):
                for place, culprit in enumerate(build().agents):
                    found, cost = measure(
                        World(shape, culprit, samples, 10 * seed + place, options.rows), options.budget
                    )
                    counts.update(found)
                    costs.append(cost)
            line(shape + ", sampling" * samples, counts, costs)
            total.update(counts)
            all_costs += costs
    line("All", total, all_costs)


if __name__ == "__main__":
    main()
