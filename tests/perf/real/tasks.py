"""Four tasks on public rows. Each seed says what to do and names the labels, as a first draft would."""

import csv
import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import dspy

import hmaw
from hmaw.evals import exact_match

TRAIN_ROWS, TEST_ROWS = 1000, 100  # Or all that there are.
NAMES = ("trec", "hwu64", "snips", "trec-team")


@dataclass
class Task:
    seed: dspy.Module
    metric: Callable
    train: list
    test: list


def load_task(name, folder):
    """`folder` holds trec/ and hwu64/, each with train.csv and test.csv, and snips/, with the same in JSON Lines."""
    return _slot_filling(folder / name) if name == "snips" else _classification(name, folder)


def _classification(name, folder):
    def read(split):
        with (folder / name.removesuffix("-team") / f"{split}.csv").open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    train = read("train")
    labels = tuple(sorted({row["label"] for row in train}))

    class Classify(dspy.Signature):
        """Classify the text."""

        text: str = dspy.InputField()
        label: Literal[labels] = dspy.OutputField()

    seed = hmaw.Hierarchy(Classify, depth=2, guidance_tokens=16) if name.endswith("-team") else hmaw.Single(Classify)
    return Task(seed, _label_metric, _sample(train, TRAIN_ROWS), _sample(read("test"), TEST_ROWS))


def _slot_filling(folder):
    def read(split):
        return [json.loads(line) for line in (folder / f"{split}.jsonl").read_text(encoding="utf-8").splitlines()]

    train = read("train")
    names = ", ".join(sorted({name for row in train for name in row["slots"]}))

    class Extract(dspy.Signature):
        """Extract the slots of the restaurant booking."""

        text: str = dspy.InputField()
        slots: dict[str, str] = dspy.OutputField(desc=f"The slots that the text fills, from: {names}.")

    return Task(hmaw.Single(Extract), _slot_f1, _sample(train, TRAIN_ROWS), _sample(read("test"), TEST_ROWS))


def _sample(records, count):
    drawn = random.Random(0).sample(records, min(count, len(records)))
    return [dspy.Example(record).with_inputs("text") for record in drawn]


def _label_metric(example, prediction, trace=None, pred_name=None, pred_trace=None):
    return exact_match(example, prediction)


def _slot_f1(example, prediction, trace=None, pred_name=None, pred_trace=None):
    """The F1 of the pairs of a slot and its value. An empty value is no answer."""
    given, wanted = (
        {(name, value.casefold().strip()) for name, value in slots.items() if value}
        for slots in (prediction.slots, example.slots)
    )
    score = 2 * len(given & wanted) / (len(given) + len(wanted))
    feedback = "Right." if score == 1 else f"The right slots are {json.dumps(example.slots, ensure_ascii=False)}."
    return dspy.Prediction(score=score, feedback=feedback)
