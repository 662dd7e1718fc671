"""An export, replayed with the docs' code and OpenAI's client alone, sends what hmaw sends."""

import json
import re
from pathlib import Path

import dspy
import openai
import pytest

import hmaw
from hmaw.testing import LoopbackServer

QA = "question -> answer"
DOCS = Path(__file__).parents[2] / "docs" / "export.md"


def tuned():
    team = hmaw.Single("question, context -> sure: bool, size: Literal['S', 'L']")
    (agent,) = team.agents.values()
    agent.instructions, agent.notes = "Keep {{question}} as it is.", ["Mind the units."]
    agent.demos = [dspy.Example(question="{{context}}?", context="None.", sure=True, size="S")]
    return team


def script(chat):
    text = f"Reply {len(chat.text)}:\n\n  {{{{question}}}} \\1\nend"
    keys = re.findall(r"^- (\w+)", chat.system.partition("has these keys:")[2], re.MULTILINE)
    return {key: {"sure": True, "size": "L"}.get(key, text) for key in keys} or text


@pytest.mark.parametrize(
    "make",
    [
        tuned,
        lambda: hmaw.Hierarchy(QA, guidance_tokens=500),
        lambda: hmaw.Sequential(QA, size=3, strategy=dspy.ChainOfThought),
        lambda: hmaw.Single("shop, question -> answer", instructions="You serve {shop}.", template=True),
    ],
    ids=["single", "hierarchy", "chain", "template"],
)
def test_a_replay_sends_identical_requests(run, make):
    names = {}
    exec(re.search(r"```python\n(.*?)```", DOCS.read_text(encoding="utf-8"), re.DOTALL)[1], names)
    hmaw.save(team := make(), "team.json")
    inputs = dict.fromkeys(team.signature.input_fields, "Why {{context}}?\n\n  Größe")
    with LoopbackServer(script) as server:
        flags = "--model", "m", "--api-base", server.url, "--temperature", 0.3, "--no-thinking"
        assert run("export", "team.json", "--out", "e.json", *flags).code == 0
        assert server.requests == []
        query = json.dumps(inputs) if len(inputs) > 1 else inputs["question"]
        outputs = run("ask", query, "--team", "team.json", "--json", *flags).json()["outputs"]
        ours = [chat.body for chat in server.requests]
        export = json.loads(Path("e.json").read_text(encoding="utf-8"))
        with openai.OpenAI(base_url=server.url, api_key="unused") as client:
            replayed = names["replay"](export, client, **inputs)
    assert export["replayable"]
    assert [chat.body for chat in server.requests[len(ours) :]] == ours
    assert [replayed[name] for name in export["outputs"]] == [outputs[name] for name in export["outputs"]]
    assert export["steps"][-1]["reads"] == (
        list(team.agents)[-2:-1] if isinstance(team, hmaw.Hierarchy) else list(team.agents)[:-1]
    )


@pytest.mark.parametrize(
    ("flags", "missing"),
    [
        (["debate"], "The code of Debate"),
        (["single", "--tool", "desk:price"], "The tools of solver"),
        (["sequential", "--protocol", "structured"], "structured messages"),
        (["single", "--signature", "photo: dspy.Image -> answer"], "Inputs that are not text"),
    ],
)
def test_what_cannot_be_exported_is_named(run, own_module, flags, missing):
    result = run("export", *flags, "--out", "e.json")
    export = json.loads(Path("e.json").read_text(encoding="utf-8"))
    assert result.code == 0
    assert missing in result.err
    assert export["replayable"] is False
    assert export["steps"][-1]["messages"][0]["role"] == "system"


def test_an_export_replaces_only_an_export(run):
    hmaw.save(hmaw.Single(QA), "team.json")
    assert [run("export", "team.json", "--out", out).code for out in ("e.json", "e.json", "team.json")] == [0, 0, 2]
    assert hmaw.load("team.json").agents
