"""A release's results, checkpoints, cells, unfinished runs and exports must open whole, and be found by their names."""

import csv
import json
import pickle
import re
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import dspy
import pytest

import hmaw
from hmaw import cli, evals, optimizers
from hmaw._util.files import data_dir
from hmaw.testing import LoopbackServer, ScriptedLM, UseTool

common = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("common.py"))))
QA = common.QA
samples = common.archives("files")
since_3 = common.archives("files", since=3)
pytestmark = pytest.mark.filterwarnings("ignore")

SEARCHES = {
    "MASGEPA": lambda: hmaw.Hierarchy(QA, depth=2),
    "MASMIPRO": lambda: hmaw.Single(QA),
    "APE": lambda: hmaw.Single(QA),
    "Shortener": lambda: with_demonstrations(hmaw.Single(QA)),
    "TeamSearch": lambda: hmaw.Single(QA),
    "Pruner": lambda: hmaw.Hierarchy(QA, depth=2),
    "CascadeFitter": lambda: hmaw.Cascade(QA, costly=hmaw.Agent(QA, name="costly"), temperature=1),
}
REQUESTS_BEFORE_THE_KILL = 6


def with_demonstrations(team):
    team.agents["solver"].demos = common.rows(40)[-2:]
    return team


def scripted(script=common.learner):
    lm = ScriptedLM(script)
    lm.engine.cache_namespace = "stored"  # So that it is the same model in every process.
    return lm


def search(name, lm):
    options = {"teams": ["single", "hierarchy"]} if name == "TeamSearch" else {}
    with dspy.context(lm=lm):
        optimizer = getattr(optimizers, name)(concurrency=1, **options)
        return optimizer.compile(SEARCHES[name](), trainset=common.rows(24)).report


def study(*optimizers):
    benchmarks = {"colours": evals.Benchmark(common.rows(60), QA)}
    teams = {"pair": hmaw.Hierarchy(QA, depth=2), "single": hmaw.Single(QA)}
    return evals.Study(benchmarks=benchmarks, teams=teams, optimizers=optimizers, test_rows=3)


def cells_of(report):
    return [[cell.score, cell.gain] for cell in report.cells]


def answer_rows(folder, *flags):
    """Run `hmaw run` on a folder's questions, and return the requests that it sent."""
    with LoopbackServer(common.learner) as server, common.as_local_model(server):
        files = [str(folder / "questions.csv"), "--out", str(folder / "answers.csv")]
        cli.run(["run", *files, "--team", "single", "--model", "local", "--concurrency", "1", *flags])
        return server.requests


def export(folder, out):
    assert cli.run(["export", str(folder / "team.json"), "--out", str(out)]) == 0
    return json.loads(out.read_text())


def records_of(results):
    prediction = results["prediction"]
    turns = [[turn.agent, turn.text, turn.usage.calls] for turn in prediction.transcript]
    reports = {name: [results[name].to_dict(), results[name].to_records()] for name in ("evaluation", "comparison")}
    return common.as_json(reports | {"prediction": [prediction.answer, turns]})


@pytest.fixture(scope="module")
def expected(samples):
    return json.loads((samples / "expected.json").read_text())


def test_a_pickled_prediction_evaluation_and_comparison_load_whole(samples, expected):
    results = pickle.loads((samples / "results.pickle").read_bytes())
    assert common.lost(expected["results"], records_of(results)) == []
    assert "stock" in str(results["prediction"].transcript)
    for report in (results["evaluation"], results["comparison"]):
        assert "%" in str(report)
        assert "%" in report.to_markdown()
        assert "item 1" in report.to_html()


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
def test_saved_rows_are_scored_again(samples, name):
    scored = evals.score(evals.Benchmark(common.rows(6), QA), samples / name)
    assert [row.score for row in scored.rows] == [1, 0, 0, 1, 0, 0]


@pytest.mark.parametrize("name", SEARCHES)
def test_an_automatic_checkpoint_is_found_by_its_name(samples, name):
    folder = shutil.copytree(samples / "checkpoints" / name, data_dir() / "checkpoints")
    lm = scripted()
    report = search(name, lm)
    assert report.usage.calls == len(lm.requests) + REQUESTS_BEFORE_THE_KILL
    assert list(folder.glob("*.jsonl")) == []


def test_a_study_s_cells_are_found(samples, expected, monkeypatch):
    monkeypatch.setattr(optimizers.MASGEPA, "revision", expected["revision"])  # As when they were stored.
    lm = scripted()
    with dspy.context(lm=lm):
        report = study(optimizers.MASGEPA()).run(store=shutil.copytree(samples / "cells", "cells"))
    assert lm.requests == []
    assert cells_of(report) == expected["cells"]
    assert "Look closely" in report.to_html()


def test_a_study_s_cells_load_without_the_study(samples, expected):
    report = evals.StudyReport.load(samples / "cells")
    assert sorted(cells_of(report), key=str) == sorted(expected["cells"], key=str)
    assert {len(cell.rows) for cell in report.cells} == {3}
    assert all(row.transcript for cell in report.cells for row in cell.rows)


def test_an_unfinished_run_goes_on_where_it_stopped(samples):
    folder = shutil.copytree(samples / "run", Path("run"))
    assert [chat.last for chat in answer_rows(folder)] == ["item 4", "item 5"]
    with (folder / "answers.csv").open(encoding="utf-8-sig") as file:
        answers = [row["answer"] for row in csv.DictReader(file)]
    assert answers == ["colour 0", "none", "none", "colour 3", "none", "none"]


def test_a_team_is_exported_as_it_was(samples):
    assert common.lost(json.loads((samples / "export.json").read_text()), export(samples, Path("export.json"))) == []


def test_a_pickled_explanation_loads_whole(since_3):
    report = pickle.loads((since_3 / "explanation.pickle").read_bytes())
    assert common.lost(json.loads((since_3 / "explanation.json").read_text()), findings_of(report)) == []
    assert "worker" in str(report)
    assert "item 1" in report.to_html()


def test_a_search_repeats_no_tool_call_that_is_on_record(since_3):
    shutil.copyfile(since_3 / "run.jsonl.calls", "run.jsonl.calls")
    recorded = set(json.loads((since_3 / "refunds.json").read_text()))
    assert recorded.isdisjoint(refunds_of_a_search("run.jsonl"))
    assert recorded.intersection(refunds_of_a_search("other.jsonl"))


def test_an_optimised_team_s_file_keeps_its_prompts_and_its_history(since_3):
    team = hmaw.load(since_3 / "optimised.json")
    assert common.requests_of(team) == json.loads((since_3 / "optimised_requests.json").read_text())
    hmaw.save(team, "again.json")
    then, now = (json.loads(path.read_text()) for path in (since_3 / "optimised.json", Path("again.json")))
    assert common.lost({key: then[key] for key in ("origin", "rows", "additions")}, now) == []


def findings_of(explanation):
    return common.as_json(explanation.to_dict() | {"next_step": None})


def refunds_of_a_search(checkpoint):
    """Optimise a team whose tool acts, and list the calls that really reached the tool."""
    made = []

    def refund(item: str) -> str:
        """Pay for an item."""
        made.append(item)
        return "Paid."

    def script(chat):
        if "new_instructions" in chat.system:
            return "Carry on."
        return "none" if chat.tool_results else UseTool("refund", item=re.search(r"item \d+", chat.last)[0])

    with dspy.context(lm=scripted(script)):
        optimizer = optimizers.MASGEPA(checkpoint=checkpoint, concurrency=1)
        optimizer.compile(hmaw.Single(QA, tools=[refund]), trainset=common.rows(12))
    return made


def stock(part: str) -> int:
    """How many are on the shelf."""
    return len(part)


def write_explanation(folder):
    with dspy.context(lm=scripted()):
        report = evals.explain(hmaw.Hierarchy(QA, depth=2), common.rows(6))
    (folder / "explanation.pickle").write_bytes(pickle.dumps(report))
    (folder / "explanation.json").write_text(json.dumps(findings_of(report)))


def write_calls(folder):
    refunds = refunds_of_a_search(folder / "run.jsonl")
    assert refunds
    (folder / "refunds.json").write_text(json.dumps(refunds))


def write_optimised(folder):
    with dspy.context(lm=scripted()):
        team = optimizers.MASGEPA().compile(hmaw.Hierarchy(QA, depth=2), trainset=common.rows())
    assert team.report.accepted
    team.default_model = None  # A scripted model cannot be saved.
    hmaw.save(team, folder / "optimised.json")
    (folder / "optimised_requests.json").write_text(json.dumps(common.requests_of(team)))


def write_results(folder):
    with dspy.context(lm=ScriptedLM([UseTool("stock", part="chain"), "Five."])):
        prediction = hmaw.Single(QA, tools=[stock])(question="Any chains?")
    with dspy.context(lm=scripted()):
        evaluation = evals.evaluate(hmaw.Hierarchy(QA, depth=2), common.rows(6))
        comparison = evals.compare(with_demonstrations(hmaw.Single(QA)), hmaw.Single(QA), common.rows(6))
    results = {"prediction": prediction, "evaluation": evaluation, "comparison": comparison}
    (folder / "results.pickle").write_bytes(pickle.dumps(results))
    evaluation.save(folder / "rows.csv")
    evaluation.save(folder / "rows.jsonl")
    return records_of(results)


def write_checkpoint(folder, name):
    """Keep what a kill would leave of a search's checkpoint."""

    def copying(chat):
        if len(lm.requests) == REQUESTS_BEFORE_THE_KILL:
            shutil.copytree(data_dir() / "checkpoints", folder, ignore=shutil.ignore_patterns("*.lock"))
        return common.learner(chat)

    lm = scripted(copying)
    search(name, lm)


def write_run(folder):
    folder.mkdir()
    (folder / "questions.csv").write_text("question\n" + "".join(f"item {n}\n" for n in range(6)))
    answer_rows(folder, "--max-calls", "4")


def write_samples(folder):
    for name in SEARCHES:
        write_checkpoint(folder / "checkpoints" / name, name)
    write_run(folder / "run")
    write_calls(folder)
    write_explanation(folder)
    write_optimised(folder)
    hmaw.save(hmaw.Hierarchy(QA, depth=2, model=hmaw.lm("m", api_base=common.ADDRESS)), folder / "team.json")
    export(folder, folder / "export.json")
    with dspy.context(lm=scripted()):
        cells = cells_of(study(optimizers.MASGEPA()).run(store=folder / "cells"))
    expected = {"results": write_results(folder), "cells": cells, "revision": optimizers.MASGEPA.revision}
    (folder / "expected.json").write_text(json.dumps(expected))
