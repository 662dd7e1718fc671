"""`hmaw eval` as a gate: 0 passes, 3 fails, and 1 is no verdict."""

import json
from collections import Counter
from pathlib import Path

import dspy
import pytest

import hmaw
from hmaw.evals import assert_passes, compare, evaluate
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
    assert (result.code, bool(result.requests)) == (code, code != 2)


def test_a_loss_fails_only_beyond_noise_on_rows_found_by_their_inputs(gate):
    gate(wrong_on(0), "--out", "base.jsonl")
    flags = "--against", "base.jsonl", "--fail-if-worse", "--report", "pr.md"
    assert gate(wrong_on(1, 2, 3), *flags).code == 0
    assert Path("pr.md").read_text().startswith("## Passed")

    result = gate(wrong_on(0, 1, 2, 3, 4, 5, 20), *flags, "--json", rows=[20, *range(11, -1, -1)])
    assert (result.code, result.json()["gate"]["passed"], result.json()["n"]) == (3, False, 12)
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
    assert (result.code, result.requests) == (2, [])


@pytest.mark.parametrize(
    ("script", "flags"), [("yes", ["--max-calls", 4]), (lambda chat: Fault(400) if chat.last in "57" else "yes", [])]
)
def test_a_run_that_lost_rows_never_passes(gate, script, flags):
    result = gate(script, "--fail-under", 0.5, *flags)
    assert (result.code, "No verdict" in result.out) == (1, True)


def test_repeats_tell_flaky_rows_from_broken_ones(gate):
    asked = Counter()

    def script(chat):
        asked[chat.last] += 1
        return "no" if chat.last == "0" or (chat.last, asked[chat.last]) == ("1", 2) else "yes"

    report = gate(script, "--repeats", 3, "--out", "o.jsonl", "--json", rows=range(4)).json()
    assert (report["n"], report["flaky"], report["broken"], set(asked.values())) == (4, 1, 1, {3})
    flaky = json.loads(Path("o.jsonl").read_text().splitlines()[1])
    assert (flaky["scores"], flaky["prediction"]) == ([1, 0, 1], "no")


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
