import enum
import json
import os
import sys
from pathlib import Path
from typing import Literal

import dspy
import pydantic
import pytest

import hmaw
from hmaw.testing import LoopbackServer, ScriptedLM

QA = "question -> answer"
KEY = "sk-very-secret"


class Tone(enum.Enum):
    WARM = "warm"


class Line(pydantic.BaseModel):
    item: str
    price: float


class Invoice(dspy.Signature):
    """Read an invoice.

    Keep its order."""

    text: str = dspy.InputField(desc="The scanned text")
    hints: list[str] | None = dspy.InputField(default=None)
    lines: list[Line] = dspy.OutputField()
    tone: Tone = dspy.OutputField()
    copies: int = dspy.OutputField(le=9, ge=1, desc="How many")
    kind: Literal["bill", "007"] = dspy.OutputField()


REPLY = {"lines": [{"item": "tea", "price": 2}], "tone": "warm", "copies": 1, "kind": "007"}


def saved(team=None):
    hmaw.save(team or hmaw.Hierarchy(QA), "team.json")
    return json.loads(Path("team.json").read_text(encoding="utf-8"))


def test_types_constraints_settings_and_demonstrations_survive(configure):
    lm = configure(lambda chat: REPLY if "response_format" in chat.body else "note")
    team = hmaw.Hierarchy(Invoice, depth=4, setting="temple", skip_connections={"monk"}, guidance_tokens=30)
    monk = team.agents["monk"]
    monk.demos = [dspy.Example(text="thé", lines=[Line(item="tea", price=2)], tone=Tone.WARM, copies=2, kind="bill")]
    monk.instructions, monk.frozen, monk.settings["temperature"] = "Count twice.\n\n  {Really}.", True, 0.2
    expected = team(text="scan")
    first = saved(team)

    loaded = hmaw.load("team.json", classes=[Line, Tone])
    assert loaded(text="scan") == expected
    assert lm.requests[4:] == lm.requests[:4]
    assert loaded.agents["monk"].frozen is True
    assert loaded.agents["monk"].demos == monk.demos
    assert saved(loaded) == first
    with pytest.raises(hmaw.InputError, match=r"needs your class Line.*classes=\[Line\]"):
        hmaw.load("team.json")


@pytest.mark.parametrize(
    "make",
    [
        lambda url: hmaw.lm("qwen", api_base=url, thinking=False, temperature=0.3, min_p=0.1),
        lambda url: dspy.LM("openai/qwen", "chat", api_base=url, max_tokens=50),
    ],
)
def test_models_survive_and_the_configured_one_replaces_only_the_default(make, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with LoopbackServer("own", api_key=KEY) as own, LoopbackServer("default") as default:
        team = hmaw.Hierarchy(QA, depth=2, models={"ceo": make(own.url)})
        with dspy.context(lm=make(default.url)):
            team(question="?")
            saved(team)
        monkeypatch.setenv("HMAW_HOME", "elsewhere")
        hmaw.load("team.json")(question="?")
        assert [server.requests[1] == server.requests[0] for server in (own, default)] == [True, True]
        with dspy.context(lm=ScriptedLM("configured")):
            assert [turn.text for turn in hmaw.load("team.json")(question="?").transcript] == ["own", "configured"]


def test_no_key_or_header_is_written(configure):
    address = f"http://me:{KEY}@localhost:1/v1?key={KEY}"
    configure(dspy.LM("openai/a", api_base=address, api_key=KEY, extra_headers={"Authorization": KEY}))
    own = hmaw.lm("b", api_base="http://localhost:1/v1", api_key=KEY)
    with pytest.warns(UserWarning, match="does not keep api_key, headers"):
        text = json.dumps(saved(hmaw.Single(QA, model=own, api_key=KEY, headers={"X": KEY})))
    assert KEY not in text
    assert "Authorization" not in text


def test_a_server_named_only_by_the_file_is_sent_no_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    address = "https://models.example/v1"
    saved(hmaw.Single(QA, model=dspy.LM("openai/m", api_base=address)))
    assert hmaw.load("team.json").solver.model.kwargs["api_key"] == "none"
    assert "api_key" not in hmaw.load("team.json", api_base=address).solver.model.kwargs


def test_a_custom_model_is_supplied_by_the_caller():
    lm = ScriptedLM("mine", model="custom")
    saved(hmaw.Single(QA, model=lm, strategy=dspy.Predict))
    assert hmaw.load("team.json", models={"custom": lm})(question="?").answer == "mine"
    with pytest.raises(hmaw.InputError, match="custom model"):
        hmaw.load("team.json")


def test_version_1_still_loads_and_sends_what_it_sent(configure):
    lm = configure(["be kind", {"queue": "care"}])
    assert hmaw.load(Path(__file__).with_name("version_1.json"))(message="I fell.").queue == "care"
    assert [chat.body for chat in lm.requests] == json.loads(
        Path(__file__).with_name("version_1_requests.json").read_text()
    )


def test_version_2_still_loads_and_describes_its_tool_as_it_did(configure):
    def stock(part: str) -> int:
        """Count a part."""

    lm = configure("Four.")
    hmaw.load(Path(__file__).with_name("version_2.json"), tools=[stock])("Any chains?")
    assert lm.requests[0].body["tools"][0]["function"]["description"] == "Look up a part before you promise it."


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_again_by_an_editor(encoding):
    Path("team.json").write_text(json.dumps(saved(), indent=4), encoding=encoding, newline="\r\n")
    assert list(hmaw.load("team.json").agents) == ["ceo", "manager", "worker"]


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ("version", 99, "newer team file .* Upgrade hmaw"),
        ("format", "other", "not a team file"),
        ("agents.ceo.instructions", 3, r"damaged: at agents\.ceo\.instructions"),
        ("agents.ceo.settings", {"api_base": "http://localhost:1"}, "may not hold the setting 'api_base'"),
        ("agents.ceo.settings", {"extra_body": {"api_base": "http://localhost:1"}}, "may not hold the setting"),
        ("agents.worker.demos", [{"nonsense": 1}], "damaged"),
        ("agents", {}, "builds ceo, manager, worker"),
        ("team.options", {"depth": 99}, "from 1 to 6"),
        ("team.options", {"colour": 1}, "not an option"),
        ("team.kind", "this.Team", "needs your class"),
        ("team.arguments", ["question: this -> answer"], "damaged"),
        ("agents.ceo.signature.inputs.question.type", "this", "damaged"),
    ],
)
def test_a_bad_file_is_named_and_nothing_in_it_is_imported(place, value, message):
    document = part = saved()
    *path, last = place.split(".")
    for key in path:
        part = part[key]
    part[last] = value
    Path("team.json").write_text(json.dumps(document))
    with pytest.raises(hmaw.InputError, match=message):
        hmaw.load("team.json")
    assert "this" not in sys.modules


def test_a_failed_save_leaves_the_old_file(monkeypatch, tmp_path):
    before = saved()

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        hmaw.save(hmaw.Single(QA), "team.json")
    assert json.loads(Path("team.json").read_text()) == before
    assert [path.name for path in tmp_path.iterdir()] == ["team.json"]


def test_a_team_that_would_not_load_is_not_saved():
    team = hmaw.Hierarchy(QA)
    team.layers.pop(1)
    with pytest.raises(hmaw.InputError, match="cannot be saved"):
        hmaw.save(team, "team.json")
    assert not Path("team.json").exists()


def test_an_image_in_a_demonstration_stays_an_image(configure):
    lm, team = configure("a dot"), hmaw.Single("picture: dspy.Image -> answer")
    picture = dspy.Image("data:image/png;base64,AAAA")
    team.solver.demos = [dspy.Example(picture=picture, answer="a dot")]
    saved(team)
    for version in (team, hmaw.load("team.json")):
        version(picture=picture)
    assert lm.requests[1] == lm.requests[0]


class Wrapper(hmaw.Team):
    def __init__(self, inner, token_budget=1000):
        super().__init__(QA)
        self.inner, self.token_budget = inner, token_budget

    def forward(self, question):
        return self.inner(question=question)


def test_a_team_s_arguments_and_a_nested_default_model_survive():
    inner = hmaw.Single(QA)
    inner.default_model = hmaw.lm("local/360m")
    saved(Wrapper(inner, token_budget=3))
    loaded = hmaw.load("team.json", classes=[Wrapper])
    assert loaded.token_budget == 3
    assert loaded.inner.default_model.model == "local/360m"
