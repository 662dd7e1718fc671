"""Input past a stated limit is refused before the work that it asks for."""

import json
from pathlib import Path

import pytest

import hmaw
from hmaw import teamfile
from hmaw.evals import load

QA = "question -> answer"


def nested(depth):
    return {"kind": "sequential", "agents": {"inner": nested(depth - 1), "last": "Go."}} if depth else "Go."


@pytest.mark.parametrize(
    ("team", "message"),
    [
        ({"kind": "independent", "size": 10**9}, "from 2 to 100"),
        ({"kind": "debate", "rounds": 10**9}, "from 1 to 100"),
        (nested(11), "at most 10 deep"),
        (nested(300), "nested more than"),
        ({"kind": "council", "agents": [{"kind": "independent", "size": 100}] * 100}, "at most 1,000 agents"),
    ],
)
def test_a_team_past_a_limit_is_refused(team, message, monkeypatch):
    built, real = [], hmaw.Agent.__init__
    monkeypatch.setattr(hmaw.Agent, "__init__", lambda *values, **named: built.append(real(*values, **named)))
    Path("team.yaml").write_text(json.dumps(team))
    with pytest.raises(hmaw.InputError, match=message):
        hmaw.load("team.yaml")
    assert len(built) < 2500


def test_a_team_at_the_nesting_limit_saves_and_loads():
    Path("team.yaml").write_text(json.dumps(nested(10)))
    hmaw.save(hmaw.load("team.yaml"), "team.json")
    assert len(hmaw.load("team.json").agents) == 11


def test_a_saved_team_that_asks_for_too_many_agents_is_refused():
    document = json.loads(teamfile.dumps(hmaw.Council(QA, agents=[hmaw.Independent(QA, size=2)] * 2)))
    member = document["team"]["options"]["agents"][0]
    member["team"]["options"]["size"] = 100
    document["team"]["options"]["agents"] = [member] * 100
    Path("team.json").write_text(json.dumps(document))
    with pytest.raises(hmaw.InputError, match="at most 1,000 agents"):
        hmaw.load("team.json")


@pytest.mark.parametrize(("read", "name"), [(load, "rows.json"), (load, "rows.jsonl"), (hmaw.load, "team.json")])
def test_endless_nesting_and_a_huge_file_are_refused(read, name):
    Path(name).write_text("[" * 100_000)
    with pytest.raises(hmaw.InputError, match=name):
        read(name)
    with open(name, "wb") as file:
        file.truncate(1 << 30)
    with pytest.raises(hmaw.InputError, match="larger than the limit"):
        read(name)
