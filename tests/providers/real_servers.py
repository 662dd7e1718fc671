"""hmaw against real servers on loopback, and real clients in front of `hmaw serve`.

This needs `llama-server` on the path, and in `PROXY_VENV` an environment with `litellm[proxy]` and `langchain-openai`.
It runs only by name: `pytest tests/providers/real_servers.py -m model`.
"""

import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import dspy
import httpx
import pytest

import hmaw
from hmaw.models.embedded.weights import fetch
from hmaw.testing import ScriptedLM, UseTool

from .anthropic_like import Anthropic
from .mock import KEY

pytestmark = pytest.mark.model

QA, PROXY_KEY = "question -> answer", "sk-proxy-0123456789"
TOOLS = Path(os.environ.get("PROXY_VENV", ".")) / "bin"
LISTS = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
OFFLINE = {f"LITELLM_LOCAL_{name}": "True" for name in LISTS} | {"LITELLM_MODE": "PRODUCTION", "PYTHONPATH": ""}
LANGCHAIN = """
import json, sys
from langchain_openai import ChatOpenAI

def add(a: int, b: int) -> int:
    "Add."

chat = ChatOpenAI(model="team", base_url=sys.argv[1], api_key=sys.argv[2], stream_usage=True)
whole = chat.invoke([("system", "Be brief."), ("user", "Count.")])
streamed = "".join(chunk.content for chunk in chat.stream("Count."))
others = chat.invoke("Count.", stop=[" Two"]), chat.bind_tools([add]).invoke("Count.")
print(json.dumps([whole.content, streamed, *(it.content for it in others), whole.usage_metadata["output_tokens"]]))
"""


@contextmanager
def running(command, health):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(words, env=os.environ | OFFLINE) as process:
        try:
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    if httpx.get(f"http://127.0.0.1:{port}{health}").is_success:
                        break
                time.sleep(0.5)
            assert process.poll() is None
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def proxy(**models):
    listed = [{"model_name": name, "litellm_params": params} for name, params in models.items()]
    settings = {
        "general_settings": {"master_key": PROXY_KEY},
        "router_settings": {"num_retries": 0, "disable_cooldowns": True},
    }
    Path("proxy.yaml").write_text(json.dumps({"model_list": listed, **settings}))
    return running([TOOLS / "litellm", "--config", "proxy.yaml", "--telemetry", "False"], "/health/liveliness")


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def test_llama_server(run, monkeypatch):
    command = ["llama-server", "-m", fetch("local/360m"), "-c", 1024, "-np", 1, "-t", 1, "--api-key", KEY]
    with running(command, "/health") as address:
        flags = (
            "--model",
            "smol",
            "--api-base",
            f"{address}/v1",
            "--max-tokens",
            24,
            "--no-thinking",
            "--team",
            "single",
        )
        assert "key was rejected" in run("ask", "Hello", *flags).err
        monkeypatch.setenv("HMAW_API_KEY", KEY)
        assert "Paris" in run("ask", "What is the capital of France?", "--temperature", 0, *flags).out
        assert "too long" in run("ask", "word " * 2000, *flags).err
        Path("rows.csv").write_text("text,mood\nI love it,glad\nI hate it,sad\nSuperb,glad\n")
        typed = "--signature", "text -> mood: Literal['glad', 'sad']", "--price", "1,2", "--max-cost", 0.01
        report = run("eval", "rows.csv", "--json", "--no-track", *typed, *flags).json()
        assert (report["n"], report["unreadable"], report["usage"]["cached_tokens"] > 0) == (3, 0, True)
        lm = hmaw.lm("smol", api_base=f"{address}/v1", max_tokens=40, temperature=0)
        assert hmaw.Single(QA, model=lm, tools=[add], tool_steps=1)(question="What is 2 + 3?").answer


def test_a_litellm_proxy_before_a_provider_and_before_a_served_team(start, served, run, monkeypatch):
    def script(chat):
        if chat.tools:
            return chat.tool_results[0] if chat.tool_results else UseTool("add", a=2, b=3)
        return {"count": 3} if "JSON" in chat.system else "yes"

    mock = start(Anthropic, script)
    team = served(hmaw.Single(QA, model=ScriptedLM("One. Two. Three.")), api_key=KEY)
    models = {
        "claude-sonnet-5": {"model": Anthropic.model, "api_base": mock.address, "api_key": KEY},
        "team": {"model": "openai/team", "api_base": str(team.client.base_url), "api_key": KEY},
    }
    with proxy(**models) as address:
        lm = hmaw.lm("litellm_proxy/claude-sonnet-5", api_base=address, api_key=PROXY_KEY, cache=False, num_retries=1)
        plain = hmaw.Single(QA, model=lm, instructions="Keep to the policy. " * 300)
        assert plain(question="First?").answer == "yes"
        assert plain(question="Second?").usage.saving > 0
        assert hmaw.Single("q -> count: int", model=lm)(q="?").count == 3
        assert hmaw.Single(QA, model=lm, tools=[add])(question="?").answer == "5"
        monkeypatch.setenv("HMAW_API_KEY", PROXY_KEY)
        flags = (
            "--model",
            lm.model,
            "--api-base",
            address,
            "--no-thinking",
            "--temperature",
            0.2,
            "--guidance-tokens",
            16,
        )
        assert run("ask", "?", *flags).out.strip() == "yes"
        failures = {
            "rate limit": dspy.LMRateLimitError,
            "overflow": dspy.ContextWindowExceededError,
            "refusal": dspy.AdapterParseError,
            "bad key": dspy.LMAuthError,
            "no credit": dspy.LMBillingError,
        }
        for fault, kind in failures.items():
            mock.fault = lambda text, fault=fault: fault
            with pytest.raises(kind):
                plain(question="?")

        for base, key in ((team.client.base_url, KEY), (address, PROXY_KEY)):
            printed = subprocess.check_output(
                [TOOLS / "python", "-c", LANGCHAIN, str(base), key], env=os.environ | OFFLINE
            )
            assert json.loads(printed) == ["One. Two. Three.", "One. Two. Three.", "One.", "One. Two. Three.", 3]
