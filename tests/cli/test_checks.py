"""What the commands say of the rows before they spend, and of the replies afterwards."""

import json
import sys
from pathlib import Path

import openpyxl
import pytest

from hmaw.testing import LoopbackServer


@pytest.fixture
def command(run, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def on_server(script, *arguments):
        with LoopbackServer(script) as server:
            result = run(*arguments, "--model", "m", "--api-base", server.url, "--no-track")
        result.requests = server.requests
        return result

    return on_server


def table(*lines):
    Path("rows.csv").write_text("\n".join(lines))
    return "rows.csv"


@pytest.mark.parametrize("team", ["single", "hierarchy", "selfconsistency"])
def test_a_dry_run_shows_the_first_row_and_the_request_that_is_then_sent(command, team):
    arguments = "eval", table("question,answer", 'Where?,"[""Ghent"", ""Gent""]"'), "--team", team, "--task", "Name it."
    dry = command("Gent", *arguments, "--dry-run", "--json")
    assert (
        "Row 1 is read as:\n  input question: Where?\n  label answer: Ghent or Gent\n  metric: exact_match" in dry.err
    )
    real = command("Gent", *arguments, "--json")
    assert dry.requests == []
    assert real.json()["score"] == 1
    assert dry.json()["request"]["messages"] == real.requests[0].messages


def test_optimize_s_dry_run_prints_the_request(command, world):
    result = command("red", "optimize", world("nobody").csv(), "--team", "single", "--dry-run")
    assert result.requests == []
    assert "[system]" in result.out
    assert "[user]\nitem 0\n" in result.out


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        (["--signature", "text -> label: int"], "whose label the output cannot hold. Row 3, label: "),
        (["--signature", "text -> label: Literal['1', 'many']"], "Row 2, label: '2' is not one of: 1, many."),
        (["--metric", "number"], "Left out 1 row(s). Row 3: The label 'many' is not a number"),
        (["--signature", "text -> label: int", "--metric", "strict:same"], "does not score the label itself as right"),
    ],
)
def test_labels_that_no_answer_could_match_are_named(command, flags, warning):
    Path("strict.py").write_text("def same(example, prediction): return example.label == prediction.label")
    result = command("1", "eval", table("text,label", "a,1", "b,2", "c,many"), "--team", "single", *flags)
    assert result.code == 0
    assert result.err.count(warning) == 1
    assert result.err.index(warning) < result.err.index("calls.")


def test_a_dry_run_keeps_a_metric_from_asking_the_model(command):
    source = "import hmaw\ndef asks(example, prediction): return hmaw.Agent('a -> b', model=MODEL)('?').b == 'yes'\n"
    with LoopbackServer("no") as server:
        Path("asking.py").write_text(f"{source}MODEL = hmaw.lm('m', api_base='{server.url}')")
        result = command("1", "eval", table("text,label", "a,1"), "--metric", "asking:asks", "--dry-run")
    assert result.code == 0
    assert server.requests == []
    assert "Warning" not in result.err


def test_several_labels_are_several_outputs(command, run):
    arguments = table("text,a,b", "x,1,2", "y,1,3"), "--label", "a", "--label", "b"
    assert (
        command({"a": 1, "b": 2}, "eval", *arguments, "--team", "single", "--out", "o.jsonl", "--json").json()["score"]
        == 0.5
    )
    assert run("score", *arguments, "--predictions", "o.jsonl", "--json").json()["scores"] == [1, 0]


def test_a_signature_may_name_the_types_of_a_module(command, own_module):
    Path("rows.jsonl").write_text(json.dumps({"text": "Two pens", "item": {"count": 2, "name": "pen"}}))
    arguments = "eval", "rows.jsonl", "--team", "single", "--signature", "text -> item: Item", "--json"
    reply = {"item": {"name": "Pen", "count": 2}}
    assert command(reply, *arguments, "--module", "desk").json()["score"] == 1
    assert "--module" in command(reply, "eval", "rows.jsonl", "--signature", "text -> item: Bill").err


def test_a_workbook_s_error_is_no_class(command):
    book = openpyxl.Workbook()
    for cells in [("text", "label"), *((f"t{n}", ["x", "y", "#N/A"][n % 3]) for n in range(12))]:
        book.active.append(cells)
    book.save("rows.xlsx")
    result = command("x", "eval", "rows.xlsx", "--team", "single", "--dry-run")
    assert "Left out 4 row(s)" in result.err
    assert "(one of: x, y)" in result.out


@pytest.mark.parametrize(
    ("reply", "flags", "cause"),
    [
        ("Maybe.", ["--signature", "text -> label: Literal['1', '2']"], "'Maybe.' is not one of: 1, 2."),
        ("<think>Maybe.", [], "It is all thoughts"),
        (
            "Maybe.\nSo it is one and so on and on and on",
            ["--metric", "number", "--max-tokens", 6],
            "cut off at the token limit",
        ),
        ("Maybe.", ["--metric", "number"], "It states no one answer."),
    ],
)
def test_many_unreadable_replies_show_one_and_its_cause(command, reply, flags, cause):
    out = command(reply, "eval", table("text,label", "a,1", "b,2"), "--team", "single", *flags).out
    shown, _, likely = out.partition("2 of 2 rows had no answer that could be read.")[2].partition("Likely cause:")
    assert "Maybe." in shown
    assert cause in likely
