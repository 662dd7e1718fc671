"""How often `explain` traces a planted fault to its agent, and what that costs. The models are simulated.

    python -m tests.benchmarks.quality.blame [steady] [sampling] [held-out] [--rows 40] [--seeds 0 1 2] [--budget 2]

Each world is a team with a fault planted on 30% of the rows. A row that fails without it is the answering agent's.
The reflector's replies cannot be read, so it is no help. --budget is the calls, as a multiple of the evaluation's.

- steady: five shapes, with the fault in each agent in turn. Advisers write a code that only their teammates can read,
  and an item's route cannot be guessed.
- sampling: the same, and the answering agents also slip on 20% of their turns.
- held-out: other teams that sample, on which the method was not adjusted. No word is shared by their faulty turns.
"""

import argparse
import os
import random
import re
import tempfile
import warnings
from collections import Counter
from functools import partial

os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", HMAW_HOME=tempfile.mkdtemp())

import dspy

import hmaw
from hmaw.evals import explain
from hmaw.testing import ScriptedLM, UseTool

COLOURS = ["red", "green", "blue", "grey"]
SIGNATURE = f"item -> colour: Literal{COLOURS}"
FAULTY_SHARE, SLIP = 0.3, 0.2


class Desk(hmaw.Team):
    """A router and specialists, each of which knows only its own items."""

    def __init__(self, desks="abc", tools=()):
        super().__init__(SIGNATURE)
        self.router = hmaw.Agent(f"item -> desk: Literal{list(desks)}", name="router")
        self.desks = {desk: hmaw.Agent(SIGNATURE, name=f"desk_{desk}", tools=tools) for desk in desks}

    def forward(self, item):
        route = self.router(item=item)
        return self.desks[route.desk](item=item, reads=[route])


class Branching(hmaw.Team):
    """Easy items go to one agent. Hard ones go to two advisers, and then to a solver. It declares no `reads`."""

    def __init__(self):
        super().__init__(SIGNATURE)
        self.gate = hmaw.Agent("item -> is_hard: bool", name="gate")
        self.quick = hmaw.Agent(SIGNATURE, name="quick")
        self.planner = hmaw.Agent("item -> plan", name="planner")
        self.critic = hmaw.Agent("item, plan -> critique", name="critic")
        self.solver = hmaw.Agent(f"item, plan, critique -> colour: Literal{COLOURS}", name="solver")

    def forward(self, item):
        if not self.gate(item=item).is_hard:
            return self.quick(item=item)
        plan = self.planner(item=item).plan
        return self.solver(item=item, plan=plan, critique=self.critic(item=item, plan=plan).critique)


SHAPES = {
    "hierarchy": lambda: hmaw.Hierarchy(SIGNATURE),
    "router": Desk,
    "pipeline": lambda: hmaw.Sequential(SIGNATURE, size=4),
    "debate": lambda: hmaw.Debate(SIGNATURE, rounds=2, stop_when_settled=False),
    "manager": lambda: hmaw.Centralized(SIGNATURE, size=4, rounds=1),
}


class World:
    """The script of every agent in a team. `faults` names the agent that errs on each faulty row."""

    def __init__(self, build, culprits, seed, rows, slip=SLIP):
        self.team, self.culprits, self.rng = build(), culprits, random.Random(seed)
        self.slips = [slip] * rows
        for name, agent in self.team.agents.items():
            agent.role = f"[{name}] {agent.role}"
        self.colours = [self.rng.choice(COLOURS) for _ in range(rows)]
        self.desks = [self.rng.choice(list(getattr(self.team, "desks", "abc"))) for _ in range(rows)]
        self.faults = {}
        for culprit in culprits:
            theirs = [n for n in range(rows) if self.is_seen_by(culprit, n) and n not in self.faults]
            count = min(len(theirs), round(FAULTY_SHARE * rows / len(culprits)))
            self.faults |= dict.fromkeys(self.rng.sample(theirs, count), culprit)
        self.rows = [dspy.Example(item=f"item {n}", colour=c).with_inputs("item") for n, c in enumerate(self.colours)]

    def is_seen_by(self, agent, number):
        return not agent.startswith("desk") or agent == f"desk_{self.desks[number]}"

    def __call__(self, chat):
        if not (speaker := re.match(r"\[(.*?)\]", chat.system)):
            return "I cannot tell."
        name, number = speaker[1], int(re.search(r"item (\d+)", chat.text)[1])
        return self.reply(chat, name, number, errs=self.faults.get(number) == name)

    def reply(self, chat, name, number, errs):
        if name == "router":
            return {"desk": "abc"["abc".index(self.desks[number]) - errs]}
        if "- workers" in chat.system:
            return {"tasks": "Look.", "workers": []}
        if "- colour" not in chat.system and "only the colour" not in chat.system:
            return self.advice(errs or self.is_misled(chat))
        return self.answer(number, errs or self.is_misled(chat) or not self.is_seen_by(name, number))

    def advice(self, is_bad):
        return "Use code 13." if is_bad else "Use code 7."

    def is_misled(self, chat):
        return "code 13" in chat.last

    def answer(self, number, is_wrong):
        place = COLOURS.index(self.colours[number]) - is_wrong
        if self.rng.random() < self.slips[number]:
            place = self.rng.choice([other for other in range(4) if other != place % 4])
        return {"colour": COLOURS[place]}

    def at_fault(self, outcome):
        return self.faults.get(int(outcome.example.item.split()[1]), outcome.transcript[-1].agent)


class HeldOut(World):
    """Advisers write a new number each time, and an odd one misleads. Some rows slip never, and some on most turns."""

    def __init__(self, build, culprits, seed, rows):
        super().__init__(build, culprits, seed, rows)
        self.slips = [self.rng.choice([0, 0, 0.05, 0.1, 0.3, 0.6]) for _ in range(rows)]

    def advice(self, is_bad):
        return f"See note {2 * self.rng.randrange(10**6) + is_bad} for this."

    def is_misled(self, chat):
        return bool(re.search(r"note \d*[13579] ", chat.last))


def look_up(key: int) -> str:
    """Look up an item."""
    return f"record {key}"


class WithTools(HeldOut):
    """The router errs towards any desk. A specialist errs by looking up the wrong key."""

    def reply(self, chat, name, number, errs):
        if name == "router":
            others = sorted(self.team.desks.keys() - {self.desks[number]})
            return {"desk": random.Random(number).choice(others) if errs else self.desks[number]}
        if not chat.tool_results:
            return UseTool("look_up", key=number + errs)
        return self.answer(number, errs or not self.is_seen_by(name, number))


class Branches(HeldOut):
    """Two items in three are hard. The gate errs by calling one easy, and `quick` gets every hard item wrong."""

    def is_seen_by(self, agent, number):
        return (agent == "quick") == (self.desks[number] == "a")

    def reply(self, chat, name, number, errs):
        if name == "gate":
            return {"is_hard": self.desks[number] != "a" and not errs}
        if name == "solver":
            return self.answer(number, errs or self.is_misled(chat))
        return super().reply(chat, name, number, errs)


def each_agent(world, build):
    return [partial(world, build, [name]) for name in build().agents]


def suites():
    """By suite and then by team, the makers of its worlds."""
    pairs = [("pipeline", "analyst", "verifier"), ("hierarchy", "manager", "worker"), ("manager", "analyst", "solver")]
    return {
        "steady": {name: each_agent(partial(World, slip=0), build) for name, build in SHAPES.items()},
        "sampling": {name: each_agent(World, build) for name, build in SHAPES.items()},
        "held-out": {
            "router with tools": each_agent(WithTools, partial(Desk, "abcd", [look_up]))[:3],
            "branching": each_agent(Branches, Branching),
            "two faults": [partial(HeldOut, SHAPES[shape], culprits) for shape, *culprits in pairs],
            "no fault": [partial(HeldOut, build, []) for build in SHAPES.values()],
        },
    }


def measure(world, budget):
    with dspy.context(lm=ScriptedLM(world, temperature=1.0 if any(world.slips) else None)):
        calls = len(world.rows) * world.team(item="item 0").usage.calls
        report = explain(world.team, world.rows, concurrency=1, max_calls=None if budget == 2 else budget * calls)
    truths = [(world.at_fault(cause.outcome), cause) for cause in report.causes]
    erring = {truth for truth, _ in truths}
    most_on_faultless = max((blame.caused for name, blame in report.agents.items() if name not in erring), default=0)
    counts = Counter(culprits=len(world.culprits), failed=len(truths))
    counts["found"] = sum(report.agents[name].caused > most_on_faultless for name in world.culprits)
    for truth, cause in truths:
        is_right, basis = cause.agents == (truth,), cause.basis
        counts.update({"right": is_right, basis: 1, f"right by {basis}": is_right})
        counts.update(faultless=bool(set(cause.agents) - erring), untraced=not cause.agents)
    return counts, report.usage.calls / report.evaluation.usage.calls


def line(name, counts, costs):
    shares = [f"{counts[key] / counts['failed']:.1%}" for key in ("right", "faultless", "untraced")]
    bases = [f"{counts[f'right by {basis}']} of {counts[basis]}" for basis in ("replay", "inferred")]
    cells = [name, f"{counts['found']} of {counts['culprits']}", counts["failed"], *shares, *bases, f"{max(costs):.2f}"]
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="*", default=list(suites()))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--rows", type=int, default=40)
    parser.add_argument("--budget", type=int, default=2)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    columns = ["Team", "Culprit named", "Failed rows", "Right agent", "A faultless one", "No agent"]
    columns += ["Right, of the proved", "Right, of the inferred", "Most calls, in evaluations"]
    print(f"| {' | '.join(columns)} |\n" + "|---" * len(columns) + "|")
    for suite in options.suites:
        total, all_costs = Counter(), []
        for name, makers in suites()[suite].items():
            worlds = [make(10 * seed + n, options.rows) for seed in options.seeds for n, make in enumerate(makers)]
            found, costs = zip(*(measure(world, options.budget) for world in worlds), strict=True)
            line(name, counts := sum(found, Counter()), costs)
            total += counts
            all_costs += costs
        line(f"All, {suite}", total, all_costs)


if __name__ == "__main__":
    main()
