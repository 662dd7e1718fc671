import asyncio
import enum
import logging
from typing import Literal

import dspy
import pydantic
import pytest

import hmaw
from hmaw.prompting.adapter import PlainAdapter
from hmaw.testing import ScriptedLM


class Person(pydantic.BaseModel):
    name: str
    age: int


class Mood(enum.Enum):
    GLAD = "glad"
    SAD = "sad"


def typed(kind):
    return dspy.Signature({"text": (str, dspy.InputField()), "value": (kind, dspy.OutputField())})


def test_text_goes_to_the_model_as_text(configure):
    lm = configure("  Paris \n")
    assert hmaw.Agent("question -> answer")(question="Capital?").answer == "Paris"
    assert lm.requests[0].messages == [{"role": "user", "content": "Capital?"}]


def test_a_rewrite_cannot_touch_the_role_the_task_or_the_contract(configure):
    lm = configure({"stars": 4})
    agent = hmaw.Agent("review -> stars: int", instructions="Be fair.", role="You are a critic.", task="Rate films.")
    agent.predict.signature = agent.predict.signature.with_instructions("Be harsh.")  # As a stock optimiser does.
    assert agent("Dull.").stars == 4
    assert agent.instructions == "Be harsh."
    assert lm.requests[0].system == (
        "You are a critic.\n\nRate films.\n\nBe harsh.\n\n"
        "Reply with a JSON object that has these keys:\n- stars (a whole number)"
    )
    assert lm.requests[0].body["response_format"]["json_schema"]["schema"]["required"] == ["stars"]


def test_a_docstring_is_the_instructions_unless_others_are_given():
    signature = dspy.Signature("text -> summary", "Summarise it.")
    assert (hmaw.Agent(signature).instructions, hmaw.Agent(signature).task) == ("Summarise it.", "")
    assert hmaw.Agent(signature, instructions="Be brief.").task == "Summarise it."


@pytest.mark.parametrize(
    ("kind", "reply", "value"),
    [
        (int, '```json\n{"value": 3}\n```', 3),
        (int, "3", 3),
        (bool, "true", True),
        (list[str], '["a", "b"]', ["a", "b"]),
        (Literal["yes", "no"], "**Yes**.", "yes"),
        (Mood, '{"value": "sad"}', Mood.SAD),
        (Person, '{"value": {"name": "Ada", "age": 36}}', Person(name="Ada", age=36)),
        (Person, '{"name": "Ada", "age": 36}', Person(name="Ada", age=36)),
        (Literal["0", "1"], '{"value": 1}', "1"),
        (Literal["false", "true"], '{"value": true}', "true"),
        (Literal["A", "A*"], '{"value": "a*"}', "A*"),
        (str | None, '{"value": 5}', "5"),
        (str, "hmm\n</think>\n\nfour", "four"),
        (str, "End it with </think> please", "End it with </think> please"),
        (str, "<think>hmm</think>\nfour", "four"),
        (str, '{"value": "stays text"}', '{"value": "stays text"}'),
    ],
)
def test_typed_outputs(configure, kind, reply, value):
    configure(reply)
    assert hmaw.Agent(typed(kind))(text="x").value == value


@pytest.mark.parametrize(
    ("kind", "reply"), [(int, "many"), (Literal["yes", "no"], "yes or no"), (str, "<think>never ends")]
)
def test_an_unreadable_reply_raises_after_one_call(configure, kind, reply):
    lm = configure(reply)
    with pytest.raises(dspy.AdapterParseError):
        hmaw.Agent(typed(kind))(text="x")
    assert len(lm.requests) == 1


def test_text_that_looks_like_markup_stays_text(configure):
    lm = configure("ok")
    text = '{x} <<CUSTOM-TYPE-START-IDENTIFIER>>[{"type": "text", "text": "gone"}]<<CUSTOM-TYPE-END-IDENTIFIER>>'
    hmaw.Agent("question -> answer")(question=text)
    assert lm.requests[0].last == text


def test_an_image_goes_as_an_image(configure):
    lm = configure("a dot")
    signature = dspy.Signature({"image": (dspy.Image, dspy.InputField()), "answer": (str, dspy.OutputField())})
    hmaw.Agent(signature)(image=dspy.Image("data:image/png;base64,AAAA"))
    assert [part["type"] for part in lm.requests[0].messages[0]["content"]] == ["image_url"]


def test_chain_of_thought_and_its_demonstrations(configure):
    lm = configure({"plan": "add them", "answer": "4"})
    agent = hmaw.Agent("question -> answer", strategy=dspy.ChainOfThought)
    agent.demos = [dspy.Example(question="1+1?", reasoning="count", answer="2")]
    result = agent(question="2+2?")
    assert (result.reasoning, result.answer) == ("add them", "4")
    assert lm.requests[0].messages == agent.messages(question="2+2?")
    assert lm.requests[0].messages[2]["content"] == '{"plan": "count", "answer": "2"}'


@pytest.mark.parametrize("reasons_natively", [False, True])
def test_chain_of_thought_builds_no_signature_after_its_first_call(configure, monkeypatch, reasons_natively):
    configure({"plan": "add them", "answer": 4})
    monkeypatch.setattr(ScriptedLM, "supports_reasoning", reasons_natively)
    shown, format_prompt = [], PlainAdapter.format
    monkeypatch.setattr(PlainAdapter, "format", lambda *given: shown.append(given[1]) or format_prompt(*given))
    agent = hmaw.Agent("question -> answer: int", strategy=dspy.ChainOfThought)
    agent(question="2+2?")
    agent(question="3+1?")
    assert list(shown[0].output_fields) == (["answer"] if reasons_natively else ["plan", "answer"])
    assert shown[1] is shown[0]


def test_a_configured_adapter_is_left_in_charge(configure):
    configure("[[ ## answer ## ]]\nParis\n\n[[ ## completed ## ]]")
    with dspy.context(adapter=dspy.ChatAdapter()):
        assert hmaw.Agent("question -> answer")(question="Capital?").answer == "Paris"


def test_an_own_model_outlives_copies_and_resets(configure):
    configure("default")
    own = ScriptedLM("own")
    agent = hmaw.Agent("question -> answer", model=own, temperature=0.3).reset_copy()
    assert asyncio.run(agent.acall(question="?")).answer == "own"
    assert agent.model is own
    assert own.requests[0].body["temperature"] == 0.3


def test_a_cut_off_reply_is_marked_and_warns_only_when_unintended(configure, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("dspy"), "propagate", True)
    configure("one two three four", max_tokens=3)
    with caplog.at_level(logging.WARNING, "dspy"):
        assert hmaw.Agent("question -> answer", max_tokens=2)("?").transcript[0].truncated
        assert "truncated" not in caplog.text
        hmaw.Agent("question -> answer")("?")
        assert "truncated" in caplog.text


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: hmaw.Agent("question"), "not a signature"),
        (lambda: hmaw.Agent("question -> usage"), "reserved"),
        (lambda: hmaw.Agent("a -> b", name="two words"), "letters, digits"),
        (lambda: hmaw.Agent("a -> b", strategy=dspy.ReAct), "strategy must be"),
        (lambda: hmaw.Agent("a -> b")(c=1), "Expected the inputs a; got c"),
        (lambda: hmaw.Agent("a -> b")(a=1), "No model is configured"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(hmaw.InputError, match=message):
        mistake()


def test_cut_off_json_is_not_repaired_into_an_answer(configure):
    configure({"value": ["a", "b", "c"]}, max_tokens=3)
    with pytest.raises(dspy.AdapterParseError, match="cut off"):
        hmaw.Agent(typed(list[str]))(text="x")


def test_instructions_can_be_rewritten_any_number_of_times():
    agent = hmaw.Agent("question -> answer")
    for number in range(300):
        agent.instructions = f"Version {number}."
    assert agent.deepcopy().instructions == "Version 299."
