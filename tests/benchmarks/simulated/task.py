"""The task: name the colour of a numbered case. Each case is on one of nine topics."""

import hashlib
import random
import re
from statistics import NormalDist
from typing import Literal

import dspy

TOPICS = ("tides", "metals", "birds", "roads", "grain", "stars", "music", "trade", "winds")
COLOURS = ("amber", "indigo", "olive", "violet")
QUESTION = "Case {number} concerns {topic}. Which colour does the ledger assign to it?"
CASE = re.compile(r"Case (\d+) concerns (\w+)\.")


class Colour(dspy.Signature):
    """Name the colour of the case."""

    question: str = dspy.InputField()
    answer: Literal[COLOURS] = dspy.OutputField()


def uniforms(*parts):
    """Four numbers between 0 and 1 that depend only on `parts`."""
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()
    return [(word + 0.5) / 2**32 for word in memoryview(digest).cast("I")]


normal = NormalDist().inv_cdf


def facts_of(number):
    """A case's right colour, its tempting wrong one, and its difficulty."""
    right, wrong, difficulty, _ = uniforms("case", int(number))
    place = int(4 * right)
    return COLOURS[place], COLOURS[(place + 1 + int(3 * wrong)) % 4], normal(difficulty)


def rows(seed, count=300):
    rng = random.Random(f"rows {seed}")
    return [
        dspy.Example(
            question=QUESTION.format(number=number, topic=rng.choice(TOPICS)), answer=facts_of(number)[0]
        ).with_inputs("question")
        for number in rng.sample(range(10**6), count)
    ]


def metric(example, prediction, trace=None, pred_name=None, pred_trace=None):
    """The one metric, with the feedback that every optimiser gets."""
    if prediction.answer == example.answer:
        return dspy.Prediction(score=1.0, feedback="Right.")
    topic = CASE.match(example.question)[2]
    return dspy.Prediction(score=0.0, feedback=f"Wrong: in this case on {topic}, the colour is {example.answer}.")
