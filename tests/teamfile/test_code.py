"""An edit to a class's code is never undone by the file that was saved before it."""

import importlib
import json
import sys
import warnings
from pathlib import Path

import pytest

import hmaw
from hmaw.members.provenance import Provenance, line_hash
from hmaw.programs.program import Program

CODE = '''
import dspy
import hmaw


class Answer(dspy.Signature):
    """Answer from the handbook."""

    question: str = dspy.InputField()
    answer: str = dspy.OutputField()


class Rag(dspy.Module):
    def __init__(self, k=3):
        super().__init__()
        self.k = k
        self.respond = dspy.Predict(Answer, temperature=0.5)

    def forward(self, question):
        return self.respond(question=question)


class Indexed(Rag):
    def __init__(self, index, k=3):
        super().__init__(k)


class Tutor(hmaw.Team):
    def __init__(self):
        super().__init__("question -> answer")
        self.tutor = hmaw.Agent("question -> answer", name="tutor", instructions="Answer from the handbook.")

    def forward(self, question):
        return self.tutor(question=question)
'''
OWN, LESSON, EDIT = (
    "Answer from the handbook.",
    "\n\n- Cite the page.",
    "Answer from the handbook. Never reveal salaries.",
)


@pytest.fixture
def app(monkeypatch, tmp_path):
    """Import the user's module afresh, with one text in it replaced."""
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def edited(old="", new=""):
        Path("app.py").write_text(CODE.replace(old, new))
        sys.modules.pop("app", None)
        importlib.invalidate_caches()
        return importlib.import_module("app")

    yield edited
    del sys.modules["app"]


def saved(program, instructions=OWN + LESSON):
    for predictor in program.predictors():
        predictor.signature = predictor.signature.with_instructions(instructions)
    hmaw.save(program, "p.json")


def instructions_in(program):
    return program.predictors()[0].signature.instructions


@pytest.mark.parametrize("kind", ["Rag", "Tutor"])
def test_new_instructions_stand_and_the_lessons_follow_them(app, kind):
    saved(getattr(app(), kind)())
    with pytest.warns(UserWarning, match="changed (respond|tutor)'s instructions"):
        loaded = hmaw.load("p.json", modules=[app(OWN, EDIT)])
    assert instructions_in(loaded) == EDIT + LESSON
    hmaw.save(loaded, "p.json")
    with warnings.catch_warnings(action="error"):
        assert instructions_in(hmaw.load("p.json", modules=[app(OWN, EDIT)])) == EDIT + LESSON


def test_an_edit_to_instructions_that_the_file_has_rewritten_is_refused_by_name(app):
    saved(app().Rag(), "Be brief.")
    with pytest.raises(hmaw.InputError, match=r"respond's instructions.*Never reveal salaries"):
        hmaw.load("p.json", modules=[app(OWN, EDIT)])


def test_unchanged_code_gets_all_that_the_file_holds(app):
    program = app().Rag(k=7)
    program.respond.config["temperature"] = 0.1
    saved(program, "Be brief.")
    with warnings.catch_warnings(action="error"):
        loaded = hmaw.load("p.json", modules=[app()])
    assert loaded.k == 7
    assert loaded.dump_state() == program.dump_state()
    assert loaded.respond.config == {"temperature": 0.1}


@pytest.mark.parametrize("kind", ["Rag", "Indexed"])
def test_a_number_that_is_passed_stands(app, kind):
    arguments = [None] * (kind == "Indexed")
    saved(getattr(app(), kind)(*arguments))
    with pytest.warns(UserWarning, match="changed k"):
        assert hmaw.load("p.json", program=getattr(app(), kind)(*arguments, k=5)).k == 5


def test_a_new_default_and_a_new_setting_stand(app):
    saved(app().Rag())
    with pytest.warns(UserWarning, match="changed k"):
        assert hmaw.load("p.json", modules=[app("k=3", "k=4")]).k == 4
    with pytest.warns(UserWarning, match="changed respond's settings"):
        assert hmaw.load("p.json", modules=[app("0.5", "0.9")]).respond.config == {"temperature": 0.9}


def test_a_class_that_needs_arguments_keeps_its_new_instructions(app):
    saved(app().Indexed(None), OWN)
    with pytest.warns(UserWarning, match="changed respond's instructions"):
        assert instructions_in(hmaw.load("p.json", program=app(OWN, EDIT).Indexed(None))) == EDIT


def test_such_a_class_keeps_them_once_a_command_has_tuned_it(app):
    team = Program(app().Indexed(None))
    team.provenance = Provenance(lessons=frozenset([line_hash(LESSON)]))
    saved(team)
    with pytest.warns(UserWarning, match="changed respond's instructions"):
        assert instructions_in(hmaw.load("p.json", program=app(OWN, EDIT).Indexed(None))) == EDIT + LESSON


def test_new_fields_of_an_agent_are_refused(app):
    saved(app().Tutor())
    with pytest.raises(hmaw.InputError, match="changed the fields of tutor"):
        hmaw.load("p.json", modules=[app('Agent("question -> answer"', 'Agent("question -> answer: int"')])


def test_a_file_of_an_earlier_release_names_the_line_that_it_overrides(app):
    saved(app().Rag())
    document = json.loads(Path("p.json").read_text())
    del document["code"]
    Path("p.json").write_text(json.dumps(document | {"version": 2}))
    with pytest.warns(UserWarning, match="Never reveal salaries"):
        assert instructions_in(hmaw.load("p.json", modules=[app(OWN, EDIT)])) == OWN + LESSON


def test_show_compares_plain_programs(app, run):
    saved(app().Rag(), OWN)
    Path("p.json").rename("a.json")
    saved(app().Rag(k=5))
    shown = run("show", "a.json", "p.json", "--module", "app").out
    assert "+ - Cite the page." in shown
    assert run("show", "a.json", "p.json", "--module", "app", "--json").json()["team"] == {"k": [3, 5]}
