import random
import re
from contextlib import contextmanager
from pathlib import Path

import dspy
import pytest

import hmaw
from hmaw.bridges import External
from hmaw.evals import Benchmark, Workspace, explain
from hmaw.testing import Fault, ScriptedLM, UseTool

COLOURS = ["red", "green", "blue"]
SIGNATURE = f"item -> colour: Literal{COLOURS}"
ROWS = [dspy.Example(item=f"item {n}", colour=COLOURS[n % 3]).with_inputs("item") for n in range(12)]
TOOLS = ["alarm", "music", "news", "taxi", "email", "lights", "recipe", "weather"]


def number_in(chat):
    return int(re.search(r"item (\d+)", chat.last)[1])


def caused(report):
    return {name: blame.caused for name, blame in report.agents.items() if blame.caused}


def tagged(team):
    for name, agent in team.agents.items():
        agent.role = f"[{name}] {agent.role}"
    return team


def planted(*culprits, enough=1, slip=0.0):
    """The culprits err on every fourth item. An adviser's error is a code, and `enough` of those mislead the answer."""
    rng = random.Random(0)

    def script(chat):
        if not (speaker := re.match(r"\[(.*?)\]", chat.system)):
            return "No idea."
        errs, heard = speaker[1] in culprits and number_in(chat) % 4 == 0, chat.last.count("code 13")
        if "- workers" in chat.system:
            return {"tasks": "Look.", "workers": []}
        if "- colour" not in chat.system and "only the colour" not in chat.system:
            return "Use code 13." if errs or (heard and len(culprits) == 1) else "Use code 7."
        return {"colour": COLOURS[number_in(chat) % 3 - (errs or heard >= enough or rng.random() < slip)]}

    return script


@pytest.mark.parametrize(
    ("build", "culprit"),
    [
        *((lambda: hmaw.Hierarchy(SIGNATURE), name) for name in ("ceo", "manager", "worker")),
        (lambda: hmaw.Centralized(SIGNATURE, rounds=1), "solver"),
        (lambda: hmaw.Debate(SIGNATURE, rounds=2, stop_when_settled=False), "negative"),
    ],
)
def test_a_planted_fault_is_traced_within_twice_the_calls_of_an_evaluation(configure, build, culprit):
    lm = configure(planted(culprit))
    report = explain(tagged(build()), ROWS)
    assert caused(report) == {culprit: 3}
    assert report.usage.calls == len(lm.requests)
    assert report.usage.calls <= 2 * report.evaluation.usage.calls
    assert report.next_step.startswith(f"Next: Mend {culprit} first.")


@pytest.mark.parametrize(("enough", "each_is_enough"), [(1, False), (2, True)])
def test_two_agents_are_both_needed_for_a_mend_or_each_enough(configure, enough, each_is_enough):
    configure(planted("analyst", "solver", enough=enough), temperature=0)
    report = explain(tagged(hmaw.Centralized(SIGNATURE, rounds=1)), ROWS, max_calls=400)
    assert {cause.agents for cause in report.causes} == {("analyst", "solver")}
    assert {cause.each_is_enough for cause in report.causes} == {each_is_enough}


def test_wrong_voters_are_blamed_together(configure):
    configure(planted("solver_1", "solver_3"))
    report = explain(tagged(hmaw.Independent(SIGNATURE, size=3)), ROWS)
    assert caused(report) == {"solver_1": 3, "solver_3": 3}
    assert [cause.mended.score for cause in report.causes] == [1, 1, 1]


def test_a_worker_s_luck_is_not_laid_on_its_advisers(configure):
    configure(planted(slip=0.5))
    rows = [dspy.Example(item=f"item {n}", colour=COLOURS[n % 3]).with_inputs("item") for n in range(20)]
    report = explain(tagged(hmaw.Hierarchy(SIGNATURE, depth=2)), rows, max_calls=1000, concurrency=1)
    assert caused(report) == {"worker": len(report.causes)}


def test_a_fault_is_told_from_slips_within_twice_the_calls_of_an_evaluation(configure):
    configure(planted("manager", slip=0.3))
    rows = [dspy.Example(item=f"item {n}", colour=COLOURS[n % 3]).with_inputs("item") for n in range(24)]
    report = explain(tagged(hmaw.Hierarchy(SIGNATURE)), rows, concurrency=1)
    blamed = {int(cause.outcome.example.item.split()[1]): cause.agents for cause in report.causes}
    assert blamed == {number: ("worker",) if number % 4 else ("manager",) for number in blamed}
    assert caused(report).keys() == {"manager", "worker"}


def test_rows_that_the_calls_do_not_reach_are_inferred_and_said_to_be(configure):
    configure(planted("ceo"))
    rows = [dspy.Example(item=f"item {n}", colour=COLOURS[n % 3]).with_inputs("item") for n in range(0, 32, 2)]
    report = explain(tagged(hmaw.Hierarchy(SIGNATURE)), rows)
    inferred = [cause for cause in report.causes if cause.basis == "inferred"]
    assert caused(report) == {"ceo": 8}
    assert 0 < len(inferred) < 8
    assert report.agents["ceo"].inferred == len(inferred)
    assert all(cause.mended for cause in report.causes if cause.basis == "replay")
    assert f"Proved by replay: {8 - len(inferred)}. Inferred: {len(inferred)}." in str(report)


def test_an_agent_s_worth_is_what_the_team_loses_without_it(configure):
    configure(planted("ceo"), temperature=0)
    report = explain(tagged(hmaw.Hierarchy(SIGNATURE, depth=2)), ROWS, max_calls=200)
    assert report.agents["ceo"].worth == -0.25
    assert report.agents["worker"].worth is None
    assert report.agents["worker"].is_needed


class Desk(dspy.Module):
    """A plain DSPy program."""

    def __init__(self):
        self.router = dspy.Predict(f"item -> tool: Literal{TOOLS}")
        self.caller = dspy.Predict("item, tool -> call")

    def forward(self, item):
        return self.caller(item=item, tool=self.router(item=item).tool)


def test_a_router_gets_its_share_where_a_new_route_earns_only_partial_credit(configure):
    def script(chat):
        number = number_in(chat)
        if "<call>" not in chat.system:
            return f"<tool>{TOOLS[(number + (number % 4 == 0)) % 8]}</tool>"
        tool = re.search(r"<tool>\s*(\w+)", chat.last)[1]
        return f"<call>{tool}({'?' if number % 8 < 3 else 'a'} {'b' if number % 2 else '?'})</call>"

    def credit(example, prediction):
        (tool, *given), (right, *wanted) = (re.findall(r"\w+|\?", each.call) for each in (prediction, example))
        return (tool == right) * len(set(given) & set(wanted)) / 2

    configure(script)
    rows = [dspy.Example(item=f"item {n}", call=f"{TOOLS[n % 8]}(a b)").with_inputs("item") for n in range(16)]
    report = explain(Desk(), rows, credit)
    assert caused(report) == {"router": 4, "caller": 6}
    assert "Proved by replay: 2. Shown by the transcript: 2. After the mend, 2 still fell short" in str(report)
    assert report.agents["router"].worth is None


def needing_a_tip(chat):
    """The worker knows the odd items only once it is told to look twice, or is told the answer."""
    if chat.system.startswith("You are the CEO"):
        return "Take care."
    right = COLOURS[number_in(chat) % 3]
    return (
        right
        if number_in(chat) % 2 == 0 or "twice" in chat.last or right in chat.last
        else COLOURS[number_in(chat) % 3 - 1]
    )


def test_advice_that_is_lacking_is_found_by_a_correction(configure):
    configure(needing_a_tip, temperature=0)
    reflector = ScriptedLM({"turn": "ceo#1", "correction": "Look twice."})
    report = explain(hmaw.Hierarchy(SIGNATURE, depth=2), ROWS, reflection_model=reflector, max_calls=200)
    assert caused(report) == {"ceo": 6}
    assert re.search(r"ceo said +Take care\..*Had ceo said +Look twice\.", str(report), re.DOTALL)


def test_a_correction_that_hands_down_the_answer_proves_nothing(configure):
    configure(needing_a_tip, temperature=0)
    reflector = ScriptedLM(lambda chat: {"turn": "ceo#1", "correction": f"Say {COLOURS[number_in(chat) % 3]}."})
    report = explain(hmaw.Hierarchy(SIGNATURE, depth=2), ROWS, reflection_model=reflector, max_calls=200)
    assert caused(report) == {"worker": 6}


def test_an_answer_that_needs_an_untestable_turn_is_not_blamed_by_default(configure):
    def script(chat):
        if chat.system.startswith("You are the CEO"):
            return f"It has {number_in(chat) % 3 + (number_in(chat) == 4)} dots."
        return COLOURS[int(found[1])] if (found := re.search(r"(\d) dots", chat.last)) else "red"

    configure(script)
    report = explain(hmaw.Hierarchy(SIGNATURE, depth=2), ROWS, reflection_model=ScriptedLM("Hmm."))
    assert (report.unclear, caused(report)) == (1, {})


def test_a_conversation_s_wrong_hand_off_is_shown_with_its_tool_calls(configure):
    class Shop(hmaw.Team):
        def __init__(self):
            super().__init__(hmaw.Assistant("").signature)
            route = self.signature.delete("reply").append("desk", dspy.OutputField(), bool)
            self.triage = hmaw.Agent(route, name="triage", task_tools=False, role="Triage")
            self.desks = [hmaw.Agent(self.signature, name=name, role=name) for name in ("keeper", "canceller")]

        def forward(self, messages):
            return self.desks[self.triage(messages=messages).desk](messages=messages)

    @contextmanager
    def workspace(row):
        cancelled = []

        def cancel(order: int):
            cancelled.append(order)

        yield Workspace([cancel], lambda: {"cancelled": cancelled})

    def script(chat):
        if chat.system.startswith("Triage"):
            return {"desk": True}
        return UseTool("cancel", order=7) if "canceller" in chat.system and not chat.tool_results else "Done."

    configure(script)
    said = [("user", "Hello."), ("assistant", "Hello!"), ("user", "Keep order 7.")]
    row = dspy.Example(messages=[{"role": role, "content": text} for role, text in said]).with_inputs("messages")
    team = Shop()
    rows = Benchmark([row], team.signature, lambda _, prediction: not prediction.cancelled, tools=workspace).rows
    report = explain(team, rows, max_calls=20)
    assert caused(report) == {"triage": 1}
    assert re.search(r'canceller called +cancel\({"order": 7}\)', str(report))


def test_a_bridged_team_is_told_what_was_not_tested():
    team = External({"planner": "Plan.", "writer": "Write."}, lambda prompts, item: "red", SIGNATURE)
    report = explain(team, ROWS)
    assert report.untested == 8
    assert report.usage.calls == report.evaluation.usage.calls
    assert "could not change a turn" in str(report)


def test_a_ceiling_is_kept_and_the_report_says_what_it_left(configure):
    lm = configure(planted("manager"))
    report = explain(tagged(hmaw.Hierarchy(SIGNATURE)), ROWS[::4] + ROWS[1:2], max_calls=16)
    assert len(lm.requests) <= 16
    assert report.stop_reason == "budget"


def test_a_run_that_was_cut_short_resumes_without_paying_again(configure):
    script, refusals = planted("ceo"), [Fault(401)]
    lm = configure(lambda chat: refusals.pop() if len(lm.requests) == 45 and refusals else script(chat))
    team = tagged(hmaw.Hierarchy(SIGNATURE))
    with pytest.raises(dspy.LMAuthError):
        explain(team, ROWS, concurrency=1, checkpoint="run.jsonl")
    report = explain(team, ROWS, concurrency=1, checkpoint="run.jsonl")
    paid = len(lm.requests)
    assert caused(report) == {"ceo": 3}
    assert paid == explain(team, ROWS, concurrency=1).usage.calls + 1
    assert not Path("run.jsonl").exists()


def test_a_page_draws_the_blame_and_keeps_text_as_text(configure):
    configure(lambda chat: "<b>code</b>" if "are the CEO" in chat.system else COLOURS["<b>" in chat.last])
    report = explain(hmaw.Hierarchy(SIGNATURE, depth=2), ROWS[:1], max_calls=20)
    for page in (report.to_html(), report._repr_html_()):
        assert "<dd>&lt;b&gt;code&lt;/b&gt;</dd>" in page
        assert "<rect" in page


def test_the_command_plans_explains_and_records(run, serving, world):
    def script(chat):
        if "are the Worker" in chat.system:
            return "red" if "code" in chat.last else world("").colour(chat.last)
        return "Use the code." if "item 3" in chat.last else "Look."

    command = ("explain", world("").csv(count=8), "--size", 2, *serving(script), "--json")
    assert run(*command, "--dry-run").json()["calls"] == 32
    result = run(*command, "--report", "why.html").json()
    assert result["agents"]["ceo"]["caused"] == 1
    assert result["causes"][0]["examples"][0]["mended"]["score"] == 1
    assert "misled the team" in Path("why.html").read_text(encoding="utf-8")
    import mlflow

    client = mlflow.MlflowClient(hmaw.tracking.tracking_uri())
    assert client.get_run(result["run_id"]).data.metrics["caused/ceo"] == 1
