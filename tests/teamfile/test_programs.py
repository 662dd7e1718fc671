"""Swapping a model, supplying a module, DSPy's own formats, and the difference between two teams."""

import asyncio
import copy
import pickle
from pathlib import Path

import dspy
import pytest

import hmaw
import hmaw.optimizers
from hmaw.testing import LoopbackServer, ScriptedLM

QA, KEY = "question -> answer", "sk-upstream-1234567890"


def test_a_model_given_at_load_beats_the_configured_one_but_not_an_agent_s_own(configure):
    hmaw.save(hmaw.Hierarchy(QA, models={"ceo": "openai/own"}), "team.json")
    configured, swapped, own = configure("a"), ScriptedLM("b"), ScriptedLM("c")
    hmaw.load("team.json", model=swapped, models={"openai/own": own})("Why?")
    assert [len(lm.requests) for lm in (configured, swapped, own)] == [0, 2, 1]


def test_a_module_supplies_what_it_defines_and_not_what_it_imports(own_module, configure):
    hmaw.save(own_module.Desk(), "team.json")
    configure({"total": 7})
    assert hmaw.load("team.json", modules=[own_module])(item=own_module.Item(name="pen", count=2)).total == 14
    Path("team.json").write_text(Path("team.json").read_text().replace('"price"', '"which"'))
    with pytest.raises(hmaw.InputError, match="needs your function which"):
        hmaw.load("team.json", modules=[own_module])


@pytest.mark.filterwarnings("ignore:A team file does not keep")
def test_no_format_holds_a_key_or_a_past_prompt(monkeypatch):
    with LoopbackServer("yes", api_key=KEY) as server:
        provider = dspy.LM("openai/m", "chat", api_base=server.url, api_key=KEY, extra_headers={"X-Key": KEY})
        team = hmaw.Hierarchy(QA, models={"ceo": hmaw.lm("m", api_base=server.url, api_key=KEY)}, model=provider)
        team.agents["worker"].set_lm(provider)
        team("a private question")
        hmaw.save(team, "team.json")
        team.save("state.json")
        team.save("program", save_program=True)
        for path in ("team.json", "state.json", "program/program.pkl"):
            assert not any(text.encode() in Path(path).read_bytes() for text in (KEY, "private question"))
        assert team("Still?").answer == "yes"
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        assert dspy.load("program", allow_pickle=True)("Again?").answer == "yes"


@pytest.mark.filterwarnings("ignore")
def test_a_team_within_another_module_is_pickled_without_keys_and_past_prompts(monkeypatch):
    with LoopbackServer("yes", api_key=KEY) as server:
        provider = dspy.LM("openai/m", "chat", api_base=server.url, api_key=KEY, extra_headers={"X-Key": KEY})
        team = hmaw.Independent(QA, size=2, shared=True, model=provider)
        team.helper = dspy.ChainOfThought(QA, api_key=KEY)
        team.helper.set_lm(provider)
        holder = dspy.Module()
        holder.desks = {"support": [team]}
        holder.greeter = dspy.Predict(QA)
        holder.greeter.lm = provider
        provider("a private question")
        team("a private question")
        holder.save("program", save_program=True)
        assert KEY.encode() not in Path("program/program.pkl").read_bytes()
        assert b"private question" not in Path("program/program.pkl").read_bytes()
        assert copy.copy(team.helper).predict.lm is provider
        assert copy.copy(team.agents["solver_1"]).model is provider
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        (loaded,) = dspy.load("program", allow_pickle=True).desks["support"]
        assert loaded("Again?").answer == "yes"
    assert loaded.agents["solver_1"].predict is loaded.agents["solver_2"].predict
    assert loaded.agents["solver_1"].model is loaded.helper.predict.lm


@pytest.mark.filterwarnings("ignore")
def test_an_optimised_plain_program_is_pickled_without_keys_and_past_prompts():
    rows = [dspy.Example(question=f"item {n}", answer="yes").with_inputs("question") for n in range(40)]

    class Agreeing(hmaw.optimizers.PromptOptimizer):
        def search(self, search):
            search.validate(search.seed.changed(search.groups[0], instructions="Agree."), "agreeing", search.best)

    with LoopbackServer(lambda chat: f"<answer>{'yes' if 'Agree.' in chat.text else 'no'}</answer>") as server:
        seed = dspy.Predict(QA)
        seed.lm = dspy.LM("openai/m", "chat", api_base=server.url, api_key=KEY)
        result = Agreeing().compile(seed, trainset=rows)
        result(question="a private question")
    result.save("tuned", save_program=True)
    seed.save("stock", save_program=True)
    assert KEY.encode() not in Path("tuned/program.pkl").read_bytes()
    assert b"private question" not in Path("tuned/program.pkl").read_bytes()
    assert dspy.load("tuned", allow_pickle=True).report.challenger.signature.instructions == "Agree."
    assert KEY.encode() in Path("stock/program.pkl").read_bytes()


def test_a_pickled_report_holds_no_row(configure, world):
    task = world("worker")
    configure(task)
    report = hmaw.optimizers.MASGEPA().compile(task.team(depth=2), trainset=task.rows(30)).report
    report.challenger = None  # Its scripted model cannot be pickled.
    assert b"item 1" not in pickle.dumps(report)
    assert pickle.loads(pickle.dumps(report)).verdict == report.verdict


@pytest.mark.parametrize("holder", ["model", "agent"])
def test_an_extra_body_of_numbers_and_switches_is_kept(holder):
    extra = {"extra_body": {"chat_template_kwargs": {"enable_thinking": False}, "stop": ["END"], "best_of": 2}}
    with LoopbackServer("yes") as server:
        model = hmaw.lm("m", api_base=server.url, cache=False, **(extra if holder == "model" else {}))
        team = hmaw.Single(QA, model=model, **(extra if holder == "agent" else {}))
        hmaw.save(team, "team.json")
        team("Why?")
        hmaw.load("team.json")("Why?")
    assert server.requests[0].body["best_of"] == 2
    assert server.requests[1].body == server.requests[0].body


def test_an_extra_body_with_text_must_be_supplied():
    team = hmaw.Single(QA)
    team.default_model = model = hmaw.lm("m", api_base="http://localhost:1", extra_body={"auth": KEY})
    hmaw.save(team, "team.json")
    assert KEY not in Path("team.json").read_text()
    with pytest.raises(hmaw.InputError, match="had extra_body with text"):
        hmaw.load("team.json")
    assert hmaw.load("team.json", models={"m": model}).default_model is model
    with pytest.raises(hmaw.InputError, match="Give it to the agent's model"):
        hmaw.save(hmaw.Single(QA, extra_body={"auth": KEY}), "team.json")


def test_show_gives_each_agent_s_difference_and_plain_instructions(run):
    team = hmaw.Hierarchy(QA, depth=2)
    team.agents["worker"].instructions = "Keep this.\nOld line."
    hmaw.save(team, "a.json")
    team.agents["worker"].instructions = "Keep this.\n[b]New line."
    team.agents["worker"].demos = [dspy.Example(question="Why?", answer="So.")]
    hmaw.save(team, "b.json")
    assert run("show", "a.json", "b.json").out.partition("ceo")[2].split("\n") == [
        "  the same",
        "worker",
        "  Instructions:",
        "    Keep this.",
        "  - Old line.",
        "  + [b]New line.",
        "  Demonstrations: 0 → 1",
        "  + Why? → So.",
        "",
        "",
    ]
    changes = run("show", "a.json", "b.json", "--json").json()
    assert changes["team"] == {}
    assert changes["agents"]["ceo"] == {}
    assert list(changes["agents"]["worker"]) == ["instructions", "demos"]
    assert "manager  only in hierarchy" in run("show", "a.json", "hierarchy").out
    assert run("show", "b.json", "--agent", "worker").out == "Keep this.\n[b]New line.\n"
    assert run("show", "b.json", "--instructions").out.endswith("\n\n# worker\n\nKeep this.\n[b]New line.\n")


def test_a_model_from_set_lm_is_kept_in_dspy_s_state(monkeypatch):
    monkeypatch.setenv("HMAW_API_KEY", KEY)

    def reloaded(lm, **options):
        team, fresh = hmaw.Hierarchy(QA, depth=2), hmaw.Hierarchy(QA, depth=2)
        team.agents["ceo"].frozen = True
        team.set_lm(lm)
        team.save("state.json")
        assert KEY not in Path("state.json").read_text()
        fresh.load("state.json", **options)
        return fresh

    local = reloaded(hmaw.lm("local", thinking=False)).agents["ceo"].own_model
    assert local.engine.name == "local"
    assert local.engine.thinking is False
    assert local.kwargs["max_tokens"] == 256
    with LoopbackServer("yes", api_key=KEY) as server:
        for options in ({}, {"allow_unsafe_lm_state": True}):
            team = reloaded(hmaw.lm("m", api_base=server.url, api_key=KEY, min_p=0.1, cache=False), **options)
            assert team("Why?").answer == "yes"
            assert server.requests[-1].body["min_p"] == 0.1
            assert asyncio.run(team.agents["ceo"].own_model.acall("Why?")) == ["yes"]
    remote = hmaw.lm("m", api_base="https://models.example/v1")
    assert reloaded(remote).agents["ceo"].own_model.engine._api_key == "none"
    assert reloaded(remote, allow_unsafe_lm_state=True).agents["ceo"].own_model.engine._api_key is None


def test_an_agent_of_a_loaded_team_has_that_team_s_default_model():
    with LoopbackServer("yes") as server:
        inner = hmaw.Single(QA)
        inner.default_model = hmaw.lm("m", api_base=server.url)
        hmaw.save(hmaw.Sequential(QA, agents=[inner, hmaw.Agent(QA, name="last")]), "team.json")
        agent = hmaw.load("team.json").agents["single.solver"]
        assert agent("Why?").answer == "yes"
    assert agent.messages(question="Why?") == server.requests[0].messages
