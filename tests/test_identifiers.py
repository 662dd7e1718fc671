import json

import dspy
import pytest

import hmaw
from hmaw.chat.conversation import Conversation
from hmaw.evals import load
from hmaw.evals.benchmarks.from_data import infer_signature
from hmaw.privacy.own import stand_ins_for
from hmaw.privacy.stand_ins import StandIns
from hmaw.programs.predictors import prompt_texts


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Mail <Ann.O'Neil+x@corp.co.uk>.", "Mail <standin1@example.com>."),
        ("josé@corp.test, then JOSÉ@corp.test", "standin1@example.com, then standin1@example.com"),
        ("邮箱是li@qq.com谢谢", "邮箱是standin1@example.com谢谢"),
        (r'"Hi\nann@corp.com"', r'"Hi\nstandin1@example.com"'),
        ("/reset?user=ann%40corp.com", "/reset?user=standin1@example.com"),
        ("On +44 (0)20 7946 0958 12 times", "On +44 (0)19 0000 0001 12 times"),
        ("+1-555-0134", "+1-190-0001"),
        ("(415) 555-0134 or +14155550134", "(190) 000-0001 or +11900000001"),
        ("Try 555-123-4567.", "Try 190-000-0001."),
        ("07911 123456", "01900 000001"),
        ("06.12.34.56.78", "01.90.00.00.01"),
        ("Call me on 4155550134", "Call me on 1900000001"),
        ("4111 1111 1111 1111 12/27", "1900 0000 0000 0001 12/27"),
        ("378282246310005", "190000000000001"),
        ("To DE89 3704 0044 0532 0130 00 now", "To DE19 0000 0000 0000 0000 01 now"),
        ("gb83west12345698765432", "gb19XXXX00000000000001"),
        ("My account number is 31926819.", "My account number is 19000001."),
        ("536-22-8726", "190-00-0001"),
        ("From 81.2.69.160.", "From 192.0.2.1."),
    ],
)
def test_an_identifier_gets_a_stand_in_of_its_form(text, expected):
    stand_ins = StandIns()
    assert stand_ins.replace(text) == expected
    assert stand_ins.replace(expected) == expected


@pytest.mark.parametrize(
    "text",
    [
        "On 2024-03-15 10:30:00, 01-02-2024 10:30, 03.04.2021 or 05/06/2023 11:00",
        "Call me at 10.30 or call me on 2024-03-15",
        "1,234,567.89 and 1 000 000 000 and 0.0123456789 and 1700000000",
        "800-200-1000=-400, 3+4915112345678 and x = +1234567.25",
        "2019 2020 2021 2022 and 1234567890123456",
        "My account is $1500000 short, for order 48213377",
        'digits = "0123456789"; bits = 0101010101; numpy@1.26.4; logo@2x.png; 127.0.0.1; version 10.12.13.14',
        "ISBN 978-0-306-40615-7",
    ],
)
def test_other_numbers_are_left_alone(text):
    assert StandIns().replace(text) == text


def test_an_output_agrees_with_its_input_however_it_is_written():
    row = dspy.Example(text="I am (415) 555-0134, card 4242 4242 4242 4242", number=4155550134, last_four="4242")
    new = StandIns().replace(row)
    assert new.text == "I am (190) 000-0001, card 1900 0000 0000 0002"
    assert new.number == 1900000001
    assert new.last_four == "0002"


def test_a_fields_name_marks_a_bare_number():
    assert StandIns().replace({"account_number": "31926819", "cents": "31926820"}) == {
        "account_number": "19000001",
        "cents": "31926820",
    }


def test_a_stand_in_is_nobodys_real_number():
    assert StandIns().replace(["account 19000002", "account 19000001"]) == ["account 19000003", "account 19000004"]


def test_nested_values_keep_their_types():
    call = {"id": "1", "type": "function", "function": {"name": "find", "arguments": '{"to": "ann@corp.com"}'}}
    chat = Conversation([{"role": "assistant", "tool_calls": [call]}])
    history = dspy.History(messages=[{"question": "ann@corp.com"}])
    new = StandIns().replace(dspy.Example(chat=chat, history=history))
    assert isinstance(new.chat, Conversation)
    assert json.loads(new.chat[0]["tool_calls"][0]["function"]["arguments"]) == {"to": "standin1@example.com"}
    assert new.history.messages == [{"question": "standin1@example.com"}]
    assert history.messages == [{"question": "ann@corp.com"}]


def test_the_teams_own_identifiers_stay():
    team = hmaw.Agent("text -> reply", instructions="Refer them to help@shop.com or +1 800 555 0100.")
    text = "HELP@shop.com, (800) 555-0100"
    assert (
        stand_ins_for(prompt_texts(team), [], ["reply"]).replace(f"{text}, ann@corp.com")
        == f"{text}, standin1@example.com"
    )


def test_a_class_stays_but_a_label_that_is_copied_from_its_row_does_not():
    rows = [dspy.Example(text="I am ann@corp.com", queue="billing@shop.com", sender="ann@corp.com") for _ in range(4)]
    new = stand_ins_for(prompt_texts(hmaw.Agent("text -> queue, sender")), rows, ["queue", "sender"]).replace(rows[0])
    assert new.queue == "billing@shop.com"
    assert new.sender == "standin1@example.com"


@pytest.mark.parametrize(("label", "is_class"), [("To billing@shop.com", True), ("To DE89370400440532013000", False)])
def test_a_customers_number_is_never_listed_as_a_choice(label, is_class):
    rows = load([{"text": f"Ticket {n}", "label": ("None", label)[n % 2]} for n in range(40)])
    assert (infer_signature(rows, None).output_fields["label"].annotation is not str) == is_class
