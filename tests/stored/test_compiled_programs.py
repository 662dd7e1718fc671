"""What a release's optimisers returned must load with its prompts and its report, pickled or logged to MLflow."""

import json
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import dspy
import pytest

import hmaw
from hmaw import optimizers
from hmaw.testing import ScriptedLM

common = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("common.py"))))
QA, requests_of = common.QA, common.requests_of
samples = common.archives("compiled")
pytestmark = pytest.mark.filterwarnings("ignore")


def facts_of(report):
    """What a program may have read from a report."""
    scored = report.before.rows if report.before else []
    rows = [[row.example.question, row.score, len(row.transcript)] for row in scored]
    changes = {name: [change.instructions_after, change.demos_after] for name, change in report.changes.items()}
    credit = {name: share.turns for name, share in report.credit.items()}
    return [report.verdict, report.gain, report.usage.calls, len(report.candidates), rows, changes, credit]


def record_of(report):
    """All of a report's data, but for its advice, which is worded when it is read."""
    return common.as_json(report.to_dict() | {"next_step": None})


def reports_in(folder):
    """Until 0.2.0 a team's pickle held its report. Since then, a report is pickled only if it is kept apart."""
    holder = common.unpickled(folder)
    return {name: program.report or holder.reports[name] for name, program in holder.programs.items()}


@pytest.fixture(scope="module")
def expected(samples):
    return json.loads((samples / "expected.json").read_text())


@pytest.mark.parametrize("saver", ["team", "module"])
def test_each_optimiser_s_pickled_result_sends_the_same_requests(samples, expected, saver):
    loaded = common.unpickled(samples / saver).programs
    assert list(loaded)[:7] == ["gepa", "mipro", "ape", "search", "prune", "cascade", "plain"]
    assert {name: requests_of(program.deepcopy()) for name, program in loaded.items()} == expected["requests"]


def test_each_optimiser_s_pickled_report_loads_whole(samples, expected):
    reports = reports_in(samples / "module")
    for name, report in reports.items():
        assert facts_of(report) == expected["reports"][name], name
        assert common.lost(expected.get("records", {}).get(name, {}), record_of(report)) == [], name
        assert report.to_dict()["verdict"] == report.verdict
        assert "Score" in report.to_markdown() or report.before is None
        assert report.next_step in str(report)
        assert report.to_html()
    assert "Look closely" in reports["gepa"].to_html()
    assert re.search(r"^\+.*Look closely", reports["gepa"].changes["worker"].diff, re.MULTILINE)


def test_a_logged_result_sends_the_same_requests(samples, expected):
    assert common.requests_of_model(samples / "model") == expected["model"]
    assert "Look closely" in json.dumps(expected["model"])


def copier(chat):
    """Copy the label of the last demonstration, if that is about the same topic."""
    if "new_instructions" in chat.system or chat.body.get("response_format"):
        return common.learner(chat)
    texts = [message["content"] for message in chat.messages]
    return texts[-2] if len(texts) > 2 and texts[-3].split()[0] in chat.last.split() else "none"


def compiled():
    rows = common.rows()
    options = {"max_calls": 500, "concurrency": 1, "confirm_rows": 12}
    cascade = hmaw.Cascade(QA, costly=hmaw.Agent(QA, name="costly", instructions="Look closely."), temperature=1)
    wordy = hmaw.Single(QA)
    wordy.agents["solver"].instructions = "Look closely.\n" + "\n".join(
        f"Mind rule {n} at all times." for n in range(4)
    )
    jobs = {
        "gepa": (optimizers.MASGEPA(**options), hmaw.Hierarchy(QA, depth=1)),
        "mipro": (optimizers.MASMIPRO(**options), hmaw.Single(QA)),
        "ape": (optimizers.APE(**options), hmaw.Single(QA)),
        "search": (optimizers.TeamSearch(teams=["single", "hierarchy"], **options), hmaw.Single(QA)),
        "prune": (optimizers.Pruner(**options), hmaw.Hierarchy(QA, depth=2)),
        "cascade": (optimizers.CascadeFitter(**options), cascade),
        "plain": (optimizers.MASGEPA(**options), dspy.Predict(QA)),
        "shorten": (optimizers.Shortener(own_text=True, margin=0.4, **options), wordy),
    }
    with dspy.context(lm=ScriptedLM(common.learner)):
        programs = {name: optimizer.compile(team, trainset=rows) for name, (optimizer, team) in jobs.items()}
        programs["taught"] = optimizers.MASGEPA(**options).compile(hmaw.Single(QA), trainset=rows, teacher=wordy)
    topics = [dspy.Example(question=f"topic{n % 30} topic{n % 30} n{n}", answer=f"queue{n % 30}") for n in range(240)]
    with dspy.context(lm=ScriptedLM(copier)):
        pooler = optimizers.MASMIPRO(**options, patience=1)
        programs["pool"] = pooler.compile(hmaw.Single(QA), trainset=[row.with_inputs("question") for row in topics])
    assert programs["gepa"].report.lessons
    assert programs["taught"].report.teacher
    assert programs["pool"].agents["solver"].pool
    for program in programs.values():
        for team in (program, program.report.challenger):
            if isinstance(team, hmaw.Team):
                team.default_model = None  # A scripted model cannot be pickled.
    return programs


def write_samples(folder):
    holder = dspy.Module()
    holder.programs = programs = compiled()
    holder.reports = {name: program.report for name, program in programs.items()}
    for saver, save in {"team": hmaw.Team.save, "module": dspy.Module.save}.items():
        save(holder, folder / saver, save_program=True)
    common.write_model(folder / "model", programs["gepa"].deepcopy())
    reports = reports_in(folder / "module")
    expected = {
        "requests": {name: requests_of(program) for name, program in programs.items()},
        "reports": {name: facts_of(report) for name, report in reports.items()},
        "records": {name: record_of(report) for name, report in reports.items()},
        "model": common.requests_of_model(folder / "model"),
    }
    (folder / "expected.json").write_text(json.dumps(expected))
