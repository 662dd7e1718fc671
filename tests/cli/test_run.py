"""`hmaw run`: every row, in order, whatever happens on the way."""

import csv
import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import hmaw
from hmaw.evals.data.readers import read_records
from hmaw.testing import Fault, LoopbackServer, UseTool


class Model:
    """It doubles a number, unless it has a fault for it."""

    def __init__(self):
        self.faults = {}

    def __call__(self, chat):
        fault = self.faults.get(chat.last)
        return (fault() if callable(fault) else fault) or str(2 * int(chat.last))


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
    assert result.code == 0
    assert result.json()["failed"] == 3
    rows = written()
    assert rows[0] == {"Id": "007", "Question": "1", "Answer": "=été", "predicted_answer": "2", "error": ""}
    assert [(row["predicted_answer"], bool(row["error"])) for row in rows[1:4]] == [("", True)] * 3
    assert [row["predicted_answer"] for row in rows[4:]] == [str(2 * n) for n in range(4, 31)]
    assert sorted(path.name for path in Path().glob("*out*")) == [".out.csv.progress", "out.csv"]


def test_it_goes_on_after_an_outage_and_a_torn_row(answer):
    answer.model.faults["9"] = Fault(401)
    assert answer(numbers(12)).code == 1
    assert len(written()) == 9
    with open("out.csv", "a") as file:
        file.write('"8","1')
    answer.model.faults.clear()
    sent = len(answer.requests)
    assert "Going on from row 10" in answer("rows.csv").err
    assert [row["answer"] for row in written()] == [str(2 * n) for n in range(12)]
    assert len(answer.requests) - sent == 3


@pytest.mark.parametrize("change", ["task", "data", "output"])
def test_it_never_resumes_another_job_and_replaces_a_file_only_when_complete(answer, change):
    assert answer(numbers(6), "--max-calls", 2).code == 1
    assert len(written()) == 2
    flags = ["--task", "Double it."] if change == "task" else []
    if change == "output":
        Path("out.csv").write_text("mine, and longer than all that the run had written of its own")
    before = Path("out.csv").read_bytes()
    answer(numbers(7 if change == "data" else 6), "--max-calls", 3, *flags)
    assert Path("out.csv").read_bytes() == before
    assert len(written("out.partial.csv")) == 3
    assert answer("rows.csv", *flags).code == 0
    assert (len(written()), Path("out.partial.csv").exists()) == (7 if change == "data" else 6, False)


def test_a_run_whose_rows_fail_leaves_a_good_file(answer):
    Path("out.csv").write_text("good")
    result = answer(numbers(2), "--signature", "question -> answer: Literal['x', 'y']")
    assert result.code == 1
    assert Path("out.csv").read_text() == "good"
    assert [row["answer"] for row in written("out.partial.csv")] == ["", ""]


def test_a_saved_team_reads_its_layout_and_keeps_its_types(answer):
    hmaw.save(hmaw.Single("messages -> twice: int"), "team.json")
    rows = [{"messages": [{"role": "user", "content": "4"}, {"role": "assistant", "content": "7"}], "n": None}] * 2
    Path("rows.jsonl").write_text("\n".join([*map(json.dumps, rows), "{cut"]))
    answer("rows.jsonl", out="out.jsonl", team="team.json")
    *good, odd = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert good == [row | {"twice": 8, "error": None} for row in rows]
    assert odd["twice"] is None
    assert re.fullmatch(r"rows.jsonl is not valid JSON at line 3: .* It holds: \{cut", odd["error"])


def test_options_are_numbered_as_the_output_is(answer):
    Path("rows.jsonl").write_text(json.dumps({"question": "?", "choices": ["tin", "oak"]}))
    result = answer("rows.jsonl", "--signature", "question, choices -> answer: Literal['0', '1']", "--dry-run")
    assert '{"0": "tin", "1": "oak"}' in result.out
    assert answer.requests == []
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(
    ("content", "out"), [('question\n1\n"2', "out.csv"), ("question\n1", "rows.csv"), ("", "o.csv")]
)
def test_a_bad_file_or_destination_is_refused_before_it_spends(answer, content, out):
    Path("rows.csv").write_text(content)
    assert answer("rows.csv", out=out).code == 2
    assert answer.requests == []
    assert Path("rows.csv").read_text() == content


def test_every_cell_comes_back_as_it_came(answer):
    rows = [
        ["", "question", " note ", ""],
        ["0", " 1 ", "Run:\r\n```\r\nls\r\n```", "aside"],
        ["1", "2", "+32 470 12 34 56", ""],
        ["2", "3", "=SUM(A1)\u2028", ""],
    ]
    with open("rows.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    assert answer("rows.csv").code == 0
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        assert [cells[:4] for cells in csv.reader(file)] == rows


def test_no_cell_becomes_a_formula_by_being_written_as_csv(answer):
    Path("rows.jsonl").write_text(json.dumps({"question": "1", "phone": "+32 470 12", "name": "@SUM(1)"}))
    answer.model.faults["1"] = "+1+1"
    answer("rows.jsonl")
    assert list(written()[0].values()) == ["1", "+32 470 12", "'@SUM(1)", "'+1+1", ""]


def test_a_first_accent_after_a_megabyte(answer):
    padding = f"1,{'x' * 100_000}\n" * 11
    Path("rows.csv").write_text(f"question,note\n{padding}2,Zapłaciłem dwa razy\n", encoding="cp1250")
    assert "--encoding" in answer("rows.csv").err
    assert written()[-1]["note"] == "Zapłaciłem dwa razy"


def test_an_input_that_changes_leaves_the_old_file(answer):
    Path("out.csv").write_text("good")
    answer.model.faults["5"] = lambda: numbers(7) and "10"
    result = answer(numbers(30))
    assert result.code == 1
    assert "changed while it was being read" in result.err
    assert Path("out.csv").read_text() == "good"


def test_a_private_file_stays_private_and_a_link_stays_a_link(answer):
    Path("real.csv").write_text("old")
    Path("real.csv").chmod(0o600)
    Path("out.csv").symlink_to("real.csv")
    answer(numbers(3), "--max-calls", 1)
    assert Path("out.partial.csv").stat().st_mode & 0o777 == 0o600
    answer("rows.csv")
    assert Path("out.csv").is_symlink()
    assert Path("real.csv").stat().st_mode & 0o777 == 0o600
    assert len(written("real.csv")) == 3


def test_rows_that_are_refused_one_after_another_are_marked(answer):
    answer.model.faults = {str(number): Fault(400) for number in range(12)}
    answer(numbers(14))
    assert [bool(row["error"]) for row in written()] == [True] * 12 + [False] * 2


def test_a_run_whose_first_rows_all_fail_stops_once(answer, monkeypatch):
    monkeypatch.setattr("hmaw.evals.batch.job.HOPELESS", 4)
    answer.model.faults = {str(number): Fault(400) for number in range(8)}
    assert "The first 4 rows all failed" in answer(numbers(10)).err
    answer("rows.csv")
    assert written()[-1]["answer"] == "18"


@pytest.mark.parametrize("out", ["out.csv", "out.jsonl"])
def test_half_an_emoji_is_marked(answer, out):
    rows = [{"question": "1 \ud83d"}, {"question": "2", "tags": ["\ud83d"]}, {"question": "3"}]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert answer("rows.jsonl", "--json", out=out).json()["failed"] == 1
    assert "half of a character" in Path(out).read_text()


def test_a_reply_that_was_cut_off_is_marked(answer):
    answer.model.faults["1"] = "It is twice one"
    assert answer(numbers(2), "--json", "--max-tokens", 2).json()["failed"] == 1
    assert "cut off" in written()[1]["error"]


@pytest.mark.parametrize("out", ["out.csv", "out.jsonl"])
def test_rows_lost_to_an_outage_are_answered_on_resuming(answer, out):
    answer.model.faults = {str(number): Fault(503) for number in (1, *range(5, 20))}
    assert answer(numbers(20), out=out).code == 1
    answer.model.faults.clear()
    sent = len(answer.requests)
    assert answer("rows.csv", out=out).code == 0
    assert [row["answer"] for row in read_records(Path(out))] == [str(2 * n) for n in range(20)]
    assert len(answer.requests) - sent == 16


def test_repeating_a_finished_run_asks_only_for_what_failed(answer):
    answer.model.faults["3"] = Fault(400)
    answer(numbers(20))
    answer.model.faults.clear()
    sent = len(answer.requests)
    assert answer("rows.csv", "--json").json()["failed"] == 0
    assert [chat.last for chat in answer.requests[sent:]] == ["3"]
    assert written()[3]["answer"] == "6"


def test_a_home_that_cannot_be_written_costs_a_warning(answer, monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("HMAW_HOME", "file/home")
    result = answer(numbers(2))
    assert result.code == 0
    assert "Set HMAW_HOME" in result.err


def test_no_tool_acts_twice_when_a_run_is_repeated(run, monkeypatch):
    paid, down = [], {"3"}

    def refund(order: str) -> str:
        """Pay it back."""
        paid.append(order)
        return "Paid."

    def script(chat):
        order = next(message["content"] for message in chat.messages if message["role"] == "user").split()[0]
        if chat.tools and not chat.tool_results:
            return UseTool("refund", order=order)
        return Fault(400) if order in down else "Done."

    monkeypatch.setitem(sys.modules, "till", SimpleNamespace(refund=refund))
    orders = [*map(str, range(6)), "0"]
    Path("rows.csv").write_text("\n".join(["question", *orders]))
    with LoopbackServer(script) as server:
        flags = "--team", "single", "--tool", "till:refund", "--model", "m", "--api-base", server.url, "--no-cache"
        assert run("run", "rows.csv", "--out", "out.csv", "--json", *flags).json()["failed"] == 1
        down.clear()
        assert run("run", "rows.csv", "--out", "out.csv", *flags).code == 0
        Path("rows.csv").write_text("\n".join(["question,note", *(f"{order},seen" for order in ["9", *orders])]))
        assert run("run", "rows.csv", "--out", "out.csv", *flags).code == 0
    assert sorted(paid) == sorted([*orders, "9"])
