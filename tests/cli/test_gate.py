"""`hmaw eval` as a gate: 0 passes, 3 fails, and 1 is no verdict."""

import json
import sys
from collections import Counter
from pathlib import Path

import dspy
import pydantic
import pytest

import hmaw
from hmaw.evals import assert_passes, compare, evaluate, load
from hmaw.testing import Fault, LoopbackServer, ScriptedLM


def wrong_on(*numbers):
    return lambda chat: "![x](y) no" if int(chat.last) in numbers else "yes"


@pytest.fixture
def gate(run):
    def command(script, *flags, rows=range(12)):
        Path("rows.csv").write_text("question,answer\n" + "".join(f"{number},yes\n" for number in rows))
        with LoopbackServer(script) as server:
            model = "--model", "m", "--api-base", server.url, "--no-track"
            result = run("eval", "rows.csv", "--team", "single", *flags, *model)
        result.requests = server.requests
        return result

    return command


@pytest.mark.parametrize(("floor", "code"), [("0.75", 0), ("76%", 3), ("75", 2), ("high", 2)])
def test_a_floor(gate, floor, code):
    result = gate(wrong_on(0, 1, 2), "--fail-under", floor)
    assert result.code == code
    assert bool(result.requests) == (code != 2)


def test_a_loss_fails_only_beyond_noise_on_rows_found_by_their_inputs(gate):
    gate(wrong_on(0), "--out", "base.jsonl")
    flags = "--against", "base.jsonl", "--fail-if-worse", "--report", "pr.md"
    assert gate(wrong_on(1, 2, 3), *flags).code == 0
    assert Path("pr.md").read_text().startswith("## Passed")

    result = gate(wrong_on(0, 1, 2, 3, 4, 5, 20), *flags, "--json", rows=[20, *range(11, -1, -1)])
    assert result.code == 3
    assert result.json()["gate"]["passed"] is False
    assert result.json()["n"] == 12
    assert "lacks 1 of the 13 rows" in result.err
    summary = Path("pr.md").read_text()
    assert summary.startswith("## Failed\n\n- Worse than the baseline")
    assert "Rows that fell: 5" in summary
    assert "![x](y)" not in summary


@pytest.mark.parametrize("against", [[], ["--against", "other.jsonl"], ["--against", "data.jsonl"]])
def test_a_gate_with_nothing_to_compare_is_refused_before_it_spends(gate, against):
    Path("other.jsonl").write_text(json.dumps({"inputs": {"question": "else"}, "score": 1}))
    Path("data.jsonl").write_text(json.dumps({"question": "1", "answer": "yes"}))
    result = gate("yes", "--fail-if-worse", *against)
    assert result.code == 2
    assert result.requests == []


@pytest.mark.parametrize(
    ("script", "flags"), [("yes", ["--max-calls", 4]), (lambda chat: Fault(400) if chat.last in "57" else "yes", [])]
)
def test_a_run_that_lost_rows_never_passes(gate, script, flags):
    result = gate(script, "--fail-under", 0.5, *flags)
    assert result.code == 1
    assert "No verdict" in result.out


def test_repeats_tell_flaky_rows_from_broken_ones(gate):
    asked = Counter()

    def script(chat):
        asked[chat.last] += 1
        return "no" if chat.last == "0" or (chat.last, asked[chat.last]) == ("1", 2) else "yes"

    report = gate(script, "--repeats", 3, "--concurrency", 1, "--out", "o.jsonl", "--json", rows=range(4)).json()
    assert report["n"] == 4
    assert report["flaky"] == 1
    assert report["broken"] == 1
    assert set(asked.values()) == {3}
    flaky = json.loads(Path("o.jsonl").read_text().splitlines()[1])
    assert flaky["scores"] == [1, 0, 1]
    assert flaky["prediction"] == "no"


def test_every_run_of_a_repeated_baseline_is_scored_again(gate, run, serving):
    replies = {str(number): iter(["no", "maybe", "maybe", "yes"]) for number in range(4)}
    gate(lambda chat: next(replies[chat.last]), "--repeats", 4, "--out", "base.jsonl", rows=range(4))
    Path("rows.csv").write_text(Path("rows.csv").read_text().replace("yes", "maybe"))
    flags = "--against", "base.jsonl", "--json", "--no-track"
    assert run("eval", "rows.csv", "--team", "single", *flags, *serving("no")).json()["gain"] == -0.5


def test_the_assertion_for_pytest():
    rows = [dspy.Example(question=str(number), answer="yes").with_inputs("question") for number in range(8)]
    good, bad = (hmaw.Single("question -> answer", model=ScriptedLM(each)) for each in ("yes", wrong_on(*range(6))))
    before = evaluate(good, rows)
    assert_passes(before, fail_under=1)
    assert_passes(compare(good, bad, rows))
    for report, options in ((compare(bad, good, rows), {}), (evaluate(bad, rows), {"against": before})):
        with pytest.raises(AssertionError, match="6 rows fell"):
            assert_passes(report, **options)
    with pytest.raises(hmaw.RunError, match="budget"):
        assert_passes(evaluate(good, rows, max_calls=2), fail_under=0.5)


@pytest.fixture
def desk(run):
    """A gate on 40 rows, against one server whose `script` can be changed."""

    def command(*flags, team="single"):
        server.requests.clear()
        return run("eval", "rows.csv", "--team", team, "--model", "m", "--api-base", server.url, "--no-track", *flags)

    write_rows(["yes"] * 40)
    with LoopbackServer(lambda chat: command.script(chat)) as server:
        command.script, command.requests = wrong_on(), server.requests
        yield command


def write_rows(labels):
    Path("rows.csv").write_text("question,answer\n" + "".join(f"{n},{label}\n" for n, label in enumerate(labels)))


def refusing(*numbers):
    return lambda chat: Fault(400) if int(chat.last) in numbers else "yes"


NO_WORSE = "--against", "base.jsonl", "--fail-if-worse"


@pytest.mark.parametrize("flags", [NO_WORSE, ("--fail-under", "80%")])
def test_a_gate_meets_the_model_as_it_is_now(desk, flags):
    desk("--out", "base.jsonl")
    desk.script = wrong_on(*range(40))
    assert desk("--json").json()["score"] == 1
    assert desk(*flags).code == 3


def test_a_gate_that_was_cut_short_resumes_once(desk):
    desk()
    assert desk("--fail-under", 1, "--max-calls", 15).code == 1
    assert desk("--fail-under", 1).code == 0
    assert len(desk.requests) == 25
    desk("--fail-under", 1)
    assert len(desk.requests) == 40


def test_the_assertion_asks_again_only_for_older_replies(configure):
    write_rows(["yes"] * 20)
    lm = configure(lambda chat: "yes" if len(lm.requests) <= 12 else "no", cache=True)
    team, rows = hmaw.Single("question -> answer"), load("rows.csv")
    assert_passes(evaluate(team, rows[:12]), fail_under=1)
    assert len(lm.requests) == 12
    with pytest.raises(AssertionError, match=r"The score, 0\.0%"):
        assert_passes(evaluate(team, rows), fail_under=0.5)
    assert len(lm.requests) == 12 + 20


@pytest.mark.parametrize(("floor", "code"), [("90%", 0), ("95%", 1)])
def test_refused_rows_count_against_a_floor(desk, floor, code):
    desk.script = refusing(5, 15, 25, 35)
    result = desk("--fail-under", floor)
    assert result.code == code
    assert ("4 missing row(s) could change it" in result.out) == bool(code)


def test_only_newly_refused_rows_count_against_a_baseline(desk):
    desk("--out", "base.jsonl")
    desk.script = lambda chat: "no" if chat.last in ("1", "2") else refusing(5, 15, 25)(chat)
    assert desk(*NO_WORSE, "--report", "pr.md").code == 1
    assert Path("pr.md").read_text().startswith("## No verdict, because 3 missing")
    Path("base.jsonl").unlink()
    desk("--out", "base.jsonl", "--no-cache")
    assert desk(*NO_WORSE).code == 0


@pytest.mark.parametrize("odd", ["yes,and more", ""])
@pytest.mark.parametrize("flags", [NO_WORSE, ("--fail-under", "95%")])
def test_rows_that_loading_left_out_leave_no_verdict(desk, odd, flags):
    desk("--out", "base.jsonl")
    write_rows(["yes"] * 22 + [odd] * 18)
    result = desk(*flags)
    assert result.code == 1
    assert "left out on loading" in result.out


def test_a_test_that_could_never_fail_does_not_pass(desk):
    desk("--out", "base.jsonl", "--limit", 4)
    desk.script = wrong_on(*range(40))
    assert "could never fail" in desk(*NO_WORSE).out
    Path("rows.csv").write_text("question,answer,chat_id\n" + "".join(f"{n},yes,{n % 4}\n" for n in range(40)))
    desk("--out", "base.jsonl")
    assert desk(*NO_WORSE).code == 1


def test_a_baseline_is_scored_again_with_the_labels_of_today(desk):
    write_rows(["no"] * 12 + ["yes"] * 28)
    desk("--out", "base.jsonl")
    write_rows(["yes"] * 40)
    desk.script = wrong_on(*range(30, 40))
    result = desk(*NO_WORSE, "--json")
    assert result.code == 3
    assert result.json()["gain"] == -0.25


class Reply(pydantic.BaseModel):
    word: str


def test_a_baseline_is_scored_again_with_the_metric_of_today_in_its_own_types(configure):
    configure('{"word": "yes"}')
    write_rows(["yes"] * 8)
    signature = dspy.Signature({"question": (str, dspy.InputField()), "reply": (Reply, dspy.OutputField())})
    team, rows = hmaw.Single(signature), [dspy.Example(question=str(n)).with_inputs("question") for n in range(8)]
    evaluate(team, rows, lambda *_: 0).save("base.jsonl")
    configure('{"word": "no"}')
    with pytest.raises(AssertionError, match="8 rows fell"):
        assert_passes(evaluate(team, rows, lambda _, said: said.reply.word == "yes"), against="base.jsonl")


@pytest.mark.filterwarnings("ignore:.*goes on without it")
@pytest.mark.parametrize("failure", [Fault(400), ""])
def test_a_team_that_lost_members_does_not_pass(failure):
    write_rows(["yes"] * 12)
    voters = [
        hmaw.Agent("question -> answer", name=f"v{n}", model=ScriptedLM(failure if n else "yes")) for n in range(3)
    ]
    report = evaluate(hmaw.Independent("question -> answer", agents=voters), load("rows.csv"))
    with pytest.raises(hmaw.RunError, match=r"lost members|did not run whole"):
        assert_passes(report, fail_under=0.9)


@pytest.mark.filterwarnings("ignore:While it was optimised")
def test_a_tuned_team_is_judged_on_the_rows_that_it_did_not_learn_from(configure):
    configure(wrong_on(*range(10, 16)))
    write_rows(["yes"] * 20)
    team, rows = hmaw.Single("question -> answer"), load("rows.csv")
    next(iter(team.agents.values())).demos = rows[:10]
    with pytest.raises(AssertionError, match=r"on the 10 rows that the team did not learn from, 40\.0%"):
        assert_passes(evaluate(team, rows), fail_under=0.5)
    with pytest.raises(hmaw.RunError, match="learned from every row"):
        assert_passes(evaluate(team, rows[:10]), fail_under=0.5)


@pytest.mark.parametrize(
    ("body", "code", "said"),
    [
        ("def metric(row, said):\n    raise SystemExit(0)", 1, "The metric failed on the row"),
        ("raise SystemExit(0)", 1, "sys.exit(0)"),
        ("def metric(row, said):\n    return float('nan') if row.question == '17' else 1", 2, "row 18"),
    ],
)
def test_a_metric_that_exits_or_gives_no_number_fails_the_run(desk, body, code, said, monkeypatch):
    Path("faulty_metric.py").write_text(body)
    monkeypatch.delitem(sys.modules, "faulty_metric", raising=False)
    result = desk("--metric", "faulty_metric:metric", "--fail-under", 0.5)
    assert result.code == code
    assert said in result.err
