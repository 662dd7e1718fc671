"""Requests that a provider would refuse, or would cut without a word."""

import json
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

import dspy
import pydantic
import pytest
from dspy import lm15

import hmaw
from hmaw.models.fitting.context_window import context_tokens
from hmaw.models.gated import deliver
from hmaw.models.prices import price_for
from hmaw.testing import Fault, LoopbackServer

from .anthropic_like import Anthropic
from .openai_like import Groq, Ollama, OpenAIChat, Responses, Vllm

QA = "question -> answer"
pytestmark = pytest.mark.filterwarnings("ignore:.*(does not take|longer prompt)")


def ask(lm, question="?", **options):
    return hmaw.Single(QA, model=lm, **options)(question=question)


def returning(kind, lm):
    return hmaw.Single(
        dspy.Signature({"text": (str, dspy.InputField()), "value": (kind, dspy.OutputField())}), model=lm
    )


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]


class Owner(pydantic.BaseModel):
    pet: Cat = pydantic.Field(description="Their pet.")


class Shelter(pydantic.BaseModel):
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]


class Tree(pydantic.BaseModel):
    branches: list["Tree"]


Form = pydantic.create_model("Form", **{f"field_{number}": (int | None, None) for number in range(17)})
OUTPUTS = {
    "described model": (Owner, {"pet": {"kind": "cat"}}),
    "tagged union": (Shelter, {"pet": {"kind": "dog"}}),
    "set": (set[int], [1]),
    "tuple": (tuple[str, int], ["a", 1]),
    "address": (pydantic.AnyUrl, "http://localhost/"),
    "path": (Path, "a.txt"),
    "money": (Decimal, "1.5"),
    "quotation mark": (Literal['27" monitor', "mouse"], '27" monitor'),
    "many labels": (Literal[tuple(f"label {number}" for number in range(1001))], "label 7"),
}


@pytest.mark.parametrize("kind", [OpenAIChat, Responses, Anthropic])
@pytest.mark.parametrize("output", OUTPUTS)
def test_a_schema_is_fitted_to_its_provider(kind, output, start):
    annotation, value = OUTPUTS[output]
    mock = start(kind, lambda chat: {"value": value})
    assert returning(annotation, mock.lm())(text="?").value == pydantic.TypeAdapter(annotation).validate_python(value)
    assert mock.refusals == []
    assert '"json_schema"' in json.dumps(mock.bodies[0])


@pytest.mark.parametrize(("annotation", "value"), [(Form, {}), (Tree, {"branches": []})])
def test_a_refused_schema_is_left_out_from_then_on_and_others_are_not(annotation, value, start):
    mock = start(Anthropic, lambda chat: {"value": 1 if chat.last == "count" else value})
    team = returning(annotation, mock.lm())
    assert [team(text="?").value for _ in range(2)] == [annotation(**value)] * 2
    assert len(mock.refusals) == 1
    assert "cache_control" in json.dumps(mock.bodies[-1])
    returning(int, mock.lm())(text="count")
    assert "format" in mock.bodies[-1]["output_config"]


@pytest.mark.parametrize(("kind", "refusals"), [(Groq, 2), (Vllm, 1)])
def test_no_thinking_costs_a_refusal_for_each_field_that_a_server_lacks(kind, refusals, start):
    mock = start(kind, "yes")
    lm = mock.lm(thinking=False, temperature=0.2)
    with pytest.warns(UserWarning, match="does not take reasoning_effort"):
        assert [ask(lm).answer for _ in range(3)] == ["yes"] * 3
    assert len(mock.refusals) == refusals
    assert [body["temperature"] for body in mock.bodies] == [0.2] * 3
    assert ("chat_template_kwargs" in mock.bodies[-1]) == (kind is Vllm)


@pytest.mark.parametrize("refused", [{"seed"}, {"temperature"}, {"min_p", "top_p"}])
def test_a_refusal_that_names_nothing_loses_only_what_was_refused(refused):
    settings = {"seed": 1, "temperature": 0.2, "min_p": 0.1, "top_p": 0.9}

    def script(chat):
        return Fault(422, "Ungültige Anfrage.") if refused & chat.body.keys() else " ".join(settings & chat.body.keys())

    with LoopbackServer(script) as server:
        lm = hmaw.lm("m", api_base=server.url, cache=False, **settings)
        assert set(ask(lm).answer.split()) == settings.keys() - refused
        assert ask(lm).usage.calls == 1


@pytest.mark.parametrize(
    ("field", "fault"),
    [
        ("response_format", Fault(400, "This response_format type is unavailable now")),
        ("response_format", Fault(400, "Function calling with a response mime type is unsupported")),
        ("reasoning_effort", Fault(400, "Function tools with reasoning_effort are not supported")),
        ("tool_choice", Fault(404, "No endpoints found that support the provided 'tool_choice' value.")),
    ],
)
def test_what_is_refused_beside_tools_is_still_sent_without_them(field, fault):
    form = {"type": "json_schema", "name": "Count", "schema": {"type": "integer"}}
    config = lm15.Config(response_format=form, reasoning=lm15.Reasoning(effort="low"))
    plain = lm15.Request(model="m", messages=(lm15.Message.user("?"),), config=config)
    last_step = replace(config, tool_choice=lm15.ToolChoice(mode="none"))
    with_tools = replace(plain, tools=(lm15.FunctionTool("add"),), config=last_step)
    with LoopbackServer(lambda chat: fault if "tools" in chat.body and field in chat.body else "1") as server:
        for request in (with_tools, with_tools, plain):
            deliver(hmaw.lm("m", api_base=server.url), request, {})
    assert [field in chat.body for chat in server.requests] == [True, False, False, field != "tool_choice"]


def test_a_request_that_is_refused_for_its_content_changes_no_setting():
    with LoopbackServer(lambda chat: Fault(400) if chat.last == "bad" else "yes") as server:
        lm = hmaw.lm("m", api_base=server.url, temperature=0.2, max_tokens=9)
        for _ in range(2):
            with pytest.raises(dspy.LMInvalidRequestError):
                ask(lm, "bad")
            ask(lm, f"good {len(server.requests)}")
    assert [chat.body.get("temperature") for chat in server.requests] == [0.2, None, 0.2, 0.2, 0.2]
    assert all(chat.body["max_tokens"] == 9 for chat in server.requests)


def test_one_value_that_is_refused_does_not_cost_the_others():
    with LoopbackServer(lambda chat: Fault(400) if chat.body.get("temperature", 0) > 1 else "yes") as server:
        for temperature in (1.5, 0.5):
            ask(hmaw.lm("m", api_base=server.url, temperature=temperature))
    assert server.requests[-1].body["temperature"] == 0.5


def test_a_part_that_is_refused_with_every_value_is_given_up():
    with LoopbackServer(lambda chat: Fault(400) if "seed" in chat.body else "yes") as server:
        calls = [ask(hmaw.lm("m", api_base=server.url, seed=seed)).usage.calls for seed in range(5)]
    assert calls == [2, 2, 2, 1, 1]


def test_a_thinking_budget_stays_within_the_model_s_limit(start):
    class Haiku(Anthropic):
        model, most_tokens = "anthropic/claude-haiku-4-5", 64_000

    mock = start(Haiku, "yes")
    ask(mock.lm(reasoning_effort="high", max_tokens=32_000))
    assert mock.refusals == []
    assert mock.bodies[0]["max_tokens"] == 64_000


def marks_in(mock):
    return ["cache_control" in json.dumps(body) for body in mock.bodies]


def test_a_filled_template_is_marked_for_caching_only_if_it_comes_again(start):
    mock = start(Anthropic, "yes")
    agent = hmaw.Agent("shop, question -> answer", model=mock.lm(), instructions="You work at {shop}.", template=True)
    for number, shop in enumerate("abca"):
        agent(shop=shop, question=f"{number}?")
    assert marks_in(mock) == [False, False, False, True]


def test_system_prompts_that_never_come_again_stop_being_marked(start):
    mock = start(Anthropic, "yes")
    for number in [*range(12), 11]:
        ask(mock.lm(), instructions=f"Serve customer {number}.")
    assert marks_in(mock) == [True] * 8 + [False] * 4 + [True]


@pytest.mark.parametrize("words", [4100, 6800, 10_000])
def test_a_prompt_that_ollama_cuts_is_an_overflow(words, start):
    lm = start(Ollama, "yes").lm()
    with pytest.raises(dspy.ContextWindowExceededError, match=r"4,096 tokens.*OLLAMA_CONTEXT_LENGTH"):
        ask(lm, "abc " * words)


def test_demonstrations_that_ollama_drops_are_an_overflow(start):
    team = hmaw.Single(QA, model=start(Ollama, "yes").lm())
    team.solver.demos = [dspy.Example(question="abc " * 1400, answer="yes")] * 3
    with pytest.raises(dspy.ContextWindowExceededError):
        team(question="?")


def test_a_long_prompt_that_fits_ollama_is_checked_once(start):
    lm = start(Ollama, "yes").lm()
    assert [ask(lm, "lengthy " * words).usage.calls for words in (10, 4000, 4000, 3000)] == [1, 2, 1, 1]


def test_an_unnamed_server_that_cuts_a_prompt_is_found_out(start):
    mock = start(Ollama, "yes")
    lm = hmaw.lm("qwen3:8b", api_base=f"{mock.address}/v1", api_key=mock.environment["OLLAMA_API_KEY"])
    with pytest.raises(dspy.ContextWindowExceededError):
        ask(lm, "some word " * 5000)


def test_ollama_s_context_is_its_default_until_it_names_another(start):
    mock = start(Ollama, "yes")
    mock.context = 16_384
    assert context_tokens(mock.lm()) == 4096
    ask(mock.lm())
    assert context_tokens(mock.lm()) == 16_384
    assert context_tokens(mock.lm(num_ctx=9000)) == 9000


@pytest.mark.parametrize(
    ("name", "api_base"),
    [
        ("bedrock/anthropic.claude-haiku-4-5-20251001-v1:0", None),
        ("bedrock/converse/us.anthropic.claude-haiku-4-5-20251001-v1:0", None),
        ("bedrock/invoke/us.anthropic.claude-haiku-4-5-20251001-v1:0", None),
        ("bedrock/us-west-2/anthropic.claude-haiku-4-5-20251001-v1:0", None),
        ("vertex_ai/gemini-2.5-flash", None),
        ("vertex_ai/claude-haiku-4-5@20251001", None),
        ("openrouter/anthropic/claude-haiku-4.5", None),
        ("openrouter/anthropic/claude-haiku-4.5:nitro", None),
        ("litellm_proxy/gpt-4o-mini", "http://127.0.0.1:9/v1"),
        ("anthropic/claude-haiku-4-5", "http://127.0.0.1:9/v1"),
    ],
)
def test_a_model_behind_a_gateway_has_its_context_and_its_price(name, api_base):
    """Nothing is sent."""
    lm = hmaw.lm(name, api_base=api_base, api_key="fake")
    assert context_tokens(lm) >= 128_000
    assert price_for(lm, 1000, 1000) > 0
