import json

import pytest

import hmaw

PARTS = {"status": "done", "summary": "It is 4 < 5.", "evidence": "Counted.", "confidence": 0.9, "next_step": "None."}


def tagged(**parts):
    return "\n".join(f"<{key}> {value} </{key}>" for key, value in (PARTS | parts).items())


def as_json(**parts):
    return json.dumps(PARTS | parts)


FORMS = pytest.mark.parametrize(("name", "write"), [("semi-structured", tagged), ("structured", as_json)])


@FORMS
def test_both_forms_hold_the_same_typed_parts(name, write):
    message = hmaw.Protocol(name).read(write(status="Done"))
    assert (message, message.parts) == (write(status="Done"), PARTS)


@FORMS
@pytest.mark.parametrize("parts", [{"confidence": "high"}, {"confidence": 90}, {"status": "fine"}])
def test_a_malformed_message_stays_the_text_that_it_is(name, write, parts):
    for text in (write(**parts), write()[:-20], "prose", "[" * 100_000, "3"):
        message = hmaw.Protocol(name).read(text)
        assert (message, message.parts) == (text, None)


@FORMS
def test_a_task_adds_fields_which_are_asked_for_checked_and_saved(name, write, configure):
    protocol = hmaw.Protocol(name, entities=(list[str], "those named"), hops=(int, "pages read"), copy="a note")
    hmaw.save(hmaw.Sequential("question -> answer", size=3, protocol=protocol), "team.json")
    entities = ["Ada", "Bo"] if name == "structured" else "Ada, Bo"
    lm = configure([write(entities=entities, hops=2, copy="x"), write(), "the answer"])
    transcript = hmaw.load("team.json")(question="?").transcript
    assert transcript[0].message.parts == PARTS | {"entities": ["Ada", "Bo"], "hops": 2, "copy": "x"}
    assert transcript.parse_rate == 0.5
    assert ["pages read" in chat.system for chat in lm.requests] == [True, True, False]
    assert "Counted." in lm.requests[-1].last.partition("verifier:")[2]


def test_only_a_structured_message_is_decoded_under_a_schema(configure):
    lm = configure(as_json())
    for name in ("semi-structured", "structured"):
        hmaw.Hierarchy("question -> answer", depth=2, protocol=name)(question="?")
    forms = [chat.body.get("response_format") for chat in lm.requests]
    assert [form and form["json_schema"]["schema"]["required"] for form in forms] == [None, None, list(PARTS), None]


def test_a_message_that_is_cut_off_goes_on(configure):
    configure(as_json())
    result = hmaw.Hierarchy("question -> answer", depth=2, protocol="structured", guidance_tokens=3)(question="?")
    assert (result.transcript[1].inputs["guidance"], result.transcript.parse_rate) == (
        '{"status": "done", "summary":',
        0,
    )


@pytest.mark.parametrize(
    ("name", "fields"), [("freeform", {"a": "b"}), ("structured", {"summary": "b"}), ("structured", {"a": (dict, "b")})]
)
def test_bad_fields(name, fields):
    with pytest.raises(hmaw.InputError, match="field"):
        hmaw.Protocol(name, **fields)
