"""Distilling a stronger model, or a whole team, into one cheap agent."""

import csv
import re

import dspy
import pytest

import hmaw
from hmaw.evals import evaluate
from hmaw.optimizers import APE, MASGEPA, MASMIPRO, Pruner, TeamSearch
from hmaw.testing import LoopbackServer, ScriptedLM

SIGNATURE = "item -> colour: Literal['red', 'green', 'blue']"
COLOURS = ("red", "green", "blue")


def colour(text):
    return COLOURS[int(re.findall(r"item (\d+)", text)[-1]) % 3]


def rows(count=200, labelled=0):
    items = [f"item {number}" for number in range(count)]
    labels = [{"colour": colour(item)} if place < labelled else {} for place, item in enumerate(items)]
    return [dspy.Example(item=item, **label).with_inputs("item") for item, label in zip(items, labels, strict=True)]


def expert(chat):
    return {"colour": colour(chat.last), "message": "By its number."} if "JSON" in chat.system else "Use the number."


def pupil(chat):
    """It is right once it has a demonstration or a rule."""
    if "has these keys" not in chat.system:
        return "Go by the number."
    return {"colour": colour(chat.last) if len(chat.messages) > 2 or "by the number" in chat.system else "red"}


@pytest.mark.parametrize("optimizer", [MASMIPRO, MASGEPA, APE])
def test_a_team_labels_the_rows_and_agreement_is_not_called_accuracy(optimizer, configure):
    lm, strong = configure(pupil, price=0.001), ScriptedLM(expert, model="strong", price=0.01)
    teacher = hmaw.Hierarchy(SIGNATURE, model=strong)
    better = optimizer(max_calls=900).compile(hmaw.Single(SIGNATURE), trainset=rows(), teacher=teacher)
    report, taught = better.report, better.report.teacher
    assert report.usage.calls == len(lm.requests) + len(strong.requests) <= 900
    assert (report.accepted, taught.is_agreement, taught.verdict) == (True, True, "no_worse")
    assert taught.queries_to_pay_back == -(-round(report.usage.cost * 1000) // 29)
    assert "agrees with its teacher on 100.0%" in str(report)
    assert not re.search("accuracy", report.to_html(), re.IGNORECASE)
    assert evaluate(better, rows(300, labelled=300)[200:]).score == 1


def test_a_stronger_model_runs_the_student_s_agents_and_is_scored_by_the_labels(configure):
    def student(chat):
        if "new_instructions" in chat.system:
            return "Carry on."
        if "JSON" not in chat.system:
            return "Use the number." if len(chat.messages) > 2 and "number" in chat.text else "Guess."
        return {"colour": colour(chat.last) if "Use the number." in chat.last else "red"}

    def flawed(chat):
        return {"colour": "blue"} if "JSON" in chat.system and re.search(r"item \d*0\b", chat.last) else expert(chat)

    lm = configure(student)
    seed = hmaw.Hierarchy(SIGNATURE, depth=2)
    better = MASMIPRO(max_calls=1500, embedder=None).compile(seed, trainset=rows(200, 200), teacher=ScriptedLM(flawed))
    taught = better.report.teacher
    assert {demo.guidance for demo in better.agents["ceo"].demos} == {"Use the number."}
    assert any("In a teacher's better run, ceo wrote: Use the number." in chat.last for chat in lm.requests)
    assert (taught.is_agreement, taught.comparison.team.score, taught.queries_to_pay_back) == (False, 1, None)
    assert 0.8 < taught.comparison.against.score < 1
    assert all(agent.own_model is None for agent in better.agents.values())


def test_a_student_that_cannot_learn_is_said_to_be_worse(configure):
    configure(lambda chat: {"colour": "red"})
    kept = MASGEPA(max_calls=300).compile(hmaw.Single(SIGNATURE), trainset=rows(), teacher=ScriptedLM(expert))
    assert (kept.report.accepted, kept.report.teacher.verdict) == (False, "worse")


def test_a_dear_teacher_keeps_under_max_cost(configure):
    configure(pupil, price=0.0001)
    teacher = ScriptedLM(expert, model="strong", price=0.01)
    with pytest.warns(UserWarning, match="The teacher gave no answer to"):
        better = MASMIPRO(max_cost=3, concurrency=1).compile(hmaw.Single(SIGNATURE), trainset=rows(), teacher=teacher)
    assert (better.report.accepted, better.report.usage.cost <= 3) == (True, True)


def test_what_cannot_be_taught_is_refused_before_any_request(configure):
    lm = configure(pupil)
    with pytest.raises(hmaw.InputError, match="too small for the teacher"):
        MASGEPA(max_calls=60).plan(hmaw.Single(SIGNATURE), trainset=rows(), teacher=hmaw.Hierarchy(SIGNATURE))
    with pytest.raises(hmaw.InputError, match="Only a search for prompts"):
        Pruner().compile(hmaw.Hierarchy(SIGNATURE), trainset=rows(), teacher=lm)
    assert lm.requests == []


@pytest.mark.parametrize(("labelled", "flags"), [(0, ["--signature", SIGNATURE]), (100, [])])
def test_from_the_command_line_with_some_labels_or_none(labelled, flags, run):
    with open("items.csv", "w", newline="") as file:
        table = [(row.item, row.get("colour", "")) for row in reversed(rows(200, labelled))]
        csv.writer(file).writerows([("item", "colour"), *table])
    with LoopbackServer(lambda chat: (expert if chat.body["model"] == "big" else pupil)(chat)) as server:
        models = "--model", "small", "--api-base", server.url, "--teacher", "hierarchy", "--teacher-model", "big"
        done = run(
            "optimize", "items.csv", "--team", "single", *flags, *models, "--out", "t.json", "--no-track", "--json"
        )
    report = done.json()
    assert (report["accepted"], report["teacher"]["is_agreement"]) == (True, not labelled)
    assert (report["teacher"]["costs"]["teacher"]["calls"], report["teacher"]["unit"]) == (3, "calls")
    assert hmaw.load("t.json").default_model.model == "small"


def test_a_team_search_tunes_a_cheap_model_before_it_gives_it_up(configure):
    dear, cheap = ScriptedLM(expert, model="dear", price=0.01), ScriptedLM(pupil, model="cheap", price=0.001)
    configure(dear)
    search = TeamSearch(teams=["single"], models=[dear, cheap], margin=0.05, max_calls=2000)
    best = search.compile(hmaw.Single(SIGNATURE), trainset=rows(300, 300))
    assert (best.agents["solver"].own_model.model, best.report.verdict) == ("cheap", "no_worse")
