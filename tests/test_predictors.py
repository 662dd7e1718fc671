"""The predictors of plain DSPy modules, as optimisers see them."""

import dspy
import pytest

import hmaw
from hmaw.evals import evaluate
from hmaw.programs.predictors import agents_of, tunable_predictors

QA = "question -> answer"
ROW = dspy.Example(question="Why?", answer="yes").with_inputs("question")


class Grid(dspy.Module):
    def __init__(self):
        self.first = dspy.Predict(QA)
        self.rows = [[dspy.Predict(QA)], [{"deep": dspy.ChainOfThought(QA)}]]
        self.done = [[dspy.ChainOfThought(QA)]]
        self.done[0][0]._compiled = True
        self.fixed = hmaw.Agent(QA, name="fixed", frozen=True)

    def forward(self, question):
        return self.rows[0][0](question=self.first(question=question).answer)


def is_yes(inputs, prediction):
    return float(prediction.answer == "yes")


def transcript(program):
    return evaluate(program, [ROW]).rows[0].transcript


def test_predictors_in_nested_containers_are_seen_and_frozen_ones_are_not_tunable(configure):
    configure("<answer>yes</answer>")
    grid = Grid()
    assert list(agents_of(grid)) == ["fixed", "first", "rows[0][0]", "rows[1][0]['deep'].predict"]
    assert tunable_predictors(grid) == [grid.first, grid.rows[0][0], grid.rows[1][0]["deep"].predict]
    assert [(turn.id, turn.reads) for turn in transcript(grid)] == [("first#1", ()), ("rows[0][0]#1", ("first#1",))]


@pytest.mark.parametrize("wrapper", [dspy.BestOfN, dspy.Refine])
def test_the_turns_of_copies_belong_to_their_originals(wrapper, configure):
    configure(lambda chat: "<answer>yes</answer>" if "<answer>" in chat.text else "yes")

    class Twins(dspy.Module):
        def __init__(self):
            self.one = wrapper(dspy.Predict(QA), 2, is_yes, 1.0)
            self.two = self.one.deepcopy()

        def forward(self, question):
            return self.two(question=self.one(question=question).answer)

    assert [turn.agent for turn in transcript(Twins())] == ["one.module", "two.module"]
    around_a_team = wrapper(hmaw.Hierarchy(QA, depth=2), 2, is_yes, 1.0)
    assert [turn.agent for turn in transcript(around_a_team)] == list(agents_of(around_a_team))


@pytest.mark.parametrize("wrap", [lambda module: module, lambda module: dspy.BestOfN(module, 2, is_yes, 1.0)])
def test_a_react_turn_has_only_the_history_before_it(wrap, configure):
    def look() -> str:
        return "found"

    calls = [{"name": "look", "args": {}}, {"name": "submit", "args": {"answer": "yes"}}]
    configure([{"next_thought": "Go.", "tool_calls": {"tool_calls": [call]}} for call in calls], native_tools=False)
    with dspy.context(adapter=dspy.JSONAdapter()):
        turns = transcript(wrap(dspy.ReAct(QA, [look])))
    assert [len(turn.inputs["history"].messages) for turn in turns] == [0, 1]
