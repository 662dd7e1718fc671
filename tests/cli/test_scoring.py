import json
import os
from pathlib import Path

import pytest

from hmaw.testing import LoopbackServer


@pytest.fixture(autouse=True)
def files(isolated):
    sums = [{"question": f"Double {n}.", "answer": f"#### {2 * n}"} for n in range(24)]
    Path("sums.jsonl").write_text("\n".join(map(json.dumps, sums)))
    Path("outputs.jsonl").write_text("\n".join(json.dumps({"prediction": f"It is {n * n}."}) for n in range(24)))
    Path("prompts.csv").write_text("prompt,old\nWhy?,Because.\nHow?,So.\n")
    Path("ids.txt").write_text("2\n3\n")


def on(server):
    return "--model", "m", "--api-base", server.url, "--no-track", "--json"


def asked(server):
    return {chat.last for chat in server.requests if chat.last.startswith("Double")}


def test_score(run):
    command = "score", "gsm8k", "--data", "sums.jsonl", "--predictions", "outputs.jsonl"
    report = run(*command, "--json").json()
    assert report["score"] == 2 / 24
    assert report["scores"][:4] == [1, 0, 1, 0]
    assert report["usage"]["calls"] == 0
    assert "8.3%" in run(*command, "--out", "rows.csv").out
    assert len(Path("rows.csv").read_text(encoding="utf-8").split("A right solution")) == 23


def test_eval_on_listed_ids_writes_its_rows(run):
    with LoopbackServer("#### 4") as server:
        flags = "--data", "sums.jsonl", "--test-ids", "ids.txt", "--out", "rows.jsonl", "--task", "Do sums."
        assert run("eval", "gsm8k", *flags, *on(server)).json()["score"] == 0.5
    assert all("Do sums." in chat.system for chat in server.requests)
    again = run("score", "gsm8k", "--data", "sums.jsonl", "--predictions", "rows.jsonl", "--json")
    assert again.json()["scores"] == [1, 0]


def test_optimize_never_sees_the_test_split(run):
    benchmark = "gsm8k", "--data", "sums.jsonl"
    with LoopbackServer("#### 4") as search, LoopbackServer("#### 4") as test:
        flags = "--team", "single", "--out", "team.json", "--optimizer", "gepa", "--seed", 5
        assert run("optimize", *benchmark, *flags, *on(search)).code == 0
        assert run("eval", *benchmark, "--team", "team.json", "--split", "test", *on(test)).json()["n"] == 12
        assert asked(search)
        assert not asked(search) & asked(test)
        assert "add --split test" in run("eval", *benchmark, "--team", "team.json", *on(test)).err


def test_rows_with_no_label_go_to_a_judge_on_its_own_server(run):
    flags = "prompts.csv", "--input", "prompt", "--team", "single", "--task", "Be brief."
    Path("prompts.csv").write_text("prompt\nWhy?\nHow?\n")
    with LoopbackServer(lambda chat: chat.system) as server, LoopbackServer("first") as judge:
        report = run("eval", *flags, *on(server), "--judge-model", "j", "--judge-api-base", judge.url).json()
    assert report["score"] == 0.5
    assert report["details"]["agreement"] == 0
    assert report["usage"]["calls"] == 8
    assert [(chat.body["model"], "Be brief." in chat.last) for chat in judge.requests] == 4 * [("j", True)]
    assert [chat.system for chat in server.requests].count("Be brief.") == 2  # The baseline.


@pytest.mark.parametrize(
    ("flags", "seen", "calls"),
    [
        (["--baseline", "Old"], "First answer:\nBecause.", 6),
        (["--baseline", "hierarchy"], "You are the CEO", 12),
        (["--rubric", "Be kind.", "--judge-logprobs"], "The rubric: Be kind.", 4),
        (["--metric", "judge"], "Reference:\nBecause.", 4),
    ],
)
def test_ways_to_judge(run, flags, seen, calls):
    def reply(chat):
        return "first" if "First answer" in chat.last else "3" if "rubric" in chat.system else chat.system

    with LoopbackServer(reply) as server:
        report = run("eval", "prompts.csv", "--team", "single", *flags, *on(server)).json()
    assert report["score"] == 0.5
    assert report["usage"]["calls"] == calls
    assert any(seen in chat.text for chat in server.requests)
    assert any("logprobs" in chat.body for chat in server.requests) == ("--judge-logprobs" in flags)


def test_a_metric_by_name_and_the_unsafe_flag(run):
    Path("squares.csv").write_text("question,answer\n" + "".join(f"q{n},{n * n}.0\n" for n in range(24)))
    command = "score", "squares.csv", "--predictions", "outputs.jsonl", "--json"
    assert run(*command).json()["score"] == 0
    assert os.environ["HMAW_UNSAFE_NO_SANDBOX"] == ""
    assert run(*command, "--metric", "number", "--unsafe-no-sandbox").json()["score"] == 1
    assert os.environ["HMAW_UNSAFE_NO_SANDBOX"] == "1"


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("eval gsm8k --label answer", "--label is for your own data"),
        ("eval gsm9k --data sums.jsonl", "--data is for a benchmark (apibank"),
        ("eval gsm9k", "Did you mean gsm8k?"),
        ("eval math --option full", "NAME=VALUE"),
        ("eval sample --metric best", "must be one of exact, contains"),
        ("eval sample --judge-model j", "no judge"),
        ("eval sample --metric f1 --rubric kind", "for --metric judge"),
        ("eval sample --metric judge --judge-api-base http://127.0.0.1:1", "needs --judge-model"),
        ("eval sample --out rows.xlsx", ".jsonl or a .csv"),
        ("eval prompts.csv --out prompts.csv", "would overwrite"),
        ("score sample --predictions outputs.jsonl --out outputs.jsonl", "would overwrite"),
        ("score sample --predictions outputs.jsonl", "24 predictions for 150 rows"),
    ],
)
def test_bad_input_exits_with_2(run, arguments, text):
    result = run(*arguments.split())
    assert result.code == 2
    assert result.out == ""
    assert text in result.err
