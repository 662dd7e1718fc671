import enum
from contextlib import contextmanager
from functools import partial
from typing import Literal

import dspy
import pytest

import hmaw
from hmaw.bridges import External
from hmaw.evals import Benchmark, Workspace, exact_match
from hmaw.evals.blame.choices import choices_for, values_of
from hmaw.evals.running.replay import Replayer
from hmaw.evals.running.runner import Runner
from hmaw.models.limits.gate import Gate
from hmaw.models.stores.journal import Journal
from hmaw.programs.program import as_team
from hmaw.testing import UseTool
from hmaw.turns.replay import Resample, Silence

ROW = dspy.Example(question="Where is my parcel?", answer="from shipping").with_inputs("question")
ROUTE = "question -> desk: Literal['billing', 'returns', 'shipping']"


class Desk(hmaw.Team):
    def __init__(self):
        super().__init__("question -> answer")
        self.router = hmaw.Agent(ROUTE, name="router")
        self.clerk = hmaw.Agent("question, desk -> answer", name="clerk")

    def forward(self, question):
        route = self.router(question=question)
        assert route.desk != "returns"
        return self.clerk(question=question, desk=route.desk, reads=[route])


class PlainDesk(dspy.Module):
    def __init__(self):
        self.router, self.clerk = dspy.Predict(ROUTE), dspy.Predict("question, desk -> answer")

    def forward(self, question):
        return self.clerk(question=question, desk=self.router(question=question).desk)


def desk_script(chat):
    is_xml = "<desk>" in chat.text
    if "returns" in chat.system:
        return "<desk>billing</desk>" if is_xml else {"desk": "billing"}
    answer = "from shipping" if "shipping" in chat.last else "from billing"
    return f"<answer>{answer}</answer>" if is_xml else answer


@pytest.fixture
def runner():
    journal = Journal()

    def under_journal(method):
        def call(*arguments):
            with journal.applied():
                return method(*arguments)

        return call

    runner = Runner(exact_match, Gate())
    runner.run = under_journal(runner.run)
    runner.replay = under_journal(Replayer(runner).replay)
    return runner


def replayer(runner, team, row=ROW):
    [[outcome]] = runner.run([team], [row])
    return partial(runner.replay, team, outcome)


@pytest.mark.parametrize("build", [Desk, PlainDesk, lambda: as_team(PlainDesk())])
def test_a_new_route_is_followed_and_only_the_later_turn_is_paid_for(configure, runner, build):
    lm = configure(desk_script)
    replayed = replayer(runner, build())({"router#1": {"desk": "shipping"}})
    assert replayed.score == 1
    assert [turn.text for turn in replayed.transcript] == ["shipping", "from shipping"]
    assert runner.gate.nominal_calls == len(lm.requests) == 3


@pytest.mark.parametrize("build", [Desk, PlainDesk])
def test_a_new_sample_pays_for_that_turn_alone(configure, runner, build):
    lm = configure(desk_script)
    replay = replayer(runner, build())
    for number in (1, 2, 2):
        assert replay({"router#1": Resample(number)}).score == 0
    assert len(lm.requests) == 4


@pytest.mark.parametrize(
    "overrides", [{"router#2": {"desk": "shipping"}}, {"router#1": {"desk": "returns"}}, {"router": Silence.ABSTAIN}]
)
def test_an_override_that_is_missed_or_ends_the_run_is_unclear(configure, runner, overrides):
    configure(desk_script)
    assert replayer(runner, Desk())(overrides) is None


def test_a_bridged_team_is_not_run_again(runner):
    runs = []
    team = External({"clerk": "Help."}, lambda prompts, question: runs.append(question) or "No.")
    assert replayer(runner, team)({"clerk#1": {"answer": "Yes."}}) is None
    assert len(runs) == 1


def test_a_spent_budget_is_unclear_and_noted(configure):
    configure(desk_script)
    with Journal().applied():
        runner = Runner(exact_match, Gate(max_calls=2))
        team = Desk()
        [[outcome]] = runner.run([team], [ROW])
        assert Replayer(runner).replay(team, outcome, {"router#1": {"desk": "shipping"}}) is None
    assert runner.exhausted


def test_voters_abstain_for_nothing_and_without_a_warning(configure, runner, recwarn):
    lm = configure(["from billing", "from billing", "from shipping"], temperature=1)
    team = hmaw.Independent("question -> answer", size=3)
    [[outcome]] = runner.run([team], [ROW])
    wrong = {turn.agent: Silence.ABSTAIN for turn in outcome.transcript if "billing" in turn.text}
    assert runner.replay(team, outcome, wrong).score == 1
    assert len(lm.requests) == 3
    assert not recwarn


def test_blanking_empties_advice(configure, runner):
    configure(lambda chat: "from billing" if "from billing" in chat.last or "CEO" in chat.system[:20] else "Nothing.")
    replayed = replayer(runner, hmaw.Hierarchy("question -> answer", depth=2))({"ceo": Silence.BLANK})
    assert [turn.text for turn in replayed.transcript] == ["", "Nothing."]


def test_one_agent_s_turns_in_parallel_branches_are_told_apart(configure, runner):
    class Parts(hmaw.Team):
        def __init__(self):
            super().__init__("question -> answer")
            self.reader = hmaw.Agent("part -> note", name="reader")

        def forward(self, question):
            notes = self.parallel(partial(self.reader, part=part) for part in "abcd")
            return dspy.Prediction(answer="".join(each.note for each in notes))

    configure(lambda chat: chat.last[-1])
    team = Parts()
    [[outcome]] = runner.run([team], [ROW])
    for turn in outcome.transcript:
        replayed = runner.replay(team, outcome, {turn.id: {"note": "_"}})
        assert replayed.prediction.answer == "abcd".replace(turn.inputs["part"], "_")


def test_an_overridden_turn_still_does_its_work_in_the_new_workspace(configure, runner):
    @contextmanager
    def workspace(row):
        notes = []

        def note(text: str):
            notes.append(text)

        yield Workspace([note], lambda: {"notes": notes})

    lm = configure([UseTool("note", text="seen"), "Done."])
    [row] = Benchmark([ROW], "question -> answer", exact_match, tools=workspace).rows
    team = hmaw.Single("question -> answer")
    replayed = replayer(runner, team, row)({next(iter(team.agents)): {"answer": "Noted."}})
    assert dict(replayed.prediction.items()) == {"answer": "Noted.", "notes": ["seen"]}
    assert len(lm.requests) == 2


def test_the_choice_that_the_label_mentions_comes_first(configure, runner):
    configure(desk_script)
    team = Desk()
    [[outcome]] = runner.run([team], [ROW])
    assert choices_for(team.router, outcome.transcript[0], outcome) == {"desk": ["shipping", "billing", "returns"]}


Size = enum.Enum("Size", "SMALL LARGE")


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (bool, [True, False]),
        (Size, [Size.SMALL, Size.LARGE]),
        (Literal["a"] | None, ["a", None]),
        (list[Literal["a", "b"]], [["a"], ["b"]]),
        (str | None, []),
        (list[str], []),
    ],
)
def test_the_values_of_a_type(kind, values):
    assert values_of(kind) == values
