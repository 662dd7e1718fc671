"""What must hold on every provider."""

import itertools
import json
import re
from pathlib import Path

import dspy
import pydantic
import pytest

import hmaw
from hmaw.testing import UseTool

from .anthropic_like import Anthropic
from .gemini_like import Gemini
from .openai_like import Azure, Ollama, OpenAIChat, OpenRouter, Responses, Vllm

QA = "question -> answer"
HOSTED = [OpenAIChat, Responses, Azure, Anthropic, Gemini, OpenRouter]
EVERY = pytest.mark.parametrize("kind", [*HOSTED, Ollama, Vllm])


def evaluate(run, mock, *flags):
    Path("rows.csv").write_text("question,answer\n" + "".join(f"row {number}.,yes\n" for number in range(6)))
    return run("eval", "rows.csv", "--team", "single", "--signature", QA, "--json", "--no-track", *mock.flags, *flags)


@EVERY
@pytest.mark.parametrize("flags", [(), ("--no-thinking", "--temperature", 0.2, "--max-tokens", 4000)])
def test_ask_with_short_guidance(kind, flags, start, run):
    mock = start(kind, "Blue.")
    result = run("ask", "Which colour?", "--guidance-tokens", 16, "--json", *mock.flags, *flags)
    assert result.code == 0, result.err
    assert [turn["outputs"].popitem()[1] for turn in result.json()["transcript"]] == ["Blue."] * 3
    assert result.err.count("take temperature") == (bool(flags) and kind in HOSTED[:-1])
    # A deployment's name hides which model it is, and a server's which version, so a setting has to be tried.
    assert len(mock.refusals) <= {Azure: 2, Vllm: 1}.get(kind, 0), mock.refusals


class Line(pydantic.BaseModel):
    item: str = pydantic.Field(max_length=20)
    minimum: int = pydantic.Field(ge=1, le=9)


class Order(dspy.Signature):
    text: str = dspy.InputField()
    lines: list[Line] = dspy.OutputField()


@EVERY
def test_typed_outputs(kind, start):
    mock = start(kind, lambda chat: {"lines": [{"item": "pen", "minimum": 2}]})
    assert hmaw.Single(Order, model=mock.lm())(text="?").lines == [Line(item="pen", minimum=2)]
    assert kind is Azure or '"properties": {"item"' in json.dumps(mock.bodies[0])  # DSPy cannot tell its model.
    rows = hmaw.Single("text -> lines: list[dict]", model=mock.lm())(text="?").lines
    assert rows == [{"item": "pen", "minimum": 2}]
    assert "properties" not in json.dumps(mock.bodies[1])
    assert mock.refusals == []


@EVERY
def test_a_tool_after_reasoning(kind, start):
    def script(chat):
        if results := chat.tool_results or chat.last.split(" -> ")[1:]:
            return results[-1].partition("\n")[0]
        return UseTool(chat.tools[0] if chat.tools else "sums.add", a=2, b=3)

    def add(a: int, b: int) -> int:
        """Add."""
        return a + b

    mock = start(kind, script)
    team = hmaw.Single(QA, model=mock.lm(), tools=[dspy.Tool(add, name="sums.add")])
    assert team(question="2 + 3?").answer == "5"
    assert len(mock.refusals) == (kind is Vllm)


@EVERY
def test_a_rate_limit_is_waited_for_and_never_scored(kind, start, run, pauses):
    mock, numbers = start(kind, "yes"), itertools.count()
    mock.fault = lambda text: "rate limit" if next(numbers) in (1, 4) else None
    report = evaluate(run, mock).json()
    assert [report["score"], report["n"], report["usage"]["calls"], len(pauses)] == [1, 6, 8, 2]
    assert kind is not Gemini or pauses == [47, 47]
    mock.fault = lambda text: "rate limit"
    assert evaluate(run, mock).code == 1


@EVERY
@pytest.mark.parametrize(("fault", "cause"), [("overflow", "ContextWindow|too long"), ("refusal", "refused|filter")])
def test_an_overflow_or_a_refusal_is_one_wrong_answer(kind, fault, cause, start, run):
    mock = start(kind, "yes")
    mock.fault = lambda text: fault if "row 2." in text else None
    report = evaluate(run, mock).json()
    assert [report["score"], report["errors"], report["usage"]["calls"]] == [5 / 6, 0, 6]
    assert re.search(cause, run("ask", "row 2.", "--team", "single", *mock.flags).err)


@EVERY
@pytest.mark.parametrize(("fault", "cause"), [("bad key", "key was rejected"), ("no credit", "account's credit")])
def test_a_bad_key_or_an_empty_balance_stops_the_run_at_once(kind, fault, cause, start, run):
    mock = start(kind, "yes")
    mock.fault = lambda text: fault
    result = evaluate(run, mock, "--concurrency", 1)
    assert result.code == 1, result.err
    assert cause in result.err, result.err
    assert len(mock.bodies) == 1, result.err
    assert fault != "bad key" or mock.key_variable in result.err


@EVERY
def test_a_small_optimisation(kind, start, run, world):
    task = world("worker")

    def script(chat):
        if "new_instructions" in chat.system:
            return "Look closely."
        return task.colour(chat.last) if "Look closely" in chat.system else "black"

    mock = start(kind, script)
    flags = "--signature", "item -> colour", "--team", "single", "--max-calls", 90, "--out", "team.json", "--no-track"
    result = run("optimize", task.csv(count=40), "--optimizer", "gepa", "--json", *flags, *mock.flags)
    assert result.code == 0, result.err
    assert mock.refusals == [], result.err
    assert result.json()["accepted"], result.err
    assert hmaw.load("team.json")(item="item 2").colour == "blue"


@pytest.mark.parametrize("kind", HOSTED)
def test_the_constant_part_is_cached_and_the_saving_is_reported(kind, start):
    mock = start(kind, "yes")
    team = hmaw.Single(QA, model=mock.lm(), instructions="Keep to the policy. " * 300)
    team(question="First?")
    usage = team(question="Second?").usage
    assert usage.cached_tokens >= 1200
    assert usage.cost > 0
    assert usage.saving > 0
    assert re.search(r"\(1,2\d\d cached\).*saved \$0\.00", str(usage))


@pytest.mark.parametrize("kind", HOSTED)
def test_a_small_ceiling_holds_and_buys_something(kind, start, run):
    mock = start(kind, "yes")
    report = evaluate(run, mock, "--max-cost", 0.004).json()
    assert report["n"] > 0
    assert report["score"] == 1
    assert report["usage"]["cost"] <= 0.004
    assert mock.refusals == []
