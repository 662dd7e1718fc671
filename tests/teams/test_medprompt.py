import json
import re

import dspy
import pytest

import hmaw
from hmaw.teams._parts.choices import Choices
from hmaw.testing import Fault

QA, MCQ = "question -> answer", "question, options: dict[str, str] -> answer: Literal['A', 'B', 'C', 'D']"
OPTIONS = {"A": "ant", "B": "bee", "C": "cat", "D": "dog"}


def on_a_circle(texts):
    """The nearer two questions' numbers, the more similar they are."""
    return [[100, int(re.search(r"\d+", text)[0])] for text in texts]


def rows(count):
    return [dspy.Example(question=f"q{n}", answer="even").with_inputs("question") for n in range(count)]


def parity(chat):
    number = int(re.search(r"q(\d+)", chat.last)[1])
    return {"plan": f"thought {number}", "answer": "odd" if number % 2 else "even"}


def shown(chat):
    return [message["content"] for message in chat.messages[1:-1:2]]


def test_the_pool_keeps_reasoning_that_reached_the_label_unseen(configure):
    lm, seed = configure(parity), hmaw.Medprompt(QA, embedder=on_a_circle)
    team = seed.compile(rows(6))
    assert [(demo.question, demo.reasoning) for demo in team.pool] == [(f"q{n}", f"thought {n}") for n in (0, 2, 4)]
    assert (len(lm.requests), seed.pool) == (6, [])
    assert not any("even" in chat.text for chat in lm.requests)


def test_the_five_nearest_are_shown_but_never_the_question_itself_and_they_are_saved_once(configure):
    lm = configure(parity)
    hmaw.save(hmaw.Medprompt(QA, embedder=on_a_circle).compile(rows(30)), "team.json")
    with open("team.json") as file:
        assert file.read().count('"thought 8"') == 1
    lm.requests.clear()
    result = hmaw.load("team.json", tools=[on_a_circle])(question="q10")
    assert (result.answer, result.tally.options[0].votes) == ("even", 5)
    assert {tuple(shown(chat)) for chat in lm.requests} == {("q16", "q6", "q14", "q8", "q12")}
    assert "thought 12" in lm.requests[0].text


def picks_the_cat(chat):
    options = json.loads(re.search(r"Options:\n(.*)", chat.last)[1])
    letter = next(letter for letter, text in options.items() if text == "cat")
    return {"plan": f"it is {letter}", "answer": letter}


@pytest.mark.filterwarnings("ignore:This Medprompt has no pool")
def test_options_are_shuffled_and_answers_mapped_back(configure):
    configure(picks_the_cat)
    result = hmaw.Medprompt(MCQ)(question="Which purrs?", options=OPTIONS)
    assert (result.answer, result.reasoning, result.tally.unanimous) == ("C", "it is C", True)
    assert len({turn.outputs["answer"] for turn in result.transcript}) > 1


@pytest.mark.filterwarnings("ignore:This Medprompt has no pool")
def test_a_debate_among_medprompts(configure):
    lm = configure(lambda chat: {"answer": "C"} if "You judge" in chat.system else picks_the_cat(chat))
    team = hmaw.Debate(MCQ, rounds=1, agents=[hmaw.Medprompt(MCQ, size=3)] * 2)
    result = team(question="Which purrs?", options=OPTIONS)
    assert (result.answer, result.usage.calls) == ("C", 7)
    rebuttals = [chat.last for chat in lm.requests[3:6]]
    assert all("Affirmative:\n  reasoning: it is C\n  answer: C" in text for text in rebuttals)
    assert sum("another order: A: ant; B: bee" in text for text in rebuttals) == 2


@pytest.mark.parametrize(
    ("query", "moved"),
    [
        ({"options": {"A": "x", "B": "y", "C": "z"}}, {"options": {"A": "z", "B": "x", "C": "y"}}),
        ({"choices": ["x", "y", "z"]}, {"choices": ["z", "x", "y"]}),
        ({"q": "Which?\n(A) x\n(B) y\n(C) z\nPick."}, {"q": "Which?\n(A) z\n(B) x\n(C) y\nPick."}),
    ],
)
def test_the_forms_of_options(query, moved):
    choices, order = Choices.find(query), [2, 0, 1]
    assert choices.shown(order) == moved
    assert [choices.original(answer, order) for answer in ("A", "(b)", "C. y", "z", "unsure")] == [
        "C",
        "A",
        "B",
        "z",
        "unsure",
    ]


@pytest.mark.parametrize(
    "question", ["Why?", "A. x\nB. y\nC. None of the above", "A. x\nB. y\nC. Both A and B", "B. x\nC. y"]
)
def test_what_cannot_be_shuffled_is_left(question):
    assert Choices.find({"question": question}) is None


@pytest.mark.filterwarnings("ignore:.*goes on without it")
def test_a_pool_that_cannot_be_made_is_an_error(configure):
    team = hmaw.Medprompt(QA)
    configure({"plan": "", "answer": "wrong"})
    with pytest.raises(hmaw.RunError, match="No row was answered rightly"):
        team.compile(rows(2))
    with pytest.raises(hmaw.InputError, match="rows that have question, answer"):
        team.compile([{"text": "a"}])
    with pytest.warns(UserWarning, match="no pool"):
        team(question="?")
    configure(Fault(503), num_retries=0)
    with pytest.raises(dspy.LMServerError):
        team.compile(rows(2))
