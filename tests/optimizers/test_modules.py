"""Plain DSPy modules, with no hmaw agent in them."""

import itertools
import re
import threading

import dspy
import pytest

from hmaw.optimizers import APE, MASGEPA, MASMIPRO
from hmaw.testing import ScriptedLM


class Pipeline(dspy.Module):
    def __init__(self):
        self.steps = [dspy.Predict("item -> hint")]
        self.decide = dspy.ChainOfThought("item, hint -> colour")
        self.lock = threading.Lock()

    def forward(self, item):
        return self.decide(item=item, hint=self.steps[0](item=item).hint)


@pytest.fixture
def task(world):
    task, count = world(""), itertools.count()

    def script(chat):
        if "new_instructions" in chat.system:
            return f"Look closely {next(count)}."
        item, is_told = re.findall(r"item \d+", chat.last)[-1], "Look closely" in chat.system
        if "`colour`" not in chat.system:
            return f"<hint>{'sharp' if is_told else 'blurred'}</hint>"
        knows = "sharp" in chat.last or (is_told and "`hint`" not in chat.system)
        return (
            "<plan>Think.</plan>" * ("`plan`" in chat.system)
            + f"<colour>{task.colour(item) if knows else 'black'}</colour>"
        )

    task.script = script
    return task


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("optimizer", [MASGEPA, MASMIPRO])
def test_a_gain_is_found_in_a_plain_module(optimizer, preset, configure, task):
    lm, student = configure(task.script), Pipeline()
    better = optimizer(preset=preset, track=preset == "default").compile(student, trainset=task.rows())
    assert (type(better), better.report.verdict, better.report.usage.calls) == (Pipeline, "confirmed", len(lm.requests))
    assert "Look closely" in better.steps[0].signature.instructions
    assert "Look closely" not in student.steps[0].signature.instructions
    assert better(item="item 1").colour == "green"
    assert bool(better.report.run_id) == (preset == "default")
    assert any("decide.predict reads steps[0]" in chat.last for chat in lm.requests)


@pytest.mark.parametrize("optimizer", [MASGEPA, MASMIPRO, APE])
def test_a_lone_predictor_keeps_its_own_model(optimizer, task):
    student = dspy.Predict("item -> colour")
    student.lm = ScriptedLM(task.script)
    better = optimizer().compile(student, trainset=task.rows())
    assert (better.report.accepted, better.report.usage.calls) == (True, len(student.lm.requests))
    assert better(item="item 2").colour == "blue"


def test_with_the_cache_off_a_module_that_asks_twice_gets_two_samples(configure, world):
    class Twice(dspy.Module):
        def __init__(self):
            self.sample = dspy.Predict("item -> colour")

        def forward(self, item):
            return dspy.Prediction(colour=len({self.sample(item=item).colour for _ in range(2)}))

    count = itertools.count()
    configure(lambda _: f"<colour>{next(count)}</colour>")
    report = MASGEPA(lambda _, prediction: prediction.colour == 2).compile(Twice(), trainset=world("").rows(20)).report
    assert (report.before.score, report.stop_reason) == (1, "perfect")
