"""`hmaw run`: every row, in order, whatever happens on the way."""

import csv
import json
from pathlib import Path

import pytest

import hmaw
from hmaw.testing import Fault, LoopbackServer


class Model:
    """It doubles a number, unless it has a fault for it."""

    def __init__(self):
        self.faults = {}

    def __call__(self, chat):
        return self.faults.get(chat.last) or str(2 * int(chat.last))


@pytest.fixture
def answer(run):
    model = Model()
    with LoopbackServer(model) as server:

        def command(data, *flags, out="out.csv", team="single"):
            settings = "--model", "m", "--api-base", server.url, "--no-cache", "--concurrency", 1
            return run("run", data, "--out", out, "--team", team, *settings, *flags)

        command.model, command.requests = model, server.requests
        yield command


def numbers(count):
    Path("rows.csv").write_text("question\n" + "".join(f"{number}\n" for number in range(count)))
    return "rows.csv"


def written(name="out.csv"):
    with open(name, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_it_keeps_the_order_and_the_columns_and_marks_what_failed(answer):
    lines = [
        "Export",
        "Id;Question;Answer",
        "007;1;=été",
        "b;;x",
        "c;2;x;extra",
        "d;3;x",
        *(f"e;{n};x" for n in range(4, 31)),
    ]
    Path("rows.csv").write_text("\r\n".join(lines), encoding="utf-16")
    answer.model.faults["3"] = Fault(400)
    result = answer("rows.csv", "--json")
    assert (result.code, result.json()["failed"]) == (0, 3)
    rows = written()
    assert rows[0] == {"Id": "007", "Question": "1", "Answer": "'=été", "predicted_answer": "2", "error": ""}
    assert [(row["predicted_answer"], bool(row["error"])) for row in rows[1:4]] == [("", True)] * 3
    assert [row["predicted_answer"] for row in rows[4:]] == [str(2 * n) for n in range(4, 31)]
    assert sorted(path.name for path in Path().glob("*out*")) == ["out.csv"]


def test_it_goes_on_after_an_outage_and_a_torn_row(answer):
    answer.model.faults["9"] = Fault(401)
    assert (answer(numbers(12)).code, len(written())) == (1, 8)
    with open("out.csv", "a") as file:
        file.write('"8","1')
    answer.model.faults.clear()
    sent = len(answer.requests)
    assert "Going on from row 9" in answer("rows.csv").err
    assert [row["answer"] for row in written()] == [str(2 * n) for n in range(12)]
    assert len(answer.requests) - sent == 4


@pytest.mark.parametrize("change", ["task", "data", "output"])
def test_it_never_resumes_another_job_and_replaces_a_file_only_when_complete(answer, change):
    assert (answer(numbers(6), "--max-calls", 2).code, len(written())) == (1, 2)
    flags = ["--task", "Double it."] if change == "task" else []
    if change == "output":
        Path("out.csv").write_text("mine, and longer than all that the run had written of its own")
    before = Path("out.csv").read_bytes()
    answer(numbers(7 if change == "data" else 6), "--max-calls", 3, *flags)
    assert (Path("out.csv").read_bytes(), len(written("out.partial.csv"))) == (before, 3)
    assert answer("rows.csv", *flags).code == 0
    assert (len(written()), Path("out.partial.csv").exists()) == (7 if change == "data" else 6, False)


def test_a_run_whose_rows_fail_leaves_a_good_file(answer):
    Path("out.csv").write_text("good")
    result = answer(numbers(2), "--signature", "question -> answer: Literal['x', 'y']")
    assert (result.code, Path("out.csv").read_text()) == (1, "good")
    assert [row["answer"] for row in written("out.partial.csv")] == ["", ""]


def test_a_saved_team_reads_its_layout_and_keeps_its_types(answer):
    hmaw.save(hmaw.Single("messages -> twice: int"), "team.json")
    rows = [{"messages": [{"role": "user", "content": "4"}, {"role": "assistant", "content": "7"}], "n": None}] * 2
    Path("rows.jsonl").write_text("\n".join([*map(json.dumps, rows), "{cut"]))
    answer("rows.jsonl", out="out.jsonl", team="team.json")
    *good, odd = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert good == [row | {"twice": 8, "error": None} for row in rows]
    assert odd == {"twice": None, "error": "Line 3 is no JSON object: {cut"}


def test_options_are_numbered_as_the_output_is(answer):
    Path("rows.jsonl").write_text(json.dumps({"question": "?", "choices": ["tin", "oak"]}))
    result = answer("rows.jsonl", "--signature", "question, choices -> answer: Literal['0', '1']", "--dry-run")
    assert ('{"0": "tin", "1": "oak"}' in result.out, answer.requests, Path("out.csv").exists()) == (True, [], False)


@pytest.mark.parametrize(
    ("content", "out"), [('question\n1\n"2\n3', "out.csv"), ("question\n1", "rows.csv"), ("", "o.csv")]
)
def test_a_bad_file_or_destination_is_refused_before_it_spends(answer, content, out):
    Path("rows.csv").write_text(content)
    assert (answer("rows.csv", out=out).code, answer.requests, Path("rows.csv").read_text()) == (2, [], content)
