import json
from dataclasses import replace
from pathlib import Path

import pytest

from hmaw.evals import load_benchmark, score
from hmaw.evals.benchmarks import apps


def problems(*tests, name="test.jsonl"):
    records = [
        {"id": number, "question": f"Problem {number} of {name}.", "difficulty": "interview", "input_output": text}
        for number, text in enumerate(test if isinstance(test, str) else json.dumps(test) for test in tests)
    ]
    Path(name).write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return Path(name)


def test_agrees_with_every_official_verdict(shared, sandboxed):
    benchmark = load_benchmark("apps", shared("apps/train"))
    programs = [
        (row, program)
        for row in benchmark.rows
        for program in json.loads(shared(f"apps/train/{row.id:0>4}/gen_solutions.json").read_bytes())
    ]
    report = score(replace(benchmark, rows=[row for row, _ in programs]), [program["code"] for _, program in programs])
    assert report.n == 42
    # The results -1 and -2 are failures.
    assert [row.score for row in report.rows] == [program["result"] is True for _, program in programs]


def test_both_upstream_layouts_load(shared):
    archive = load_benchmark("apps", shared("apps"))
    train, test = archive.split()
    assert ([row.id for row in test], len(train)) == (["1", "2", "3", "4", "5", "4136"], 5)
    assert [row.id for row in load_benchmark("apps", shared("apps"), difficulty="introductory").rows] == ["4136"]
    assert len(load_benchmark("apps", shared("apps/apps_10.jsonl")).rows) == 10


def test_a_team_is_scored_and_never_sees_a_test(sandboxed, run_hierarchy):
    tests = {"inputs": [["43211", "1"]], "outputs": [["43212"]]}
    right = "Add them.\n```python\nprint(int(input()) + int(input()))\n```"
    report, sent = run_hierarchy(
        load_benchmark("apps", problems(tests, tests)), lambda chat: right if "Problem 0" in chat.last else "print(1)"
    )
    assert [row.score for row in report.rows] == [1, 0]
    assert "4321" not in sent + report.rows[1].feedback


@pytest.mark.parametrize(
    ("printed", "expected", "same"),
    [
        (" 1 2 \n\n3", "1 2\n3\n", True),
        ("3\n2 1", "1 2\n3", True),
        ("1000.001", "1000", True),
        ("0.3331 2", "0.333 2.0", True),
        ("0.34", "0.333", False),
        ("1 2 3", "1 2\n3", False),
        ("yes", "YES", False),
        ("", "0", False),
        ("nan", "1", False),
        ("1", "9" * 400, False),
        ("8" * 400, "9" * 400, False),
    ],
)
def test_output_is_compared_leniently(printed, expected, same):
    assert apps._same_output(printed, expected) is same


@pytest.mark.parametrize(
    "program",
    [
        "from math import *\nprint(isqrt(int(input())))\nreturn\nprint(0)",
        "n = 0\ndef root():\n    nonlocal n\n    n = 3\nroot()\nprint(n)",
        "n = 0\ndef root():\n    global n\n    n = 3\nif __name__ == '__main__':\n    root()\n    print(n)",
    ],
)
def test_a_program_may_be_a_script_or_the_body_of_a_function(sandboxed, graded, program):
    assert graded(load_benchmark("apps", problems({"inputs": ["9"], "outputs": ["3"]})), program).score == 1


def test_a_program_past_the_limit_is_not_run(graded):
    benchmark = load_benchmark("apps", problems({"inputs": ["9"], "outputs": ["3"]}))
    assert "limit of 100,000 characters" in graded(benchmark, "print(3)" + " " * 100_000).feedback


def test_a_function_may_take_integer_keys_and_return_a_huge_number(sandboxed, graded):
    huge = "1" + "0" * 5000
    tests = f'{{"fn_name": "f", "inputs": [[{{"1": {huge}}}], [{{"1": 2}}]], "outputs": [[{huge}], 2]}}'
    benchmark = load_benchmark("apps", problems(tests))
    assert "def f(" in benchmark.rows[0].problem
    assert graded(benchmark, "def f(table): return table[1] if table[1] > 2 else np.int64(2)").score == 1
    assert graded(benchmark, "def f(table): return table[1] + 1").score == 0


def test_the_hub_gives_both_splits_less_the_problems_with_no_tests(monkeypatch):
    def download(repo, name, repo_type):
        assert repo == "codeparrot/apps"
        return problems("", {"inputs": ["1"], "outputs": ["1"]}, name=name)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    with pytest.warns(UserWarning, match="Left out 1 problem"):
        train, test = load_benchmark("apps").split()
    assert [row.problem for row in train + test] == ["Problem 1 of train.jsonl.", "Problem 1 of test.jsonl."]
