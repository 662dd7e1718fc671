"""One row in twenty is fraud, and the easiest gain in accuracy is never to say so."""

import json
import random
from pathlib import Path
from statistics import fmean

import dspy
import pytest

import hmaw
from hmaw.evals import evaluate
from hmaw.evals.analysis.objectives import objective_for
from hmaw.evals.running.outcome import Outcome
from hmaw.members.provenance import Pair
from hmaw.optimizers import MASGEPA, PromptOptimizer
from hmaw.optimizers.core.sequential import SequentialTest

SIGNATURE = "text -> label"
ROWS = [
    dspy.Example(text=f"payment {number}", label="ok" if number % 20 else "fraud").with_inputs("text")
    for number in range(600)
]


def script(chat):
    """The seed finds three frauds in four, and raises many false alarms."""
    if "new_instructions" in chat.system:
        return "Always say ok."
    number = int(chat.last.split()[-1])
    if "Always say ok" in chat.system:
        return "ok"
    if "Be careful" in chat.system:
        return "fraud" if number % 20 == 0 or number % 10 == 1 else "ok"
    return "fraud" if (number % 20 == 0 and number % 80) or number % 4 == 1 else "ok"


class TwoIdeas(PromptOptimizer):
    def search(self, search):
        for text in ("Always say ok.", "Be careful."):
            search.validate(search.seed.changed(search.groups[0], instructions=text), text, search.best)


@pytest.fixture(autouse=True)
def model(configure):
    return configure(script)


def optimised(kind=TwoIdeas, **options):
    result = kind(max_calls=1400, **options).compile(hmaw.Single(SIGNATURE, temperature=0), trainset=ROWS)
    return next(iter(result.agents.values())).instructions, result.report


def test_a_challenger_that_no_longer_finds_a_class_is_held():
    kept, report = optimised()
    assert report.verdict == "held"
    assert kept != "Always say ok."
    assert report.after.n < 100
    assert "rows of the class 'fraud'" in str(report)
    assert "--objective macro-f1" in str(report)


def frauds_caught_less_alarms(examples, predictions):
    said = [example.label for example, each in zip(examples, predictions, strict=True) if each.label == "fraud"]
    return (10 * said.count("fraud") - said.count("ok")) / len(examples)


@pytest.mark.parametrize("objective", ["macro-f1", "f1:FRAUD", frauds_caught_less_alarms])
def test_an_objective_decides_the_search_and_the_confirmation(objective):
    kept, report = optimised(objective=objective)
    assert (kept, report.verdict) == ("Be careful.", "confirmed")
    figure = objective_for(objective, ["label"], ROWS)
    assert report.after.score == pytest.approx(figure.of(report.after.rows))
    assert report.gain == pytest.approx(report.after.score - report.before.score)
    assert f"The scores are {figure.name}" in str(report)


def test_the_interval_of_a_gain_in_recall_ends_at_100_points(configure):
    configure(lambda chat: script(chat) if "Be careful" in chat.system else "ok")
    result = TwoIdeas(max_calls=1400, objective="recall:fraud").compile(hmaw.Single(SIGNATURE), trainset=ROWS)
    assert result.report.gain == pytest.approx(1)
    assert 0 < result.report.gain_ci[0] < result.report.gain_ci[1] == 1


def test_a_guard_keeps_its_figure_above_the_floor():
    assert optimised(guard={"recall:fraud": 0.6})[0] == "Be careful."
    kept, report = optimised(objective="macro-f1", guard={"precision:fraud": 0.6})
    assert (report.verdict, report.accepted, kept == "Be careful.") == ("guarded", False, False)
    assert "The guard on precision of fraud, at 60%" in str(report)


def test_the_default_search_does_not_give_up_the_class_that_the_objective_names():
    assert "Always say ok" not in optimised(MASGEPA, objective="recall:fraud")[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": "recall:theft"}, "The classes are: fraud, ok"),
        ({"objective": "auc"}, "must be macro-f1"),
        ({"guard": {"score": 80}}, "floors from 0 to 1"),
        ({"objective": lambda examples, predictions: 1 / 0}, "ZeroDivisionError"),
    ],
)
def test_a_wrong_objective_is_refused_before_any_call(options, message, model):
    with pytest.raises(hmaw.InputError, match=message):
        optimised(**options)
    assert model.requests == []


@pytest.mark.parametrize("name", ["macro-f1", "recall:fraud"])
def test_the_level_holds_for_an_objective(name):
    """Two teams that are equally good, by simulation."""
    rng, objective, rows = random.Random(0), objective_for(name, ["label"], ROWS), ROWS[:40] + ROWS[40:400:20]
    right = [Outcome(row, dspy.Prediction(label=row.label), 1.0) for row in rows]
    wrong = [Outcome(row, dspy.Prediction(label="ok" if row.label == "fraud" else "fraud"), 0.0) for row in rows]

    def trial():
        after, before = ([pair[rng.random() < 0.25] for pair in zip(right, wrong, strict=True)] for _ in range(2))
        pairs = [Pair(place, 0, gain, 0) for place, gain in enumerate(objective.gains(after, before))]
        p_value, (low, high) = SequentialTest(0.1, pairs=pairs).close()
        return p_value <= 0.1, low <= 0 <= high

    kept, covered = zip(*(trial() for _ in range(200)), strict=True)
    assert (0 < fmean(kept) <= 0.1, fmean(covered) >= 0.93) == (True, True)


def test_an_evaluation_gives_each_class_s_figures():
    report = evaluate(hmaw.Single(SIGNATURE), ROWS[:160])
    fraud = report.breakdown.classes["fraud"]
    assert (fraud.rows, fraud.recall, fraud.precision, fraud.f1) == (8, 6 / 8, 6 / 46, 12 / 54)
    assert fraud.recall_ci == pytest.approx((0.409, 0.929), abs=0.001)
    macro_f1, (low, high) = report.breakdown.macro_f1
    assert low < macro_f1 < high
    assert macro_f1 == pytest.approx((12 / 54 + 224 / 266) / 2)
    assert report.to_dict()["classes"]["fraud"]["f1"] == fraud.f1
    assert "75% (41 to 93)" in report.to_html()


def test_a_metric_sees_the_same_usage_from_the_cache(configure):
    configure(script, cache=True)

    def tokens(example, prediction):
        return prediction.usage.input_tokens + prediction.usage.calls

    first, again = (evaluate(hmaw.Single(SIGNATURE), ROWS[:5], tokens) for _ in range(2))
    assert (again.usage.calls, again.rows[0].prediction.usage.calls) == (0, 0)
    assert again.score == first.score > 1


def test_the_flags(run):
    Path("rows.jsonl").write_text("\n".join(json.dumps(row.toDict()) for row in ROWS[:200]))
    command = "optimize", "rows.jsonl", "--team", "single", "--optimizer", "gepa", "--out", "t.json", "--no-track"
    done = run(*command, "--objective", "macro-f1", "--guard", "recall:fraud=50%", "--json")
    assert (done.code, done.json()["accepted"]) == (0, False)
    assert "as in recall:fraud=0.8" in run(*command, "--guard", "recall:fraud").err
    assert "Macro-F1: " in run("eval", "rows.jsonl", "--team", "single", "--no-track").out
