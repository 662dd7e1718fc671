"""What holds on one provider, or behind a gateway."""

import itertools
import json
from pathlib import Path

import dspy
import pytest

import hmaw
from hmaw.evals import evaluate, load_conversations
from hmaw.evals.metrics import Rubric
from hmaw.judge import RubricJudge
from hmaw.models.fitting.route import route_of
from hmaw.optimizers import MASGEPA
from hmaw.testing import Fault, LoopbackServer

from .anthropic_like import Anthropic
from .gemini_like import Gemini
from .mock import KEY
from .openai_like import Azure, Chat, Ollama, OpenAIChat, OpenRouter, Responses
from .sdk_types import mismatch

QA = "question -> answer"
DEMOS = [dspy.Example(question=f"Is {number} odd?", answer="Perhaps.") for number in range(2)]


def ask(lm, question="?", **options):
    return hmaw.Single(QA, model=lm, **options)(question=question)


def test_the_check_against_an_sdk_s_types_finds_faults():
    from anthropic.types.message_create_params import MessageCreateParamsNonStreaming as Params

    body = {"model": "m", "max_tokens": 1, "messages": [{"role": "user", "content": [{"type": "text", "text": "a"}]}]}
    assert mismatch(body, Params) is None
    for change in ({"seed": 1}, {"max_tokens": "1"}, {"messages": [{"role": "user", "content": [{"type": "text"}]}]}):
        assert mismatch(body | change, Params)


class AzureChat(OpenAIChat):
    model, path, base_path = "azure/gpt-5-mini", "/openai/v1/chat/completions", ""

    def check(self, path, headers, body):
        super().check(path, {"Authorization": f"Bearer {headers['api-key']}"}, body)


@pytest.mark.parametrize("kind", [Anthropic, Gemini, OpenRouter, AzureChat])
def test_a_gateway_is_reached_in_its_provider_s_protocol(kind, start, monkeypatch):
    mock = start(kind, "yes")
    monkeypatch.setenv("HMAW_API_KEY", KEY)
    lm = hmaw.lm(mock.model, api_base=mock.address + ("/api/v1" if kind is OpenRouter else ""), cache=False)
    results = [ask(lm) for _ in range(2)]
    assert [(result.answer, result.usage.calls, result.usage.cost > 0) for result in results] == [
        ("yes", 2, True),
        ("yes", 1, True),
    ]


def test_a_gateway_that_speaks_chat_completions_gets_them_with_its_headers_and_cache_marks():
    seen = []

    class Gateway(Chat):
        model = "-/anthropic/claude-haiku-4-5"

        def check(self, path, headers, body):
            seen.append(headers["X-Team"])
            super().check(path, headers, body)

    with Gateway("yes") as gateway:
        lm = hmaw.lm(Gateway.model[2:], api_base=f"{gateway.address}/v1", api_key=KEY, extra_headers={"X-Team": "a"})
        team = hmaw.Single(QA, model=lm)
        team.solver.demos = DEMOS
        assert team(question="?").usage.cost > 0
    marked = ["cache_control" in json.dumps(message) for message in gateway.bodies[0]["messages"]]
    assert seen == ["a"]
    assert marked == [False] * 4 + [True, False]


def test_a_fixed_block_is_marked_for_caching_and_a_retrieved_tail_is_not():
    class Gateway(Chat):
        model = "-/anthropic/claude-haiku-4-5"

    with Gateway("yes") as gateway:
        team = hmaw.Single(QA, model=hmaw.lm(Gateway.model[2:], api_base=f"{gateway.address}/v1", api_key=KEY))
        team.solver.demos, team.solver.pool = DEMOS, hmaw.Pool.of(DEMOS, ["question"], count=1)
        team(question="?")
    marked = ["cache_control" in json.dumps(message) for message in gateway.bodies[0]["messages"]]
    assert marked == [False] * 4 + [True] + [False] * 3


def test_a_wrong_key_at_a_chat_gateway_is_named_as_that():
    with LoopbackServer("yes", api_key="right") as server, pytest.raises(dspy.LMAuthError):
        ask(hmaw.lm("anthropic/claude-haiku-4-5", api_base=server.url, api_key="wrong"))


def test_a_litellm_proxy_s_prefix_is_dropped_and_its_key_is_used(monkeypatch):
    monkeypatch.setenv("LITELLM_PROXY_API_KEY", KEY)
    with LoopbackServer("yes", api_key=KEY) as server:
        assert ask(hmaw.lm("litellm_proxy/gpt-4o-mini", api_base=server.url)).usage.cost > 0
    assert server.requests[0].body["model"] == "gpt-4o-mini"


def test_azure_s_key_is_found_in_litellm_s_variable(monkeypatch):
    """Nothing is sent. Without a key, DSPy would ask the machine for its identity."""
    monkeypatch.setenv("AZURE_API_KEY", f"{KEY}\r")
    lm = hmaw.lm("azure/desk")
    assert route_of(lm).missing_key(lm) == {"api_key": KEY}


def test_azure_s_older_api_is_reached_by_its_version(start):
    class Versioned(Chat):
        model, key_variable, base_variable = "azure/desk", "AZURE_OPENAI_API_KEY", "UNUSED"
        path = "/openai/deployments/desk/chat/completions?api-version=2024-10-21"

        def check(self, path, headers, body):
            super().check(path, {"Authorization": f"Bearer {headers['api-key']}"}, body)

    mock = start(Versioned, "yes")
    assert ask(mock.lm(api_base=mock.address, api_version="2024-10-21", api_key=KEY)).answer == "yes"


@pytest.mark.parametrize("kind", [Anthropic, Gemini])
def test_an_address_is_taken_as_the_provider_s_sdk_takes_it(kind, start, monkeypatch):
    mock = start(kind, "yes")
    monkeypatch.setenv(mock.base_variable, mock.address)
    assert [ask(mock.lm()).usage.calls for _ in range(2)] == [2, 1]


def test_anthropic_s_mark_follows_the_demonstrations_unless_they_change(start):
    mock = start(Anthropic, "yes")
    agent = hmaw.Agent(QA, model=mock.lm(), instructions="Answer.")
    agent(question="?", demos=DEMOS)
    agent.demos = DEMOS
    agent(question="?")
    marks = [["cache_control" in json.dumps(message) for message in body["messages"]] for body in mock.bodies]
    assert marks == [[False] * 5, [False, False, False, True, False]]
    assert all("cache_control" in body["system"][0] for body in mock.bodies)
    ask(mock.lm(prompt_cache=dspy.lm15.CacheConfig(mode="off")))
    assert "cache_control" not in json.dumps(mock.bodies[-1])


def test_claude_through_litellm_is_marked_too(start):
    mock = start(Anthropic, "yes")
    assert ask(mock.lm(engine="litellm", api_base=mock.address, api_version="1", api_key=KEY)).answer == "yes"
    assert "cache_control" in mock.bodies[0]["system"][0]


def test_openai_s_newer_models_get_a_mark(start):
    mock = start(Responses, "yes")
    ask(hmaw.lm("openai/gpt-5.6-luna", cache=False))
    assert mock.bodies[0]["prompt_cache_options"] == {"mode": "explicit"}
    assert "prompt_cache_breakpoint" in mock.bodies[0]["input"][0]["content"][0]


def test_thinking_is_off_or_as_the_user_gave_it(start):
    mock = start(Anthropic, "yes")
    for thinking in (False, {"type": "adaptive"}):
        hmaw.save(hmaw.Single(QA, model=mock.lm(thinking=thinking)), "team.json")
        hmaw.load("team.json")(question="?")
    assert [body["thinking"] for body in mock.bodies] == [{"type": "disabled"}, {"type": "adaptive"}]
    with LoopbackServer("yes") as server:
        lm = hmaw.lm("m", api_base=server.url, thinking={"type": "enabled", "budget_tokens": 2000})
        hmaw.save(hmaw.Single(QA, model=lm), "team.json")
        hmaw.load("team.json")(question="?")
        ask(hmaw.lm("gpt-4o-mini", api_base=server.url, thinking=False))
    assert server.requests[0].body["thinking"] == {"type": "enabled", "budget_tokens": 2000}
    assert server.requests[1].body.keys() == {"model", "messages"}


def test_responses_are_not_stored_and_a_dropped_seed_is_named(start):
    mock = start(Responses, "yes")
    with pytest.warns(UserWarning, match="was not sent seed"):
        assert ask(mock.lm(seed=1, reasoning_effort="low")).answer == "yes"
    assert mock.bodies[0]["store"] is False
    assert mock.bodies[0]["reasoning"] == {"effort": "low"}


def test_a_reasoning_model_with_a_low_limit_is_saved_and_loaded(start):
    team = hmaw.Single(QA)
    team.set_lm(start(Responses, "yes").lm(max_tokens=4000, temperature=1.0))
    team.save("state.json")
    hmaw.save(team, "team.json")
    restored = hmaw.Single(QA)
    restored.load("state.json")
    for loaded in (restored, hmaw.load("team.json")):
        assert loaded.solver.own_model.kwargs == team.solver.own_model.kwargs


def test_reasoning_that_uses_up_any_limit_is_named(start, monkeypatch, run):
    monkeypatch.setattr("hmaw.models.fitting.shaping.REASONING_ROOM", 10)
    result = run("ask", "?", "--team", "single", "--max-tokens", 20, *start(Responses, "yes").flags)
    assert result.code == 1, result.err
    assert "reasoning used up" in result.err, result.err


def test_openrouter_s_broken_reply_is_sent_again_and_its_cost_is_used(start):
    mock, numbers = start(OpenRouter, "green"), itertools.count()
    mock.fault = lambda text: None if next(numbers) else "broken off"
    lm = mock.lm().copy(cache=True)
    assert [ask(lm).answer, ask(lm).answer, len(mock.bodies)] == ["green", "green", 2]
    assert ask(mock.lm()).usage.cost == 0.000125


def test_gemini_s_blocked_prompt_is_a_refusal(start):
    mock = start(Gemini, "yes")
    mock.fault = lambda text: "blocked prompt"
    with pytest.raises(dspy.AdapterParseError, match="content filter"):
        ask(mock.lm())


def test_ollama_s_address_is_not_saved(start):
    lm = start(Ollama, "yes").lm()
    hmaw.save(hmaw.Single(QA, model=lm), "team.json")
    assert "127.0.0.1" not in Path("team.json").read_text()


def test_lm_studio_s_overflow_is_named():
    message = "The model is loaded with context length of only 4096 tokens, which is not enough."
    with LoopbackServer(Fault(400, message)) as server, pytest.raises(dspy.ContextWindowExceededError):
        ask(hmaw.lm("m", api_base=server.url))


def test_a_pdf_reaches_a_server():
    with LoopbackServer("yes") as server:
        team = hmaw.Single("paper: dspy.File -> answer", model=hmaw.lm("m", api_base=server.url))
        team(paper=dspy.File.from_bytes(b"%PDF-1.4", filename="a.pdf", mime_type="application/pdf"))
    (part,) = server.requests[0].messages[-1]["content"]
    assert part["file"]["file_data"] == "data:application/pdf;base64,JVBERi0xLjQ="


@pytest.mark.filterwarnings("ignore:.*temperature")
def test_a_client_s_temperature_is_dropped_for_a_served_model_that_refuses_it(start, served):
    server = served(hmaw.Single(QA, model=start(Azure, "yes").lm()))
    assert server.ask(temperature=0.3).choices[0].message.content == "yes"


@pytest.mark.parametrize("role", ["reflector", "judge"])
def test_a_second_model_s_bad_key_is_found_before_the_run_spends(role, start, world):
    task = world("worker")
    solver, second = start(Responses, task), start(Anthropic, "yes")
    second.fault = lambda text: "bad key"
    runs = {
        "reflector": lambda: MASGEPA(reflection_model=second.lm()).compile(task.team(), trainset=task.rows()),
        "judge": lambda: evaluate(task.team(), task.rows(), Rubric(RubricJudge("Right.", second.lm()))),
    }
    with dspy.context(lm=solver.lm()), pytest.raises(dspy.LMAuthError):
        runs[role]()
    assert len(solver.bodies) == 1
    assert len(second.bodies) == 1


def test_a_plan_allows_for_reasoning_and_for_the_judge_and_the_reflector(world):
    task = world("worker")

    def cost(model="openai/gpt-4o-mini", thinking=None, judge=None, reflector=None):
        metric = judge and Rubric(RubricJudge("Right.", judge))
        with dspy.context(lm=hmaw.lm(model, thinking=thinking)):
            return (
                MASGEPA(metric, max_calls=900, reflection_model=reflector).plan(task.team(), trainset=task.rows()).cost
            )

    assert cost("openai/gpt-5-mini") > 2 * cost("openai/gpt-5-mini", thinking=False)
    assert cost(judge="openai/gpt-4o") > 3 * cost(judge="openai/gpt-4o-mini")
    assert cost(reflector="openai/gpt-4o") > 2 * cost(reflector="openai/gpt-4o-mini")
    assert cost(judge="openai/unlisted") is None
    assert cost(judge=hmaw.lm("openai/unlisted", price=(1, 1))) > 0


@pytest.mark.filterwarnings("ignore:The conversations call")
def test_anthropic_takes_logs_whose_ids_repeat_and_whose_results_are_empty(start, shared):
    logs = load_conversations(shared("taubench/airline.jsonl"), turns="last")
    with dspy.context(lm=start(Anthropic, "Fine.").lm()):
        assert {logs.seed(**row.inputs()).reply for row in logs.rows[:20]} == {"Fine."}
