"""The flags that choose and shape a team."""

import re
import sys
from pathlib import Path

import pytest

import hmaw
from hmaw.cli import options
from hmaw.evals.benchmarks import NAMES
from hmaw.models.embedded import encoders
from hmaw.teams import KINDS
from hmaw.testing import LoopbackServer, UseTool


def on(server):
    return "--model", "m", "--api-base", server.url


@pytest.fixture
def sums(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "sums", raising=False)
    Path("sums.py").write_text('def double(n: int) -> int:\n    "Double it."\n    return 2 * n\n\nlimit = 3\n')
    return lambda chat: UseTool("double", n=21) if "42" not in chat.text else "It is 42."


def test_the_help_names_every_team_and_benchmark():
    assert set(re.findall(r"\w+", options.TEAMS.rpartition(":")[2].replace("-", ""))) == set(KINDS)
    assert options.BENCHMARKS.split(", ") == sorted(NAMES)


@pytest.mark.parametrize("kind", KINDS)
def test_every_team_is_shown_by_name(run, kind):
    result = run("show", kind)
    assert result.code == 0
    assert result.out.split()[0] == KINDS[kind].__name__


def test_a_vote_s_tally_and_each_agent_s_part(run):
    with LoopbackServer(["1,000", "1000.0", "7"]) as server:
        result = run(
            "ask", "How many?", "--team", "independent", "--size", 3, "--concurrency", 1, *on(server), "--summary"
        )
    assert result.out in ("1,000\n", "1000.0\n")
    assert "Votes: 2 for '1" in result.err
    assert re.search(r"solver_3 +1 ", result.err)


def test_eval_reports_how_many_messages_were_well_formed(run, world):
    with LoopbackServer("red") as server:
        flags = "--team", "sequential", "--size", 2, "--protocol", "structured", "--no-track", *on(server)
        assert run("eval", world("").csv(count=8), *flags, "--json").json()["parse_rate"] == 0
        assert "0% of messages well formed" in run("eval", "items.csv", *flags).out


def test_a_yaml_team_takes_the_data_s_signature_and_is_saved_as_json(run, world):
    task = world("worker")
    Path("pair.yaml").write_text("kind: hierarchy\ndepth: 2\n")
    with LoopbackServer(task) as server:
        flags = task.csv(), "--team", "pair.yaml", "--optimizer", "gepa", "--no-track", *on(server)
        refused = run("optimize", *flags, "--out", "pair.yaml")
        assert refused.code == 2
        assert len(server.requests) == 0
        assert run("optimize", *flags, "--out", "pair.json", "--json").json()["accepted"]
    assert hmaw.load("pair.json").signature.signature == "item -> colour"


def test_a_tool_by_name_and_in_a_file(run, sums):
    Path("solver.yaml").write_text("kind: single\ntools: [double]\n")
    with LoopbackServer(sums) as server:
        for team in ("single", "solver.yaml"):
            (turn,) = run("ask", "Twice?", "--team", team, "--tool", "sums:double", *on(server), "--json").json()[
                "transcript"
            ]
            assert turn["tool_calls"][0]["result"] == "42"
    assert "--tool module:double" in run("show", "solver.yaml").err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--tool", "double"], "--tool takes module:function"),
        (["--tool", "sums:triple"], "Cannot load the tool sums:triple"),
        (["--tool", "sums:limit"], "must be a function"),
        (["--team", "single", "--rounds", 2], "--rounds does not apply to single"),
        (["--team", "debate", "--protocol", "morse"], "semi-structured"),
        (["--team", "debat"], "debate"),
        (["--draft-roles"], "Drafting needs the task"),
    ],
)
def test_a_wrong_flag_is_named_before_anything_is_sent(run, sums, flags, message):
    with LoopbackServer("Hello.") as server:
        result = run("ask", "Why?", *flags, *on(server))
    assert result.code == 2
    assert server.requests == []
    assert message in result.err


def test_drafting_counts_among_the_calls(run):
    with LoopbackServer(lambda chat: "Speak in rhyme." if "new_instructions" in chat.system else "Done.") as server:
        flags = "--team", "single", "--task", "Write verse.", "--draft-roles", "--no-cache", *on(server)
        assert run("ask", "Why?", *flags, "--json").json()["usage"]["calls"] == 2
        assert "Speak in rhyme." in server.requests[-1].system
        assert run("ask", "Why?", *flags, "--max-calls", 1).code == 1


def test_compile_fills_a_nested_pool_with_the_rows_that_were_solved(run, world, monkeypatch):
    monkeypatch.setattr(encoders, "encode", lambda name, texts: [[1, int(text.split()[-1])] for text in texts])
    Path("panel.yaml").write_text("kind: independent\nagents:\n  expert: {kind: medprompt, size: 2}\n  lay: Guess.\n")
    with LoopbackServer({"plan": "It looks it.", "colour": "red"}) as server:
        flags = world("").csv(count=12), "--team", "panel.yaml", *on(server), "--out", "panel.json"
        assert run("compile", *flags, "--max-calls", 3).code == 1
        assert not Path("panel.json").exists()
        assert run("compile", *flags, "--json").json()["pools"] == {"expert": 3}
        assert run("ask", "item 99", "--team", "panel.json").out == "red\n"
    assert max(len(chat.messages) for chat in server.requests) == 2 + 2 * 3
