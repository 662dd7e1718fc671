"""What transcripts alone say of who is at fault."""

import random
import re

import dspy
import pytest

import hmaw
from hmaw.bridges import External, model_call
from hmaw.evals import compare, evaluate
from hmaw.evals.blame.mentions import argues_for_right
from hmaw.evals.ci.baselines import Baseline
from hmaw.evals.reports.sections import failures_of
from hmaw.testing import ScriptedLM, UseTool

ASKS = {"billing": "my invoice is too high", "shipping": "the parcel is late", "returns": "I want to send shoes back"}
FIXES = {"billing": "Credited", "shipping": "Traced", "returns": "Collected"}
DESKS = list(ASKS)


def began_at(report, against=None):
    return dict(failures_of(report, against).by_agent)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Choose fleet. It is certainly not ledger.", False),
        ("Choose ledger, not fleet", True),
        ("Pick fleet rather than ledger.", False),
        ("It isn't fleet but ledger.", True),
        ("Ledger would be wrong here.", False),
        ("Never answer ledger.", False),
        ("Options:\nfleet\nledger", None),
        ("Nimm fleet. Sicher nicht ledger.", None),
        ("It is not fleet.", None),
        ("Read the ledgers.", None),
    ],
)
def test_a_denied_answer_is_not_argued_for(text, expected):
    assert argues_for_right(text, ["ledger"], "fleet") is expected


def test_a_worker_that_obeys_is_not_blamed(configure):
    configure(lambda chat: "fleet" if "are the Worker" in chat.system else "Choose fleet. It is certainly not ledger.")
    row = dspy.Example(message="A bill.", queue="ledger").with_inputs("message")
    assert began_at(evaluate(hmaw.Hierarchy("message -> queue", depth=2), [row])) == {"ceo": 1}


def topic_of(text):
    return next(desk for desk, ask in ASKS.items() if ask in text)


def number_of(text):
    return int(re.search(r"\d+", text)[0])


def route(text):
    """Triage misroutes every fourth row."""
    return DESKS[DESKS.index(topic_of(text)) - (number_of(text) % 4 == 0)]


def reply(desk, text):
    """A specialist knows its own topic alone, and botches every eighth row of it."""
    return (
        f"{FIXES[desk]} order {number_of(text)}." if topic_of(text) == desk and number_of(text) % 8 != 1 else "Sorry."
    )


def desk_rows(count=96):
    desks = [DESKS[number % 3] for number in range(count)]
    pairs = [(f"Order {n}: {ASKS[desk]}", f"{FIXES[desk]} order {n}.") for n, desk in enumerate(desks)]
    return [dspy.Example(message=message, reply=label).with_inputs("message") for message, label in pairs]


class Desk(hmaw.Team):
    """Triage routes each of a conversation's turns, and only the last reply is labelled."""

    def __init__(self, turns=1, model=None):
        super().__init__("message -> reply")
        self.turns = turns
        self.triage = hmaw.Agent(f"message -> desk: Literal{DESKS}", name="triage", model=model)
        self.desks = {desk: hmaw.Agent("message -> reply", name=desk, instructions=desk) for desk in DESKS}

    def forward(self, message):
        for left in reversed(range(self.turns)):
            said = f"Order 2: {random.Random(f'{message}{left}').choice(list(ASKS.values()))}" if left else message
            answer = self.desks[self.triage(message=said).desk](message=said)
        return answer


def desk_script(chat):
    return (
        reply(chat.system.split()[0], chat.last) if chat.system.startswith(tuple(DESKS)) else {"desk": route(chat.last)}
    )


@pytest.mark.parametrize("turns", [1, 3])
def test_triage_is_blamed_for_the_rows_that_it_misroutes_and_for_no_others(configure, turns):
    configure(desk_script)
    failures = failures_of(evaluate(Desk(turns), desk_rows()))
    blamed = {row.example.message: failures.reading_of(row).origins for row in failures.failed}
    for message, origins in blamed.items():
        culprit = "triage" if number_of(message) % 4 == 0 else topic_of(message)
        assert {turn.agent for turn, _ in origins} <= {culprit}
    assert failures.by_agent["triage"] == 24


def test_a_hand_off_in_another_framework_is_blamed():
    def run(prompts, message):
        desk, messages = route(message), [{"role": "user", "content": message}]
        hand_off = {"id": "1", "function": {"name": f"transfer_to_{desk}", "arguments": "{}"}}
        with model_call("triage", messages) as call:
            call.end({"role": "assistant", "content": None, "tool_calls": [hand_off]})
        with model_call(desk, [*messages, {"role": "tool", "tool_call_id": "1", "content": "ok"}]) as call:
            call.end(reply(desk, message))
        return reply(desk, message)

    team = External(dict.fromkeys(["triage", *DESKS], "Help."), run, "message -> reply", reports_calls=True)
    assert began_at(evaluate(team, desk_rows(48))) == {"triage": 12, "billing": 2, "shipping": 2, "returns": 2}


def test_a_route_that_makes_no_difference_is_not_blamed(configure):
    def script(chat):
        if chat.system.startswith(tuple(DESKS)):
            return reply(topic_of(chat.last), chat.last)
        return {"desk": random.Random(chat.last).choice(DESKS)}

    configure(script)
    assert began_at(evaluate(Desk(), desk_rows())) == {"unclear": 12}


def test_a_kind_of_row_that_never_goes_well_is_not_laid_on_triage(configure):
    def script(chat):
        if chat.system.startswith(tuple(DESKS)):
            return "Sorry." if "shoes" in chat.last else reply(topic_of(chat.last), chat.last)
        return {"desk": topic_of(chat.last)}

    configure(script)
    assert "triage" not in began_at(evaluate(Desk(), desk_rows(48)))


def test_after_a_change_of_model_the_first_decision_that_changed_is_blamed(configure):
    configure(desk_script)
    rows, sound = desk_rows(5)[2:], Desk(model=ScriptedLM(lambda chat: {"desk": topic_of(chat.last)}))
    report = compare(Desk(), sound, rows)
    assert began_at(report.team) == {"unclear": 1}
    assert began_at(report.team, report.against) == {"triage": 1}
    stored = Baseline.of(report.against).compare(report.team)
    assert began_at(stored.team, stored.against) == {"triage": 1}


def test_a_page_shows_the_tool_calls_of_a_failed_row(configure):
    def cancel(order: int):
        return "cancelled"

    configure([UseTool("cancel", order=7), "Done."])
    row = dspy.Example(message="Keep order 7.", reply="Kept.").with_inputs("message")
    page = evaluate(hmaw.Single("message -> reply", tools=[cancel]), [row]).to_html()
    assert "cancel({&#34;order&#34;: 7}) -&gt; cancelled\nDone." in page
