import asyncio

import dspy
import pytest

import hmaw
from hmaw.testing import LoopbackServer


@pytest.mark.parametrize(
    ("name", "served"),
    [("openai/qwen", "qwen"), ("Qwen/Qwen3.5-9B", "Qwen/Qwen3.5-9B"), ("llama3:8b", "llama3:8b"), ("gpt-5", "gpt-5")],
)
def test_a_server_gets_chat_completions_under_the_name_that_it_knows(name, served):
    with LoopbackServer("ok") as server:
        assert hmaw.lm(name, api_base=f"{server.url}/", cache=False)("hi") == ["ok"]
    assert server.requests[0].body == {"model": served, "messages": [{"role": "user", "content": "hi"}]}


def test_thinking_off_and_unknown_settings_reach_the_server():
    with LoopbackServer("ok") as server:
        lm = hmaw.lm(
            "m", api_base=server.url, thinking=False, max_tokens=9, min_p=0.1, extra_body={"x": 1}, cache=False
        )
        asyncio.run(lm.acall("hi"))
    body = server.requests[0].body
    assert body["chat_template_kwargs"] == {"enable_thinking": False}
    assert body["reasoning_effort"] == "none"
    assert body["max_tokens"] == 9
    assert body["min_p"] == 0.1
    assert body["x"] == 1


@pytest.mark.parametrize("variable", ["HMAW_API_KEY", "OPENAI_API_KEY"])
def test_the_key_comes_from_the_environment(monkeypatch, variable):
    with LoopbackServer("ok", api_key="secret") as server:
        with pytest.raises(dspy.LMAuthError):
            hmaw.lm("m", api_base=server.url, cache=False)("hi")
        monkeypatch.setenv(variable, "secret")
        assert hmaw.lm("m", api_base=server.url, cache=False)("hi") == ["ok"]


@pytest.mark.parametrize("provider", ["deepseek", "cerebras"])  # DSPy reaches the first itself, and LiteLLM the second.
def test_a_provider_s_model(monkeypatch, provider):
    with LoopbackServer("ok", api_key="secret") as server:
        monkeypatch.setenv(f"{provider.upper()}_API_KEY", "secret")
        monkeypatch.setenv(f"{provider.upper()}_API_BASE", server.url)
        assert hmaw.Single("q -> answer", model=f"{provider}/some-model")(q="?").answer == "ok"


@pytest.mark.parametrize(
    ("name", "api_base", "message"),
    [
        ("", None, "looks like"),
        ("local/nonsense", None, "No local model"),
        ("local", "http://localhost:1/v1", "takes no api_base"),
        ("m", "localhost:8000", "must be an address"),
        ("m", "http://me:secret@localhost/v1", "no password"),
    ],
)
def test_mistakes_are_named(name, api_base, message):
    with pytest.raises(hmaw.InputError, match=message):
        hmaw.lm(name, api_base=api_base)


def test_a_key_s_line_ending_is_dropped_and_a_broken_key_is_not_quoted(monkeypatch):
    with LoopbackServer("ok", api_key="secret") as server:
        monkeypatch.setenv("HMAW_API_KEY", "secret\r")
        assert hmaw.lm("m", api_base=server.url, cache=False)("hi") == ["ok"]
        with pytest.raises(hmaw.InputError, match=r"^The API key holds a line break"):
            hmaw.Single("q -> answer", model=hmaw.lm("m", api_base=server.url, api_key="sec\nret"))(q="?")


@pytest.mark.parametrize(("name", "field"), [("openai/gpt-5-mini", "max_completion_tokens"), ("gpt-oss", "max_tokens")])
def test_a_token_limit_is_spelled_as_the_model_needs(name, field):
    with LoopbackServer("ok") as server:
        hmaw.Single("q -> answer", model=hmaw.lm(name, api_base=server.url), max_tokens=50)(q="?")
    assert {key: value for key, value in server.requests[0].body.items() if "max_" in key} == {field: 50}
