"""Rows that are whole conversations, on the guide's support desk, with scripted models."""

import importlib
import itertools
import re
import shutil
import sys
from pathlib import Path

import dspy
import pytest

import hmaw
import hmaw.programs.program
from hmaw.evals import Benchmark, Customer, compare, evaluate, explain
from hmaw.optimizers import MASGEPA
from hmaw.testing import ScriptedLM, UseTool

ROUTING_LESSON = "Money back means billing."
TOOL_LESSON = "Pass the number unchanged."
pytestmark = pytest.mark.filterwarnings("ignore:Only .* rows can confirm")


def desk_model(misroutes=False, miscalls=False):
    """Until they are told better, triage may send "money back" to orders, and orders may cancel the next order."""

    def script(chat):
        if "You are a customer" in chat.system:
            is_finished = bool(re.search(r"is (cancelled|refunded)", chat.last))
            return {"is_finished": is_finished, "message": re.search(r"Goal:\n(.*)", chat.last)[1]}
        said = [message["content"].lower() for message in chat.messages if message["role"] == "user"]
        wishes = re.findall(r"cancel|refund|money back", " ".join(said)) or ["track"]
        wanted = "billing" if wishes[-1] in ("refund", "money back") else "orders"
        specialist = re.search(r"You are the (\w+) specialist", chat.system)
        if not specialist:
            is_misled = misroutes and wishes[-1] == "money back" and ROUTING_LESSON not in chat.system
            return {"hand_to": "orders" if is_misled else wanted}
        if "hand_to" in chat.system:
            return {"hand_to": wanted if re.search("cancel|refund", said[-1]) else specialist[1]}
        if chat.tool_results:
            return chat.tool_results[-1]
        if not (number := re.search(r"\d{3}", said[-1])):
            return "Tell me more."
        tool = {"track": "look_up", "cancel": "cancel"}.get(wishes[-1], "refund")
        is_off = miscalls and tool == "cancel" and TOOL_LESSON not in str(chat.body)
        return UseTool(tool if tool in chat.tools else "look_up", order=int(number[0]) + is_off)

    return script


@pytest.fixture
def desk(monkeypatch):
    shutil.copy(Path(__file__).parents[2] / "docs" / "guides" / "desk.py", ".")
    monkeypatch.syspath_prepend(Path.cwd())
    yield importlib.import_module("desk")
    del sys.modules["desk"]


def test_the_desk_passes_its_scenarios_and_leaves_the_real_shop_alone(desk, configure):
    configure(desk_model())
    assert evaluate(desk.team, desk.benchmark.rows).score == 1
    assert not Path("shop.db").exists()


def test_one_transcript_holds_the_whole_conversation(desk, configure):
    configure(desk_model())
    (row,) = evaluate(desk.team, desk.benchmark.rows[2:3]).rows
    assert [turn.id for turn in row.transcript] == [
        *("triage#1", "orders#1", "orders#2"),
        *("orders#3", "billing#1", "billing#2"),
    ]
    assert [turn.id for turn in row.transcript.final] == ["orders#2", "billing#2"]
    assert row.prediction.conversation[-1] == {"role": "assistant", "content": "Order 202 is refunded."}


def chatting(goal="A secret.", **options):
    return Benchmark([{"customer": Customer("Hi.", goal=goal, **options), "check": "Hidden."}], "chat -> reply", ended)


def ended(row, prediction):
    return prediction.conversation[-2]["content"] == "More."


def test_a_customer_s_calls_count_and_its_goal_is_hidden(configure):
    lm, customer = configure("Hello."), ScriptedLM({"is_finished": False, "message": "More."})
    report = evaluate(hmaw.Single("chat -> reply"), chatting(model=customer, max_turns=10).rows)
    assert report.usage.calls == 10 + 9
    assert {turn.agent for turn in report.rows[0].transcript} == {"solver"}
    assert not any("secret" in chat.text or "Hidden" in chat.text for chat in lm.requests)


def test_a_customer_that_cannot_be_read_loses_the_row(configure):
    configure("Hello.")
    with pytest.raises(hmaw.RunError, match="The customer's model failed"):
        evaluate(hmaw.Single("chat -> reply"), chatting().rows)


def test_both_sides_of_a_comparison_meet_one_customer():
    def team_on(lm):
        team = hmaw.Single("chat -> reply")
        team.default_model = lm
        return team

    first, second = ScriptedLM({"is_finished": False, "message": "More."}), ScriptedLM("Hello.")
    assert compare(team_on(first), team_on(second), chatting(max_turns=2).rows).against.score == 1


def test_pass_k_is_the_chance_that_every_try_passes(configure):
    configure("Hello.", cache=True)
    messages = itertools.cycle(["More.", "More.", "No."])
    customer = ScriptedLM(lambda chat: {"is_finished": False, "message": next(messages)}, cache=True)
    report = evaluate(hmaw.Single("chat -> reply"), chatting(model=customer, max_turns=2).rows, repeats=3)
    assert [share for share, _ in report.pass_k.values()] == pytest.approx([2 / 3, 1 / 3, 0])
    assert "pass^3 0.0%" in str(report)


@pytest.mark.parametrize("wrap", [lambda program: program, hmaw.programs.program.Program])
def test_a_plain_program_holds_a_conversation(configure, wrap):
    configure("<reply>Hello.</reply>")
    rows = Benchmark([{"chat": Customer("Hi.", "More.")}], "chat -> reply", ended).rows
    (row,) = evaluate(wrap(dspy.Predict("chat -> reply")), rows).rows
    assert row.score == 1
    assert [turn.round for turn in row.transcript] == [1, 2]


def test_a_ceiling_leaves_whole_conversations(configure):
    configure("Hello.", latency=0.001)
    customer = ScriptedLM({"is_finished": False, "message": "More."})
    rows = [{"chat": Customer(f"Hi {number}.", goal="Talk.", model=customer)} for number in range(8)]
    assert evaluate(hmaw.Single("chat -> reply"), rows, ended, max_calls=80).n == 2


@pytest.mark.parametrize(
    ("script", "options", "message"),
    [
        ((), {"goal": "Buy."}, "at least a first message"),
        ((["Hi.", "Bye."],), {}, "at least a first message"),
        (("Hi.",), {"model": "local"}, "only to pursue a goal"),
        (("Hi.", "Yes."), {"goal": "Buy.", "max_turns": 1}, "max_turns"),
    ],
)
def test_a_mistaken_customer_is_refused(script, options, message):
    with pytest.raises(hmaw.InputError, match=message):
        Customer(*script, **options)


def correcting(chat):
    """A reflector that sees which order was to be cancelled."""
    turn = re.search(r"\[(orders#\d+)\][^\[]*cancel\(", chat.last)
    order = re.search(r"should have been .*?(\d+) cancelled", chat.last)
    if not (turn and order):
        return {"turn": "none", "calls": "[]"}
    return {"turn": turn[1], "calls": [{"tool": "cancel", "arguments": {"order": int(order[1])}}]}


def test_explain_finds_a_fault_in_triage_and_one_in_a_tool_call(desk, configure):
    configure(desk_model(misroutes=True, miscalls=True))
    rows = [desk.benchmark.rows[place] for place in (0, 1, 2, 3, 10, 11, 19)]
    report = explain(desk.team, rows, reflection_model=ScriptedLM(correcting))
    found = sorted((cause.agents, cause.kind) for cause in report.causes)
    assert found == [(("orders",), "tools")] * 3 + [(("triage",), "choice")] * 2
    assert 'cancel({"order": 101}) -> Order 101 is cancelled.' in str(report)


def test_with_no_mend_neither_of_two_specialists_is_blamed(desk, configure):
    configure(desk_model(miscalls=True), temperature=0)
    reflector = ScriptedLM({"turn": "orders#2", "calls": '[{"tool": "erase", "arguments": {}}]'})
    assert explain(desk.team, desk.benchmark.rows[2:3], reflection_model=reflector, max_calls=200).unclear == 1


def test_optimize_mends_a_fault_in_triage_and_one_in_a_tool_call(desk, configure):
    def teaching(chat):
        if "triage, who writes" in chat.last and "money back" in chat.last:
            return ROUTING_LESSON
        return TOOL_LESSON if "orders used cancel" in chat.last else "NO CHANGE"

    lm = configure(desk_model(misroutes=True, miscalls=True))
    better = MASGEPA(reflection_model=ScriptedLM(teaching)).compile(desk.team, trainset=desk.benchmark.rows)
    assert better.agents["triage"].instructions.endswith(ROUTING_LESSON)
    assert better.agents["orders"].instructions.endswith(TOOL_LESSON)
    assert not any("Pass the" in chat.text for chat in lm.requests if "You are a customer" in chat.system)


def test_a_conversation_takes_no_teacher(desk, configure):
    with pytest.raises(hmaw.InputError, match="these rows are conversations"):
        MASGEPA().plan(desk.team, trainset=desk.benchmark.rows, teacher=configure(desk_model()))


def test_a_study_takes_a_benchmark_of_conversations(desk, run, serving):
    Path("study.yaml").write_text("benchmarks: [desk:benchmark]\nteams: [desk:team, handoff]\ntest_rows: 3\n")
    result = run("study", "study.yaml", "--no-track", *serving(desk_model()))
    assert result.code == 0, result.err
    assert "100.0" in result.out


def test_the_command_line_takes_a_benchmark_to_a_gate(desk, run, serving):
    def gate(model, *flags):
        return run(
            "eval", "desk:benchmark", "--team", "desk:team", "--limit", 12, "--no-track", *serving(model), *flags
        )

    assert gate(desk_model(), "--out", "baseline.jsonl").code == 0
    assert gate(desk_model(True, True), "--against", "baseline.jsonl", "--fail-if-worse").code == 3


def test_an_attribute_that_is_no_benchmark_is_refused(desk, run):
    assert "must be a hmaw.evals.Benchmark" in run("eval", "desk:rows", "--team", "single").err
