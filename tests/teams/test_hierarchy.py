import asyncio

import dspy
import pydantic
import pytest

import hmaw
from hmaw.testing import ScriptedLM

QA = "question -> answer"


@pytest.fixture
def lm(configure, by_title):
    return configure(by_title)


def test_each_layer_reads_the_query_and_the_layer_above_only(lm):
    result = hmaw.Hierarchy(QA)(question="Why?")
    assert [chat.last for chat in lm.requests] == [
        "Why?",
        "Guidance:\nfrom the CEO\n\nQuestion:\nWhy?",
        "Checklist:\nfrom the Manager\n\nQuestion:\nWhy?",
    ]
    assert [turn.reads for turn in result.transcript] == [(), ("ceo#1",), ("manager#1",)]
    assert result.answer == "from the Worker"


def test_each_layer_is_told_its_place_and_what_not_to_do(lm):
    hmaw.Hierarchy(QA)(question="Why?")
    ceo, manager, worker = (chat.system for chat in lm.requests)
    assert all("CEO, then Manager, then Worker" in system for system in (ceo, manager, worker))
    assert "You report to the CEO. The Worker reports to you" in manager
    assert ["Never answer" in system for system in (ceo, manager, worker)] == [True, True, False]


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"depth": 1}, "worker"),
        ({"depth": 2}, "ceo worker"),
        ({"depth": 4}, "ceo senior_manager manager worker"),
        ({"depth": 5}, "ceo senior_manager manager supervisor worker"),
        ({"depth": 6}, "ceo senior_vice_president vice_president director manager worker"),
        ({"setting": "government"}, "president minister officer"),
        ({"setting": "university"}, "dean department_head lecturer"),
        ({"setting": "temple"}, "abbot prior monk"),
        ({"titles": ["Head Chef", "厨师"], "setting": "kitchen"}, "head_chef 厨师"),
        ({"without": ["ceo"]}, "manager worker"),
        ({"without": ["manager"]}, "ceo worker"),
        ({"reverse": True}, "worker manager ceo"),
    ],
)
def test_shapes(lm, options, names):
    transcript = hmaw.Hierarchy(QA, **options)(question="Why?").transcript
    assert [turn.agent for turn in transcript] == names.split()
    assert all(above.text in chat.last for above, chat in zip(transcript, lm.requests[1:], strict=False))


@pytest.mark.parametrize("setting", ["company", "government", "university", "temple"])
def test_every_setting_has_every_depth(setting):
    assert [len(hmaw.Hierarchy(QA, depth=depth, setting=setting).agents) for depth in range(1, 7)] == [1, 2, 3, 4, 5, 6]


def test_depth_one_is_the_bare_query(lm):
    hmaw.Hierarchy(QA, depth=1)(question="Why?")
    assert lm.requests[0].messages == [{"role": "user", "content": "Why?"}]


@pytest.mark.parametrize(("layer", "title", "note"), [("ceo", "CEO", "Checklist"), ("manager", "Manager", "Guidance")])
def test_a_layer_left_out_is_not_mentioned_and_the_other_keeps_its_job(lm, layer, title, note):
    hmaw.Hierarchy(QA, without=[layer])(question="Why?")
    assert all(title not in chat.text for chat in lm.requests)
    assert lm.requests[1].last.startswith(note)


def test_reversed_the_worker_guides_and_the_ceo_answers(lm):
    assert hmaw.Hierarchy(QA, reverse=True)(question="Why?").answer == "from the CEO"
    assert "Never answer the request yourself: the CEO does that" in lm.requests[0].system


@pytest.mark.parametrize(
    ("skip", "readers"),
    [(False, [True, False, False]), (["manager"], [True, True, False]), (["worker"], [True, False, True])],
)
def test_skip_connections(lm, skip, readers):
    hmaw.Hierarchy(QA, skip_connections=skip)(question="Why?")
    assert ["Why?" in chat.text for chat in lm.requests] == readers


def test_a_model_per_layer_and_a_cap_on_guidance(lm):
    big = ScriptedLM("think big", model="big")
    transcript = hmaw.Hierarchy(QA, models={"ceo": big}, guidance_tokens=20)(question="Why?").transcript
    assert [turn.model for turn in transcript] == ["big", "scripted", "scripted"]
    assert [chat.body.get("max_tokens") for chat in big.requests + lm.requests] == [20, 20, None]


def test_the_optimised_prompt_is_what_the_worker_would_be_sent(lm):
    team = hmaw.Hierarchy(QA)
    prompt = team.optimized_prompt(question="Why?")
    assert prompt.usage.calls == len(lm.requests) == 2
    assert asyncio.run(team.aoptimized_prompt("Why?")).prompt == prompt.prompt
    team(question="Why?")
    assert (prompt.messages, prompt.prompt) == (lm.requests[-1].messages, lm.requests[-1].text)


def test_several_inputs_and_typed_outputs_even_with_the_layers_own_field_names(configure):
    class Place(pydantic.BaseModel):
        city: str

    class Plan(dspy.Signature):
        """Plan a trip."""

        guidance: str = dspy.InputField()
        checklist: list[str] = dspy.InputField()
        days: int = dspy.InputField(default=2)
        place: Place = dspy.OutputField()
        cost: float = dspy.OutputField(desc="In euros")

    lm = configure(["be thrifty", "1. go", {"place": {"city": "Ghent"}, "cost": 80}])
    result = hmaw.Hierarchy(Plan)(guidance="no flights", checklist=["canals"])
    assert (result.place, result.cost) == (Place(city="Ghent"), 80.0)
    assert all("Plan a trip." in chat.system and "In euros" in chat.system for chat in lm.requests)
    assert all(text in chat.last for chat in lm.requests for text in ("no flights", "canals", "Days:\n2"))
    assert "1. go" in lm.requests[2].last


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depth": 7}, "from 1 to 6; got 7"),
        ({"setting": "circus"}, "company, government, university, temple; got 'circus'"),
        ({"titles": ["Boss", "boss"]}, "different word"),
        ({"titles": "Boss"}, "list of words"),
        ({"titles": ["Boss"], "depth": 2}, "Leave depth out"),
        ({"without": ["worker"]}, "may name ceo, manager; got 'worker'"),
        ({"skip_connections": ["ceo"]}, "may name manager, worker"),
        ({"models": {"boss": "local"}}, "got 'boss'"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(hmaw.InputError, match=message):
        hmaw.Hierarchy(QA, **options)
