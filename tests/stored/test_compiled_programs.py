"""What a release's optimisers returned must load with its prompts and its report, pickled or logged to MLflow.

To write a later release's samples beside these, install it and run this file with the samples' number.
"""

import json
import os
import runpy
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest.mock import patch

import dspy
import pytest

import hmaw
from hmaw import optimizers
from hmaw.testing import ScriptedLM

HERE = Path(__file__).parent
SAVED = runpy.run_path(str(HERE / "test_saved_programs.py"))
QA = "question -> answer"


def requests_of(program):
    lm = ScriptedLM(SAVED["script"])
    with dspy.context(lm=lm):
        program(question="Why?")
    return SAVED["bodies"](lm.requests)


def facts_of(report):
    """What a program may have read from a report."""
    rows = [[row.example.question, row.score, len(row.transcript)] for row in report.before.rows]
    changes = {name: [change.instructions_after, change.demos_after] for name, change in report.changes.items()}
    credit = {name: share.turns for name, share in report.credit.items()}
    return [report.verdict, report.gain, report.usage.calls, len(report.candidates), rows, changes, credit]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(HERE / "compiled_1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def expected(samples):
    return json.loads((samples / "expected.json").read_text())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("saver", ["team", "module"])
def test_each_optimiser_s_pickled_result_loads_whole(samples, expected, saver):
    """A team's own `save` leaves its report out. DSPy's, of a module that holds the team, does not."""
    versions = json.loads((samples / saver / "metadata.json").read_text())["dependency_versions"]
    if not sys.version.startswith(versions["python"]):
        pytest.skip("A pickle holds bytecode, which only the version of Python that wrote it can read.")
    loaded = dspy.load(samples / saver, allow_pickle=True).programs
    assert list(loaded) == ["gepa", "mipro", "ape", "search", "prune", "cascade", "plain"]
    for name, program in loaded.items():
        assert requests_of(program.deepcopy()) == expected["requests"][name], name
        if saver == "module":
            assert facts_of(program.report) == expected["reports"][name], name
            assert program.report.to_dict()["verdict"] == program.report.verdict
            assert "Score" in program.report.to_markdown()
            assert str(program.report)
    if saver == "module":
        assert "Look closely" in loaded["gepa"].report.to_html()
        assert "+Look closely" in loaded["gepa"].report.changes["worker"].diff


@pytest.mark.filterwarnings("ignore")
def test_a_logged_result_sends_the_same_requests(samples, expected):
    assert SAVED["requests_of_model"](samples / "model") == expected["model"]
    assert "Look closely" in json.dumps(expected["model"])


def teacher(chat):
    """It is right on every third row, and on all of them once it is told to look closely or is shown an example."""
    if "new_instructions" in chat.system:
        return {"new_instructions": "Look closely."} if "keys" in chat.system else "Look closely."
    if chat.body.get("response_format"):
        return SAVED["script"](chat)
    number = int("".join(filter(str.isdigit, chat.last.rpartition("item")[2][:4])) or 0)
    knows = "Look closely" in chat.text or len(chat.messages) > 2 or number % 3 == 0
    answer = f"colour {number % 4}" if knows else "none"
    return f"<answer>{answer}</answer>" if "<answer>" in chat.system else answer


def compiled():
    rows = [dspy.Example(question=f"item {n}", answer=f"colour {n % 4}").with_inputs("question") for n in range(36)]
    options = {"max_calls": 500, "concurrency": 1, "confirm_rows": 12}
    cascade = hmaw.Cascade(QA, costly=hmaw.Agent(QA, name="costly", instructions="Look closely."), temperature=1)
    jobs = {
        "gepa": (optimizers.MASGEPA(**options), hmaw.Hierarchy(QA, depth=1)),
        "mipro": (optimizers.MASMIPRO(**options), hmaw.Single(QA)),
        "ape": (optimizers.APE(**options), hmaw.Single(QA)),
        "search": (optimizers.TeamSearch(teams=["single", "hierarchy"], **options), hmaw.Single(QA)),
        "prune": (optimizers.Pruner(**options), hmaw.Hierarchy(QA, depth=2)),
        "cascade": (optimizers.CascadeFitter(**options), cascade),
        "plain": (optimizers.MASGEPA(**options), dspy.Predict(QA)),
    }
    with dspy.context(lm=ScriptedLM(teacher)):
        programs = {name: optimizer.compile(team, trainset=rows) for name, (optimizer, team) in jobs.items()}
    for program in programs.values():
        for team in (program, program.report.challenger):
            if isinstance(team, hmaw.Team):
                team.default_model = None  # A scripted model cannot be pickled.
    return programs


def write_samples(path, folder):
    holder = dspy.Module()
    holder.programs = programs = compiled()
    for saver, save in {"team": hmaw.Team.save, "module": dspy.Module.save}.items():
        save(holder, folder / saver, save_program=True)
    SAVED["write_model"](folder / "model", programs["gepa"].deepcopy())
    expected = {
        "requests": {name: requests_of(program) for name, program in programs.items()},
        "reports": {name: facts_of(program.report) for name, program in programs.items()},
        "model": SAVED["requests_of_model"](folder / "model"),
    }
    (folder / "expected.json").write_text(json.dumps(expected))
    SAVED["write_archive"](path, folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, patch.dict(os.environ, HMAW_HOME=home):  # With an empty cache.
        Path(home, "samples").mkdir()
        write_samples(HERE / f"compiled_{sys.argv[1]}.tar.xz", Path(home, "samples"))
