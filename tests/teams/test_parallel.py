"""One agent in several parallel branches, which reach it in a different order in each run."""

import asyncio
import itertools
import threading
from functools import partial

import dspy
import pytest

import hmaw
from hmaw.testing import ScriptedLM
from hmaw.turns.replay import Replay


class Fan(hmaw.Team):
    """Each branch waits for the one before it in `order`."""

    def __init__(self, topics, form=partial):
        super().__init__("question -> answer")
        self.topics, self.form, self.order = topics, form, [0, 1, 2]
        self.writer = hmaw.Agent("topic -> draft", name="writer", temperature=1)
        self.critic = hmaw.Agent("draft -> note", name="critic", temperature=1)
        self.chair = hmaw.Agent("notes: list[str] -> answer", name="chair")

    def forward(self, question):
        ended = [threading.Event() for _ in self.topics]

        def branch(place):
            for earlier in self.order[: self.order.index(place)]:
                assert ended[earlier].wait(30)
            draft = self.writer(topic=self.topics[place])
            note = self.critic(draft=draft.draft, reads=[draft])
            ended[place].set()
            return note

        notes = self.parallel(self.form(branch, place) for place in range(3))
        return self.chair(notes=[note.note for note in notes], reads=notes)


@pytest.fixture
def sampling(configure):
    numbers = itertools.count()
    return configure(ScriptedLM(lambda chat: f"sample {next(numbers)}", cache=True))


def outline(result):
    return [(turn.id, turn.reads, turn.text, turn.final) for turn in result.transcript]


@pytest.mark.parametrize("topics", ["abc", "aaa"])
@pytest.mark.parametrize("form", [partial, lambda call, place: lambda: call(place)])
def test_a_repeated_run_is_the_same_and_is_free(sampling, topics, form):
    team = Fan(topics, form)
    first = team(question="?")
    team.order = [2, 0, 1]
    again = team(question="?")
    assert first.usage.calls == 7
    assert again.usage.calls == 0
    assert outline(again) == outline(first)


def test_rounds_follow_the_order_of_the_branches(sampling):
    team = Fan("abc")
    team.order = [2, 1, 0]
    transcript = team(question="?").transcript
    assert [turn.inputs["topic"] for turn in transcript.by("writer")] == list("abc")
    assert [turn.id for turn in transcript.by("writer")] == ["writer#1", "writer#2", "writer#3"]
    assert [turn.reads for turn in transcript.by("critic")] == [("writer#1",), ("writer#2",), ("writer#3",)]


@pytest.mark.parametrize("topics", ["abc", "aaa"])
def test_a_replay_finds_its_turn(sampling, topics):
    team = Fan(topics)
    team.order = [2, 1, 0]
    first = team(question="?").transcript
    with Replay(team.predictors(), first, {"writer#1": {"draft": "Mine."}}).applied():
        again = team(question="?").transcript
    assert [turn.text == "Mine." for turn in again.by("writer")] == [True, False, False]


def test_an_async_team_that_gathers_is_free_when_repeated(sampling):
    class Gather(hmaw.Team):
        def __init__(self):
            super().__init__("question -> answer")
            self.writer, self.topics = hmaw.Agent("topic -> draft", name="writer"), "abc"

        async def aforward(self, question):
            drafts = await asyncio.gather(*(self.writer.acall(topic=topic) for topic in self.topics))
            return dspy.Prediction(answer=drafts[0].draft)

    team = Gather()
    team(question="?")
    team.topics = "cab"
    assert team(question="?").usage.calls == 0


def test_gathered_calls_with_the_same_inputs_keep_their_samples(sampling):
    class Gather(hmaw.Team):
        def __init__(self):
            super().__init__("question -> answer")
            self.writer = hmaw.Agent("topic -> draft", name="writer", temperature=1)

        async def aforward(self, question):
            drafts = await asyncio.gather(*(self.writer.acall(topic=question) for _ in range(8)))
            return dspy.Prediction(answer=[draft.transcript[0].sample for draft in drafts])

    assert Gather()(question="?").answer == list(range(1, 9))
