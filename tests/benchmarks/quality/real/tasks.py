"""Five tasks on public rows. Each seed says what to do and names the labels, as a first draft would."""

import csv
import json
import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import dspy

import hmaw
from hmaw.evals import exact_match

TRAIN_ROWS, TEST_ROWS = 1000, 100  # Or all that there are.
NAMES = ("hwu64-calls", "trec-team", "snips", "trec", "hwu64")


@dataclass
class Task:
    seed: dspy.Module
    metric: Callable
    train: list
    test: list


class Desk(hmaw.Team):
    """A router picks the tool, and a caller writes the call. Only the call is labelled."""

    def __init__(self, parameters):
        super().__init__("request -> call")
        self.parameters_of = parameters
        self.router = hmaw.Agent(
            f"request -> tool: Literal{list(parameters)}", name="router", instructions="Pick the tool for the request."
        )
        self.caller = hmaw.Agent(
            "request, tool -> call",
            name="caller",
            instructions='Write the call of the tool for the request, in the form name(parameter="value").',
            max_tokens=64,
        )

    def forward(self, request):
        route = self.router(request=request)
        tool = f"{route.tool}({', '.join(self.parameters_of[route.tool])})"
        return self.caller(request=request, tool=tool, reads=[route])


def load_task(name, folder, seed=0):
    """`folder` holds trec/ and hwu64/, with train.csv and test.csv; and snips/ and hwu64_calls/, in JSON Lines.

    `seed` draws and orders the training rows. The test rows are always the same.
    """
    if name == "hwu64-calls":
        task = _tool_calls(folder / "hwu64_calls")
    else:
        task = _slot_filling(folder / name) if name == "snips" else _classification(name, folder)
    task.train = random.Random(seed).sample(task.train, min(TRAIN_ROWS, len(task.train)))
    task.test = random.Random(0).sample(task.test, min(TEST_ROWS, len(task.test)))
    return task


def _tool_calls(folder):
    train, test = (_examples(_lines(folder / f"{split}.jsonl"), "request") for split in ("train", "test"))
    return Task(Desk(json.loads((folder / "tools.json").read_text(encoding="utf-8"))), _call_f1, train, test)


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
    return Task(seed, _label_metric, _examples(train), _examples(read("test")))


def _slot_filling(folder):
    train, test = _lines(folder / "train.jsonl"), _lines(folder / "test.jsonl")
    names = ", ".join(sorted({name for row in train for name in row["slots"]}))

    class Extract(dspy.Signature):
        """Extract the slots of the restaurant booking."""

        text: str = dspy.InputField()
        slots: dict[str, str] = dspy.OutputField(desc=f"The slots that the text fills, from: {names}.")

    return Task(hmaw.Single(Extract), _slot_f1, _examples(train), _examples(test))


def _lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def _examples(records, field="text"):
    return [dspy.Example(record).with_inputs(field) for record in records]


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


def tool_of(call):
    return found[1] if (found := re.search(r"(\w+)\(", call)) else None


def _call_f1(example, prediction, trace=None, pred_name=None, pred_trace=None):
    """The F1 of the call's arguments, or 0 for a call of another tool. An empty value is no argument."""
    given, wanted = (
        {(name, value.casefold().strip()) for name, value in re.findall(r'(\w+)\s*=\s*"([^"]*)"', call) if value}
        for call in (prediction.call, example.call)
    )
    is_same_tool = tool_of(prediction.call) == tool_of(example.call)
    score = is_same_tool * 2 * len(given & wanted) / (len(given) + len(wanted))
    return dspy.Prediction(score=score, feedback="Right." if score == 1 else f"The right call is {example.call}")
