from pathlib import Path

import pytest

from hmaw.cli import options
from hmaw.cli.builders.studies import SHIPPED
from hmaw.testing import LoopbackServer

FILE = """
title: Colours
benchmarks:
  colours: {data: items.csv, signature: item -> colour}
teams:
  one: single
  pair: {kind: hierarchy, without: [ceo]}
  chain: {kind: sequential, temperature: 0.3}
sizes: [3]
optimizers: {none: none, quick: {kind: gepa, max_calls: 100}}
test_rows: 8
small:
  optimizers: []
  test_rows: 2
"""


def test_a_study_runs_from_its_file(run, world):
    task = world("worker")
    task.csv(count=40)
    Path("study.yaml").write_text(FILE, encoding="utf-16")
    with LoopbackServer(task) as server:
        command = "study", "study.yaml", "--model", "a,b", "--api-base", server.url, "--no-track"
        plan = run(*command, "--dry-run", "--json").json()
        assert len(plan["cells"]) == 12
        assert server.requests == []
        result = run(*command, "--small", "--report", "r.html", "--report", "r.md")
        assert result.code == 0
        assert len(server.requests) == 2 * 2 * (1 + 2 + 3)
        assert {chat.body.get("temperature") for chat in server.requests} == {None, 0.3}
        assert run(*command, "--small", "--json").json()["usage"]["calls"] == 0
        assert run(*command, "--max-calls", 5).code == 1
    assert "With no optimiser, a gain is over one." in result.out
    assert Path("r.md").read_text().count("\n") == 8
    assert "<h1>Colours" in Path("r.html").read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("sizes:", "size:", "line 9: size is not a key here. Did you mean sizes?"),
        ("one: single", "one: singel", "line 6"),
        ("without: [ceo]", "without: [cto]", "line 7"),
        ("max_calls: 100", "max_call: 100", "Did you mean max_calls?"),
        ("test_rows: 8", "test_rows: many", "line 11: test_rows must be a whole number"),
        ("colours: {data: items.csv, signature: item -> colour}", "- gsm9k", "Did you mean gsm8k?"),
    ],
)
def test_a_mistake_is_named_with_its_line(run, old, new, message):
    Path("study.yaml").write_text(FILE.replace(old, new))
    result = run("study", "study.yaml", "--dry-run")
    assert result.code == 2, result.err
    assert message in result.err, result.err


@pytest.mark.parametrize("name", options.STUDIES.split(", "))
def test_each_shipped_study_is_whole_and_runs_in_its_small_form(name, run, shared, monkeypatch, answer_anything):
    from hmaw.cli.builders.models import Models
    from hmaw.cli.builders.studies import StudyFile

    assert sorted(path.stem for path in SHIPPED.iterdir()) == options.STUDIES.split(", ")
    StudyFile(name, False, Models(), dict.fromkeys(("reflection", "judge"), (None, None)), None, []).study(None)
    monkeypatch.setattr("hmaw.teams.medprompt.Medprompt._nearest", lambda self, query: self.pool[:1])
    with LoopbackServer(answer_anything) as server:
        flags = "--model", "m", "--api-base", server.url, "--no-track", "--json"
        report = run("study", name, "--small", "--data", shared(""), *flags).json()
    assert [cell["error"] for cell in report["cells"]] == [None] * len(report["cells"]) != []
    if name.startswith("promptbench"):
        assert all(cell["optimizer"] for cell in report["cells"])


def test_the_flags_beat_the_file_and_reach_an_agent_s_own_model(run):
    Path("study.yaml").write_text(
        "benchmarks: [sample]\ntest_rows: 1\ntemperature: 0.9\n"
        "teams: {pair: {kind: hierarchy, depth: 2, models: {ceo: openai/own}}}"
    )
    with LoopbackServer("care") as server:
        run("study", "study.yaml", "--model", "m", "--api-base", server.url, "--temperature", 0, "--no-track")
    assert [(chat.body["model"], chat.body.get("temperature")) for chat in server.requests] == [("own", None), ("m", 0)]
