"""All six optimisers, and the one that the docs write from outside, keep the contract."""

import re
import sys
from pathlib import Path

import pytest

import hmaw
from hmaw.optimizers import APE, MASGEPA, MASMIPRO, CascadeFitter, PromptOptimizer, Pruner, TeamSearch
from hmaw.optimizers.testing import SIGNATURE, OptimizerContract
from hmaw.testing import LoopbackServer, ScriptedLM

GUIDE = (Path(__file__).parents[2] / "docs" / "own-optimizer.md").read_text(encoding="utf-8")
EXAMPLE = re.search(r"^```python\n(.*?)^```", GUIDE, re.DOTALL | re.MULTILINE)[1]


def documented():
    names = {"__name__": __name__}
    exec(EXAMPLE, names)
    return names["Reminders"]


class TestMASGEPA(OptimizerContract):
    optimizer = MASGEPA


class TestMASMIPRO(OptimizerContract):
    optimizer = MASMIPRO


class TestAPE(OptimizerContract):
    optimizer = APE


class TestTeamSearch(OptimizerContract):
    optimizer = TeamSearch
    options = {"teams": ["single", "hierarchy"], "sizes": [2]}  # noqa: RUF012


class TestPruner(OptimizerContract):
    optimizer = Pruner

    def student(self):
        return hmaw.Sequential(SIGNATURE, size=3)


class TestCascadeFitter(OptimizerContract):
    optimizer = CascadeFitter

    def student(self):
        return hmaw.Cascade(SIGNATURE, costly=hmaw.Sequential(SIGNATURE, size=4))


class TestTheDocumentedOptimizer(OptimizerContract):
    optimizer = documented()


def test_the_contract_fails_an_optimiser_that_cannot_be_resumed(tmp_path):
    class Forgetful(PromptOptimizer):
        def search(self, search):
            search.race([search.seed.changed(["worker"], instructions=f"Look closely, {id(search)} {next(runs)}.")])

    class Contract(OptimizerContract):
        optimizer = Forgetful

    runs = iter(range(9))
    with pytest.raises(AssertionError):
        Contract().test_an_outage_is_an_error_and_the_run_then_resumes(tmp_path)


def test_an_optimiser_from_outside_is_named_on_the_command_line_and_in_a_study(run, world, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    Path("reminders.py").write_text(EXAMPLE)
    task = world("worker")
    Path("study.yaml").write_text(
        f"benchmarks: {{items: {{data: {task.csv(count=48)}}}}}\nteams: {{pair: {{kind: hierarchy, depth: 2}}}}\n"
        "optimizers: {ours: {kind: 'reminders:Reminders', max_calls: 300}}\n"
    )
    with LoopbackServer(task) as server:
        model = ["--model", "m", "--api-base", server.url, "--no-track", "--json"]
        optimised = run(
            "optimize", "items.csv", "--size", 2, "--optimizer", "reminders:Reminders", "--out", "t.json", *model
        )
        studied = run("study", "study.yaml", *model)
    assert optimised.json()["verdict"] == "confirmed"
    assert "Look closely" in Path("t.json").read_text()
    assert (studied.code, "ours" in studied.out) == (0, True)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gepaa", "gepa"),
        ("json:dumps", "must be a subclass of hmaw.optimizers.PromptOptimizer"),
        ("no:No", "Cannot load"),
    ],
)
def test_a_name_that_is_no_optimiser_is_refused(run, world, name, message):
    refused = run("optimize", world("").csv(), "--optimizer", name, "--dry-run")
    assert (refused.code, message in refused.err) == (2, True)


def test_a_search_that_returns_an_unknown_reason_is_told_the_known_ones(configure, world):
    class Vague(PromptOptimizer):
        def search(self, search):
            return "done"

    configure(ScriptedLM("wrong"))
    with pytest.raises(hmaw.InputError, match="one of budget, time"):
        Vague().compile(hmaw.Single("item -> colour"), trainset=world("").rows())
