"""A plain DSPy program, from optimising to serving: a retriever, two chains of thought and a ReAct."""

import importlib
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import dspy
import pytest

import hmaw
from hmaw.optimizers import MASGEPA
from hmaw.testing import LoopbackServer, UseTool
from hmaw.tracking import log_model, pull_prompts, push_prompts, tracking_uri

LIBRARY = '''
import threading

import dspy


class Shelf:
    def __init__(self):
        self.lock = threading.Lock()  # No deep copy could take this.

    def __call__(self, query, k):
        return [f"page {place} on {query}" for place in range(k)]


def look_up(topic: str) -> str:
    """What is known of a topic."""
    return "nothing"


class Librarian(dspy.Module):
    def __init__(self, shelf, k=1):
        super().__init__()
        self.shelf, self.k = shelf, k
        self.rephrase = dspy.ChainOfThought("question -> query")
        self.research = dspy.ReAct("query -> notes", tools=[look_up])
        self.writers = [dspy.ChainOfThought("question, context, notes -> answer")]

    def forward(self, question):
        query = self.rephrase(question=question).query
        context, notes = self.shelf(query, self.k), self.research(query=query).notes
        return dspy.Prediction(answer=self.writers[0](question=question, context=context, notes=notes).answer)


librarian = Librarian(Shelf())
'''
AGENTS = ["rephrase.predict", "research.react", "writers[0].predict"]


def script(chat):
    if "new_instructions" in chat.system:
        return "If asked, be exact."
    if "turn_budget" in chat.text:
        return UseTool("submit", notes="none")
    if "<answer>" not in chat.system:
        return "<plan>Ask.</plan><query>books</query>"
    number = re.search(r"Q(\d+)", chat.last)[1]
    return f"<plan>Think.</plan><answer>{f'A{number}' if 'be exact' in chat.system else 'unsure'}</answer>"


@pytest.fixture
def library(monkeypatch, tmp_path):
    Path("library.py").write_text(LIBRARY)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    yield importlib.import_module("library")
    del sys.modules["library"]


@pytest.fixture
def upstream():
    with LoopbackServer(script) as server:
        yield server


def rows(count=40):
    return [dspy.Example(question=f"Q{place}", answer=f"A{place}").with_inputs("question") for place in range(count)]


def test_what_an_optimiser_compiles_is_saved_loaded_served_logged_and_pushed(library, upstream, configure, served):
    configure(hmaw.lm("m", api_base=upstream.url, cache=False))
    better = MASGEPA(max_calls=300).compile(library.Librarian(library.Shelf(), k=2), trainset=rows())
    assert better.report.accepted
    better.rephrase.predict.demos = [dspy.Example(question="Q0", reasoning="So.", query="first")]

    def sent_by(program):
        del upstream.requests[:]
        assert program(question="Q77").answer == "A77"
        return [chat.body for chat in upstream.requests]

    hmaw.save(better, "librarian.json")
    for supplied in ({"program": library.librarian}, {"modules": [library]}):
        with pytest.warns(UserWarning, match="The file's value of k is used"):
            loaded = hmaw.load("librarian.json", **supplied)
        assert (type(loaded), loaded.k, loaded.provenance) == (library.Librarian, 2, better.provenance)
        assert sent_by(loaded) == sent_by(better)
    assert library.librarian.k == 1
    assert library.librarian(question="Q1").answer == "unsure"

    server = served(loaded, transcripts=True)
    del upstream.requests[:]
    reply = server.ask([{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Q5"}], temperature=0.3)
    assert reply.choices[0].message.content == "A5"
    assert [("Be kind." in chat.system, chat.body["temperature"]) for chat in upstream.requests] == [(True, 0.3)] * 3
    typed = server.http.post("/v1/run?transcript=true", json={"question": "Q6"}).json()
    assert [(turn["agent"], turn["usage"]["calls"]) for turn in typed["transcript"]] == [(name, 1) for name in AGENTS]
    assert "Be kind." not in upstream.requests[-1].text

    assert push_prompts(better, "library") == dict.fromkeys(AGENTS, 1)
    assert pull_prompts(library.librarian, "library")(question="Q8").answer == "A8"

    address = log_model(better)
    Path("library.py").unlink()
    code = f"""
import mlflow
mlflow.set_tracking_uri({tracking_uri()!r})
print(mlflow.pyfunc.load_model({address!r}).predict([{{"question": "Q9"}}]))"""
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert printed.stdout == "[{'answer': 'A9'}]\n", printed.stderr


def test_the_command_line_takes_a_program(library, upstream, run):
    Path("rows.jsonl").write_text("\n".join(json.dumps(dict(row.items())) for row in rows()))
    model = "--model", "m", "--api-base", upstream.url
    flags = "--optimizer", "gepa", "--max-calls", 300, "--out", "t.json", "--no-track", "--json"
    report = run("optimize", "rows.jsonl", "--team", "library:librarian", *model, *flags).json()
    assert report["accepted"] is True
    assert list(report["changes"]) == AGENTS[2:]
    assert report["usage"]["calls"] == len(upstream.requests)
    asked = run("ask", "Q50", "--team", "t.json", "--module", "library", "--no-cache", "--json").json()
    assert asked["answer"] == "A50"
    assert asked["usage"]["calls"] == 3
    assert "be exact" in run("show", "t.json", "--module", "library").out
    assert "needs your class Librarian" in run("ask", "Q1", "--team", "t.json").err


@pytest.mark.parametrize("command", [("optimize", "--optimizer", "gepa", "--no-track"), ("compile",)])
@pytest.mark.parametrize("team", [("library:librarian",), ("single", "--tool", "library:look_up")])
def test_the_command_that_is_suggested_for_a_saved_team_runs(command, team, library, upstream, run):
    Path("rows.jsonl").write_text("\n".join(json.dumps(dict(row.items())) for row in rows()))
    model = "--model", "m", "--api-base", upstream.url
    done = run(*command, "rows.jsonl", "--team", *team, *model, "--max-calls", 150, "--out", "my team.json")
    suggested = shlex.split(done.out.partition("Try: hmaw ")[2].splitlines()[0].replace("...", "Q2"))
    assert suggested[:3] == ["ask", "--team", "my team.json"]
    assert run(*suggested).code == 0


def test_the_command_that_is_suggested_gives_each_of_several_inputs(run):
    Path("rows.csv").write_text("shop,question,answer\n" + "".join(f"S,Q{place},A\n" for place in range(20)))
    with LoopbackServer("A") as server:
        flags = "--input", "shop", "--input", "question", "--model", "m", "--api-base", server.url, "--no-track"
        done = run("optimize", "rows.csv", "--team", "single", *flags, "--out", "team.json")
        assert run(*shlex.split(done.out.partition("Try: hmaw ")[2])).code == 0


@pytest.mark.parametrize("kind", [dspy.Predict, dspy.ChainOfThought, dspy.ReAct])
def test_one_of_dspy_s_own_modules_needs_no_class(kind, library):
    program = kind("question -> answer: int", *([[library.look_up]] if kind is dspy.ReAct else []))
    (predictor,) = program.predictors()
    predictor.signature = predictor.signature.with_instructions("Count.")
    predictor.demos = [dspy.Example(question="One?", **({} if kind is dspy.ReAct else {"answer": 1}))]
    hmaw.save(program, "p.json")
    loaded = hmaw.load("p.json", tools=[library.look_up])
    assert type(loaded) is kind
    assert loaded.dump_state() == program.dump_state()


def test_a_frozen_part_keeps_its_prompt_and_code_that_has_changed_is_refused(library):
    program = library.Librarian(None)
    program.rephrase.predict.demos = [dspy.Example(question="Q0", query="first")]
    program.rephrase._compiled = True
    hmaw.save(program, "p.json")
    loaded = hmaw.load("p.json", program=library.librarian)
    assert (loaded.rephrase.predict.demos, len(loaded.predictors())) == (program.rephrase.predict.demos, 2)

    with pytest.raises(hmaw.InputError, match=r"Pass program=Librarian\(\.\.\.\)"):
        hmaw.load("p.json", classes=[library.Librarian])
    program.rephrase = dspy.ChainOfThought("question -> search")
    with pytest.raises(hmaw.InputError, match="was tuned with question, reasoning, query"):
        hmaw.load("p.json", program=program)
    del program.rephrase
    with pytest.raises(hmaw.InputError, match=r"builds research\.react"):
        hmaw.load("p.json", program=program)
