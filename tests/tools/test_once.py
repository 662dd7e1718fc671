"""A tool acts once for a row."""

import sqlite3
import sys
import threading
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path

import dspy
import pytest

import hmaw
from hmaw.errors import Overdue
from hmaw.evals import Benchmark, Workspace, compare, evaluate
from hmaw.evals.running.repeats import resampled
from hmaw.models.gated import with_gated_models
from hmaw.optimizers import MASGEPA
from hmaw.optimizers.core.candidate import copy_of
from hmaw.programs.program import copy_sharing
from hmaw.testing import Fault, ScriptedLM, UseTool
from hmaw.tools import lend, read_only
from hmaw.tools.call_log import CallLog, history_path
from hmaw.tools.ledger import ATTEMPT, Ledger

QA = "question -> answer"
pytestmark = pytest.mark.filterwarnings("ignore:.*(tool call|act for real|not given the result)")


class Shop:
    def __init__(self):
        self.refunds, self.reads = Counter(), 0

    def refund(self, order: str, cents: int = 100) -> str:
        self.refunds[order] += 1
        return "refunded"

    def status(self, order: str) -> str:
        self.reads += 1
        return "closed" if self.refunds[order] else "open"


@pytest.fixture
def shop():
    return Shop()


def rows(count):
    return [dspy.Example(question=f"order-{n}", answer="refunded").with_inputs("question") for n in range(count)]


def follows_plan(chat):
    """Call the tools that the instructions name after "Plan:", and answer with their results."""
    plan = chat.system.partition("Plan:")[2].partition(".")[0].split() or ["refund"]
    order = next(
        word for message in chat.messages[::-1] for word in str(message["content"]).split() if "order-" in word
    )
    done = chat.tool_results
    return UseTool(plan[len(done)], order=order) if len(done) < len(plan) else " ".join(done)


def planned(plan, tools):
    return hmaw.Single(QA, instructions=f"Plan: {plan}.", tools=tools)


def second_answer(first, second, tools):
    """What the `second` plan says of a row that the `first` has run on."""
    answers = []
    compare(planned(first, tools), planned(second, tools), rows(1), lambda _, said: bool(answers.append(said.answer)))
    return answers[1]


def test_repeats_and_both_sides_of_a_comparison_share_one_call(configure, shop):
    configure(follows_plan)
    report = compare(*(hmaw.Single(QA, tools=[shop.refund]) for _ in range(2)), rows(5), repeats=2)
    assert report.gain == 0
    assert list(shop.refunds.values()) == [1] * 5


def test_a_search_names_its_real_tools_and_repeats_no_call(configure, shop):
    def script(chat):
        if not chat.tools:
            return "Be brief."
        return follows_plan(chat) if "Be brief" in chat.system or not chat.tool_results else "Done."

    configure(script)
    team = hmaw.Single(QA, tools=[shop.refund, read_only(shop.status)])
    with pytest.warns(UserWarning, match=r"act for real: refund\. .*workspace"):
        result = MASGEPA(max_calls=300).compile(team, trainset=rows(24))
    assert result.report.usage.calls > 2 * len(shop.refunds)
    assert set(shop.refunds.values()) == {1}


def test_a_search_repeats_no_call_of_a_finished_evaluation_or_search(configure, shop):
    configure(lambda chat: follows_plan(chat) if chat.tools else "Be brief.")
    team = hmaw.Single(QA, tools=[shop.refund])
    evaluate(team, rows(24))
    for count in (24, 40, 40):
        with pytest.warns(UserWarning, match=r"earlier run are not repeated.*history\.calls"):
            MASGEPA(lambda *_: 0.5, max_calls=150).compile(team, trainset=rows(count))
    assert len(shop.refunds) > 24
    assert set(shop.refunds.values()) == {1}


def test_two_searches_can_record_their_calls_at_once(shop):
    one, two = (Ledger(CallLog(history_path(), is_shared=True)) for _ in range(2))
    with closing(one), closing(two):
        for ledger in (one, two, one):
            with ledger.row("a"):
                assert ledger.once(ATTEMPT.get(), "refund()", lambda: shop.refund("a"), 1) == "refunded"
    assert shop.refunds == {"a": 1}


def test_a_read_after_a_write_is_its_own_call(configure, shop):
    configure(follows_plan)
    tools = [shop.refund, shop.status]
    assert second_answer("status refund", "status refund status", tools) == "open refunded closed"
    assert shop.refunds == {"order-0": 1}


@pytest.mark.parametrize("first", ["status", "status refund"])
def test_a_result_from_before_a_write_is_never_given_after_it(configure, shop, first):
    configure(follows_plan)
    with pytest.warns(UserWarning, match="read_only"):
        answer = second_answer(first, "refund status", [shop.refund, shop.status])
    assert answer.startswith("refunded [error] Error: This very call was already made")
    assert shop.reads == 1


def test_a_read_only_tool_is_always_asked(configure, shop):
    configure(follows_plan)
    assert second_answer("status", "refund status", [shop.refund, read_only(shop.status)]) == "refunded closed"


def test_a_read_only_tool_does_not_hide_a_write_s_result(configure, shop):
    configure(follows_plan)
    assert second_answer("refund", "status refund", [shop.refund, read_only(shop.status)]) == "closed refunded"
    assert shop.refunds == {"order-0": 1}


def test_a_call_is_the_same_with_its_default_spelled_out(configure, shop):
    calls = iter([UseTool("refund", order="a"), UseTool("refund", cents=100, order="a")])
    configure(lambda chat: "Done." if chat.tool_results else next(calls))
    evaluate(hmaw.Single(QA, tools=[shop.refund]), rows(1), repeats=2)
    assert shop.refunds == {"a": 1}


def test_an_evaluation_that_lost_a_row_is_taken_up_and_a_finished_one_is_not(configure, shop):
    team, data = hmaw.Single(QA, tools=[shop.refund]), rows(4)
    configure(lambda chat: Fault(500) if chat.tool_results and "order-3" in chat.text else follows_plan(chat))
    evaluate(team, data)
    configure(follows_plan)
    with pytest.warns(UserWarning, match="earlier run are not repeated"):
        assert evaluate(team, data).score == 1
    assert shop.refunds.total() == 4
    with pytest.warns(UserWarning, match="act for real: refund.*makes again"):
        evaluate(team, data)
    assert shop.refunds.total() == 8


@pytest.mark.parametrize("kind", [hmaw.Single, dspy.ReAct])
def test_a_call_that_never_ended_marks_its_row_and_is_not_repeated(configure, shop, kind):
    def refund(order: str) -> str:
        shop.refund(order)
        if order == "order-1":
            raise KeyboardInterrupt
        return "refunded"

    configure(follows_plan if kind is hmaw.Single else reacts)
    team = kind(QA, tools=[refund])
    with pytest.raises(KeyboardInterrupt):
        evaluate(team, rows(3), concurrency=1)
    report = evaluate(team, rows(3), concurrency=1)
    assert [outcome.score for outcome in report.rows] == [1, None, 1]
    assert "unknown whether it acted" in report.rows[1].error
    assert list(shop.refunds.values()) == [1, 1, 1]


def test_a_damaged_ledger_stops_the_run_before_any_call(configure, shop):
    configure(follows_plan)
    team = hmaw.Single(QA, tools=[shop.refund])
    evaluate(team, rows(3), max_calls=2, concurrency=1)
    (path,) = Path("home").rglob("*.calls")
    path.write_bytes(b"rubbish" * 1000)
    with pytest.raises(hmaw.RunError, match="cannot be recorded"):
        evaluate(team, rows(3))
    assert shop.refunds.total() == 1


def reacts(chat):
    order = "order-" + chat.text.partition("order-")[2][0]
    return UseTool("submit", answer=chat.tool_results[0]) if chat.tool_results else UseTool("refund", order=order)


def test_a_plain_program_s_tool_acts_once(configure, shop):
    configure(reacts)
    assert evaluate(dspy.ReAct(QA, tools=[shop.refund]), rows(3), repeats=3).score == 1
    assert list(shop.refunds.values()) == [1, 1, 1]


def test_the_sides_of_a_comparison_take_turns_with_real_tools(configure, shop):
    lm = configure(follows_plan, latency=0.1)
    assert second_answer("status", "refund", [shop.refund, shop.status]) == "refunded"
    assert lm.peak_concurrency == 1


@pytest.mark.parametrize("copied", [copy_of, copy_sharing, with_gated_models, lambda team: resampled(team, 2)[1]])
def test_a_copy_of_a_plain_program_acts_on_the_user_s_own_object(shop, copied):
    program = dspy.ReAct(QA, tools=[shop.refund])
    program.set_lm(ScriptedLM(reacts))
    assert copied(program)(question="order-1").answer == "refunded"
    assert shop.refunds == {"order-1": 1}


def test_an_optimised_plain_program_acts_on_the_user_s_own_object(configure, shop):
    configure(lambda chat: reacts(chat) if chat.tools else "Be brief.")
    result = MASGEPA(max_calls=150).compile(dspy.ReAct(QA, tools=[shop.refund]), trainset=rows(24))
    shop.refunds.clear()
    result(question="order-1")
    assert shop.refunds == {"order-1": 1}


def test_a_tool_that_is_a_program_s_method_belongs_to_its_copy():
    class Desk(dspy.Module):
        def __init__(self):
            self.react = dspy.ReAct(QA, tools=[self.ask])

        def ask(self, question: str) -> str:
            return question

    desk = copy_of(Desk())
    assert desk.react.tools["ask"].func.__self__ is desk


@pytest.mark.parametrize(
    ("make", "script"),
    [
        (hmaw.Single, follows_plan),
        (lambda *values, **options: hmaw.Agent(*values, **options, task_tools=False), follows_plan),
        (dspy.ReAct, reacts),
    ],
)
def test_a_workspace_comes_first_and_runs_each_time_on_its_own_thread(configure, shop, make, script):
    counts = []

    @contextmanager
    def workspace(row):
        with closing(sqlite3.connect(":memory:")) as database:

            def refund(order: str, cents: int = 100) -> str:
                counts.append(order)
                return database.execute("SELECT 'refunded'").fetchone()[0]

            yield Workspace([refund])

    configure(script)
    assert evaluate(make(QA, tools=[shop.refund]), Benchmark(rows(2), QA, tools=workspace).rows, repeats=2).score == 1
    assert len(counts) == 4
    assert not shop.refunds


@pytest.mark.parametrize("is_native", [True, False])
def test_dspy_s_fallback_adapter_repeats_no_call(configure, shop, is_native):
    def script(chat):
        has_result = chat.tool_results or "Tool results" in chat.last
        if not has_result:
            return UseTool("refund", order="a")
        return {"answer": "Done."} if "JSON" in chat.system else "Done."

    configure(script, native_tools=is_native)
    agent = hmaw.Agent("question, history: dspy.History -> answer", tools=[shop.refund])
    assert agent(question="?", history=dspy.History(messages=[])).answer == "Done."
    assert shop.refunds == {"a": 1}


@pytest.mark.parametrize("is_async", [False, True])
def test_a_tool_that_exits_is_an_error(configure, is_async):
    def refund(order: str) -> str:
        sys.exit(0)

    async def awaited(order: str) -> str:
        sys.exit(0)

    configure(follows_plan)
    with lend([dspy.Tool(awaited if is_async else refund, name="refund")]):
        assert "sys.exit(0)" in hmaw.Single(QA)(question="order-1").answer


@pytest.fixture
def never():
    """A wait that lasts as long as the test."""
    event = threading.Event()
    yield event.wait
    event.set()


def test_a_tool_that_never_returns_loses_its_row_once(configure, shop, never, monkeypatch):
    def refund(order: str) -> str:
        result = shop.refund(order)
        return never() if order == "order-1" else result

    monkeypatch.setenv("HMAW_TOOL_TIMEOUT", "0.5")
    configure(follows_plan)
    report = evaluate(hmaw.Single(QA, tools=[refund]), rows(3), repeats=2, concurrency=1)
    assert [outcome.score for outcome in report.rows] == [1, None, 1]
    assert "The tool refund took over 0.5 s" in report.rows[1].error
    assert shop.refunds["order-1"] == 1


def test_a_metric_that_never_returns_stops_the_run(configure, never, monkeypatch):
    monkeypatch.setenv("HMAW_METRIC_TIMEOUT", "0.05")
    configure("Yes.")
    with pytest.raises(Overdue, match="The metric took over"):
        evaluate(hmaw.Single(QA), rows(4), lambda *_: never())
