import json
import sys
from pathlib import Path

import dspy
import httpx
import pytest

import hmaw
from hmaw import bridges
from hmaw.bridges import External, model_call
from hmaw.evals import evaluate
from hmaw.optimizers import MASGEPA, MASMIPRO
from hmaw.testing import ScriptedLM

PROMPTS, SIGNATURE = {"scout": "  You scout.\n", "namer": "You name."}, "item -> colour"


class Refused(Exception):
    def __init__(self, status_code):
        self.status_code = status_code


def pipeline(url):
    def run(prompts, item):
        text = item
        for name, prompt in prompts.items():
            messages = [{"role": "system", "content": prompt}, {"role": "user", "content": text}]
            with model_call(name, messages, "m") as call:
                body, key = {"model": "m", "messages": messages}, {"Authorization": "Bearer test-key"}
                reply = httpx.post(f"{url}/chat/completions", json=body, headers=key, verify=False)
                if reply.is_error:
                    raise Refused(reply.status_code)
                message, usage = reply.json()["choices"][0]["message"], reply.json()["usage"]
                call.end(message, usage["prompt_tokens"], usage["completion_tokens"])
            text = f"{item} {message['content']}"
        return message["content"]

    return run


def test_a_system_that_reports_its_calls(stage, proves):
    run = pipeline(stage.url)
    team = External({"scout": "You scout.", "namer": "You name."}, run, SIGNATURE, reports_calls=True)
    first, second = team("item 3").transcript
    assert first.inputs == {"input": "item 3"}
    assert first.text == "grey"
    assert second.agent == "namer"
    assert second.reads == ("scout#1",)
    proves(team, "scout", run)


@pytest.mark.parametrize("optimizer", [MASGEPA, MASMIPRO])
def test_a_system_that_reports_nothing_is_charged_for_each_run(world, configure, optimizer):
    task, runs = world("scout"), []

    async def run(prompts, item):
        runs.append(prompts)
        return {"colour": task.colour(item) if "Look closely" in prompts["scout"] else "black"}

    lm = configure(task)
    better = optimizer().compile(External(PROMPTS, run, SIGNATURE, calls_per_query=3), trainset=task.rows())
    assert better.report.accepted is True
    assert runs[0] == PROMPTS
    assert better.prompts["scout"].startswith("You scout.\n\nLook closely")
    assert better.report.usage.calls == 3 * len(runs) + len(lm.requests)


def test_demonstrations_are_written_into_the_prompt(world):
    task = world("")
    team = External(
        PROMPTS, lambda prompts, item: task.colour(item) if "Examples" in prompts["namer"] else "", SIGNATURE
    )
    better = MASMIPRO(reflection_model=ScriptedLM("unused")).compile(team, trainset=task.rows())
    demo = better.agents["namer"].demos[0]
    assert better.prompts["namer"].startswith(f"You name.\n\nExamples:\n\nitem: {demo.item}\ncolour: {demo.colour}\n\n")


def test_a_rewritten_template_can_still_be_filled_in():
    team = External({"only": "About {topic}, for {reader}."}, lambda prompts, question: "")
    team.agents["only"].instructions = 'On {topic}, reply {"a": {other} } or {{b}}.'
    team.agents["only"].demos = [dspy.Example(question="{reader}", answer='{"a": {"b": 1}}')]
    assert team.prompts["only"].format(topic="tea", reader="me") == (
        'On tea, reply {"a": {other} } or {b}.\n\nReader: me'
        '\n\nExamples:\n\nquestion: {reader}\nanswer: {"a": {"b": 1}}'
    )


@pytest.mark.parametrize("seed", ['Like {{"q": {question}}}', "{question!r} {n:.2f}", "{state[question]}"])
def test_no_form_of_placeholder_is_lost(seed):
    team = External({"only": seed}, lambda prompts, question: "")
    team.agents["only"].instructions = "Be exact, {{question}}."
    assert "Why?" in team.prompts["only"].format(question="Why?", n=1, state={"question": "Why?"})


def test_a_crash_is_a_bug_under_the_user_s_prompts_and_a_wrong_answer_under_new_ones(world):
    def run(prompts, item):
        raise ConnectionError("The database is down.")

    team, rows = External(PROMPTS, run, SIGNATURE, reports_calls=True), world("").rows(1)
    with pytest.raises(hmaw.RunError, match="database is down"):
        evaluate(team, rows)
    team.agents["namer"].instructions = "Break."
    assert [row.score for row in evaluate(team, rows).rows] == [0]


def test_it_stands_in_a_native_team_and_types_its_answer(configure):
    configure({"explanation": "", "answer": 7})
    outside = External(
        PROMPTS, lambda prompts, question: " 7 " if "peer" in question else "8", "question -> answer: int"
    )
    result = hmaw.Decentralized("question -> answer: int", agents={"outside": outside, "peer": "Count."})("How many?")
    assert [turn.outputs for turn in result.transcript.by("outside.namer")] == [{"answer": 8}, {"answer": 7}]


def test_a_known_model_s_calls_have_a_price(world):
    def run(prompts, item):
        with model_call("namer", item, "gpt-4o-mini") as call:
            call.end("red", 1_000_000, 0)
        return "red"

    assert evaluate(
        External(PROMPTS, run, SIGNATURE, reports_calls=True), world("").rows(1)
    ).usage.cost == pytest.approx(0.15)


@pytest.mark.parametrize(
    ("bridge", "module", "extra"),
    [
        ("LangGraph", "langgraph.graph", "langgraph"),
        ("CrewAI", "crewai", "crewai"),
        ("AutoGen", "autogen_agentchat", "autogen"),
        ("AgentsSDK", "agents", "openai-agents"),
    ],
)
def test_a_missing_extra_names_the_command(monkeypatch, bridge, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(hmaw.InputError, match=rf'pip install ".\[{extra}\]"'):
        getattr(bridges, bridge)(object())


def test_the_command_line_writes_and_reads_plain_prompts(run, serving, world, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("shop.py").write_text(
        "from hmaw.bridges import External\n"
        "def run(prompts, item):\n"
        "    print('A banner.')\n"
        "    knows = 'Examples' in prompts['namer']\n"
        "    return ('red', 'green', 'blue', 'grey')[int(item.split()[-1]) % 4] if knows else 'black'\n"
        "team, other = External({'namer': 'You name.'}, run, 'item -> colour'), 3\n"
    )
    data, team = world("").csv(), ("--team", "shop:team")
    optimised = run("optimize", data, *team, *serving("NO CHANGE"), "--out", "p.json", "--no-track")
    assert "--team shop:team --prompts p.json" in optimised.out
    assert json.loads(Path("p.json").read_text())["namer"].startswith("You name.\n\nExamples:")
    assert [run("ask", "item 1", *team, *more).out for more in ([], ["--prompts", "p.json"])] == ["black\n", "green\n"]
    result = run("eval", data, *team, "--prompts", "p.json", "--against", "shop:team", "--json", "--no-track")
    assert result.json()["gain"] == 1
    assert "on its own models" in result.err
    for flags, fault in [
        (("--team", "shop:other"), "External"),
        (("--team", "shop:absent"), "Cannot load"),
        (("--team", "single", "--prompts", "p.json"), "another framework"),
        ((*team, "--prompts", data), "Cannot use"),
    ]:
        result = run("ask", "item 1", *flags)
        assert result.code == 2
        assert fault in result.err
