"""Worlds in which the gain is knowledge: a ticket's queue follows from the product that it names, by a house rule.

The simulated agent follows the last rule that its instructions have for a product, guesses where they have none, and
slips on one request in twenty. The simulated writer reads every optimiser's request in the same way. From a request it
learns at most three rules, each from a case that shows a product and its right queue. It misses one such case in five,
and gets one rule in ten wrong. Asked for whole instructions or a whole block, it keeps every word of the current ones.
"""

import random
import re
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

import dspy

import hmaw
from tests.benchmarks.simulated.task import uniforms

QUEUES = ("north", "south", "east", "west", "upper", "lower")
PRODUCTS = tuple(f"{start}{end}ex" for start in ("bal", "cor", "dun", "fer", "gil") for end in "bdglmt")
SLIP, MISSED, WRONG, MOST_RULES = 0.05, 0.2, 0.1, 3
PASS_ON = "Name the product in your notes."
RULE = re.compile(r"Send (\w+ex) to (\w+)\.")
PRODUCT = re.compile(r"my (\w+ex) ")
QUEUE = re.compile(rf"(?:belongs in|queue\"?:|Label:)\s+\"?({'|'.join(QUEUES)})")
CURRENT = re.compile(r"(?:Current instructions:|current_instruction ## ]])\n(.*?)\n\n(?:[\w ]+:\n|\[\[ ##)", re.DOTALL)
BLOCK = re.compile(r"Current block:\n(.*?)\n\nExamples:", re.DOTALL)
# The rules that the seed has, its words of other policy, the characters around the product, and the agents.
WORLDS = {
    "30 rules": (0, 0, 0, 1),
    "long seed": (24, 500, 0, 1),
    "long inputs": (15, 0, 3000, 1),
    "two agents": (15, 0, 0, 2),
}


class Route(dspy.Signature):
    """Choose the ticket's queue."""

    ticket: str = dspy.InputField()
    queue: Literal[QUEUES] = dspy.OutputField()


class Relay(hmaw.Team):
    """The router reads only the reader's notes. Until the reader is told to, it names only the familiar products."""

    def __init__(self):
        super().__init__(Route)
        self.reader = hmaw.Agent("ticket -> notes", name="reader", instructions="Take notes.")
        self.router = hmaw.Agent(f"notes -> queue: Literal{list(QUEUES)}", name="router")

    def forward(self, ticket):
        return dspy.Prediction(queue=self.router(notes=self.reader(ticket=ticket).notes).queue)


@dataclass
class World:
    name: str
    seed: int

    def __post_init__(self):
        rng = random.Random(f"{self.name} {self.seed}")
        known, self._policy_words, self._padding, self.agents = WORLDS[self.name]
        self._queues = {product: rng.choice(QUEUES) for product in PRODUCTS}
        self._familiar = rng.sample(PRODUCTS, known)

    def team(self):
        team = Relay() if self.agents == 2 else hmaw.Single(Route)
        policy = [f"Policy {n} says to be brief, kind and always exact." for n in range(self._policy_words // 10)]
        rules = [f"Send {product} to {self._queues[product]}." for product in self._familiar]
        list(team.agents.values())[-1].instructions = "\n".join(["Route the ticket.", *policy, *rules])
        return team

    def rows(self, count=300):
        rng = random.Random(f"rows {self.name} {self.seed}")
        padding = "Thank you for your help. " * (self._padding // 50)
        return [
            dspy.Example(
                ticket=f"Ticket {number}. {padding}Sadly my {product} is broken. {padding}".strip(),
                queue=self._queues[product],
            ).with_inputs("ticket")
            for number, product in enumerate(rng.choices(PRODUCTS, k=count))
        ]

    def metric(self, example, prediction, trace=None, pred_name=None, pred_trace=None):
        """With two agents the feedback names the product, or nothing could teach the router."""
        if prediction.queue == example.queue:
            return dspy.Prediction(score=1.0, feedback="Right.")
        subject = PRODUCT.search(example.ticket)[0] + "ticket" if self.agents == 2 else "it"
        return dspy.Prediction(score=0.0, feedback=f"Wrong: {subject} belongs in {example.queue}.")

    def true_score(self, team):
        first, *_, last = [agent.instructions for agent in team.agents.values()] * 2
        rules = dict(RULE.findall(last))

        def chance(product):
            if product not in rules or (self.agents == 2 and not self._is_passed_on(product, first)):
                return 1 / len(QUEUES)
            return (1 - SLIP) * (rules[product] == self._queues[product]) + SLIP / len(QUEUES)

        return fmean(map(chance, PRODUCTS))

    def agent(self, chat):
        product = found[1] if (found := PRODUCT.search(chat.last)) else None
        if QUEUES[0] + ", " not in chat.system:
            number = re.search(r"Ticket \d+", chat.last)[0]
            return f"{number}: my {product if self._is_passed_on(product, chat.system) else 'thing'} is broken."
        slip, guess, *_ = uniforms(self.seed, chat.text)
        rule = dict(RULE.findall(chat.system)).get(product)
        return rule if rule and slip > SLIP else QUEUES[int(guess * len(QUEUES))]

    def writer(self, chat):
        rng = random.Random(f"{self.seed} {chat.text}")
        block = found[1].replace("(none)", "") if (found := BLOCK.search(chat.last)) else ""
        current = (found[1] if (found := CURRENT.search(chat.last)) else "") + block
        lines = [PASS_ON] if current.startswith("Take notes.") else self._rules_in(chat.last, current, rng)
        lines = [line for line in lines if line not in current]
        if "Reply with only" in chat.system:
            return "\n".join([block, *lines]).strip() or "Read the ticket."
        return {"new_instruction": "\n".join([current, *lines])}

    def _rules_in(self, request, current, rng):
        """A case's right queue is the last that it names, or the one that the whole request is about."""
        known = dict(RULE.findall(current))
        _, *parts = PRODUCT.split(request)
        about = re.findall(r"Label:\n(\w+)", request)
        rules = {}
        for product, rest in zip(parts[::2], parts[1::2], strict=True):
            named = re.findall(r"belongs in (\w+)", rest) or about or QUEUE.findall(rest) * ("Examples:" in request)
            if named and known.get(product) != named[0] and rng.random() > MISSED:
                rules[product] = rng.choice(QUEUES) if rng.random() < WRONG else named[0]
        return [f"Send {product} to {queue}." for product, queue in rules.items()][:MOST_RULES]

    def _is_passed_on(self, product, instructions):
        return product in self._familiar or PASS_ON in instructions
