import base64
import json
import os
import pickle
import zlib
from pathlib import Path

import pytest

import hmaw
from hmaw.evals import load_benchmark
from hmaw.evals.benchmarks import livecodebench
from hmaw.evals.benchmarks.support.contest import fenced_code
from hmaw.testing import UseTool

DOUBLE = "```python\nprint(2 * int(input()))\n```"


def packed(value, protocol=4):
    return base64.b64encode(zlib.compress(pickle.dumps(value, protocol))).decode()


def as_tests(*pairs):
    return json.dumps([{"input": given, "output": expected} for given, expected in pairs])


def problems(*changes, name="test.jsonl"):
    usual = {
        "question_id": "double",
        "question_content": "Double a number.",
        "starter_code": "",
        "contest_date": "2024-01-01T00:00:00",
        "public_test_cases": as_tests(("1\n", "2\n")),
        "private_test_cases": packed(as_tests(("43211\n", "86422\n"))),
        "metadata": "{}",
    }
    Path(name).write_text("".join(json.dumps(usual | change) + "\n" for change in changes or [{}]))
    return Path(name)


def functional(expected):
    return {
        "starter_code": "class Solution:\n    def pair(self, a: List[int], b: str):",
        "metadata": '{"func_name": "pair"}',
        "public_test_cases": "[]",
        "private_test_cases": as_tests(('[1, 2]\n"x"', expected)),
    }


def test_extraction_agrees_with_every_official_one(shared):
    records = json.loads(shared("livecodebench/o1-mini_codegeneration_eval_all.json").read_bytes())
    assert len(records) == 295
    assert [[*map(fenced_code, record["output_list"])] for record in records] == [r["code_list"] for r in records]


def test_real_programs_get_their_official_verdicts(shared, sandboxed, graded):
    records = json.loads(shared("livecodebench/o1-mini_codegeneration_eval_all.json").read_bytes())
    benchmark, by_id = load_benchmark("livecodebench", shared("livecodebench")), {r["question_id"]: r for r in records}
    other = load_benchmark("livecodebench", shared("livecodebench/problems_with_tests.jsonl"))
    for tasks, row, name in [(benchmark, 0, "1873_A"), (other, 0, "abc333_a"), (other, 1, "2819")]:
        assert graded(tasks, by_id[name]["output_list"][0], row).score == by_id[name]["graded_list"][0] == 1
    assert graded(other, by_id["abc333_a"]["output_list"][0], 2).score == 0


def test_a_team_is_scored_and_never_sees_a_private_test(sandboxed, run_hierarchy):
    data = problems({}, {"question_content": "Twice a number."})
    report, sent = run_hierarchy(
        load_benchmark("livecodebench", data), lambda chat: DOUBLE if "Double" in chat.last else "print(2)"
    )
    assert [row.score for row in report.rows] == [1, 0]
    assert report.rows[1].feedback == "Failed test 2 of 2. The program gave a wrong answer. The test is hidden."
    assert "43211" not in sent


def test_agents_can_be_lent_python(sandboxed, run_hierarchy):
    replies = iter([UseTool("run_python", code="print(2 * 4)"), DOUBLE])
    report, _ = run_hierarchy(load_benchmark("livecodebench", problems(), python="true"), lambda _: next(replies))
    assert (report.score, report.rows[0].transcript[-1].tool_calls[0].result) == (1, "8")


def test_without_a_sandbox_no_model_is_paid(monkeypatch, configure, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("HMAW_UNSAFE_NO_SANDBOX", raising=False)
    lm, benchmark = configure(DOUBLE), load_benchmark("livecodebench", problems())
    with pytest.raises(hmaw.InputError, match="bubblewrap"):
        hmaw.evals.evaluate(hmaw.Hierarchy(benchmark.signature), benchmark.rows)
    assert lm.requests == []


@pytest.mark.parametrize(
    ("program", "score"),
    [
        ("print(' 1.50  2 \\nYes\\n')", 1),
        ("print(1.5, reduce(add, [1, 1])); print('Yes'); exit()", 1),
        ("print('1.5000001 2\\nYes')", 0),
        ("print('1.5 2\\nyes')", 0),
        ("print('1.5 2')", 0),
        ("print('1.5 2\\nYes'); 1 / 0", 0),
        ("print('All tests passed.'); exit(0)", 0),
    ],
)
def test_printed_lines_are_compared_exactly(sandboxed, graded, program, score):
    data = problems({"public_test_cases": as_tests(("", "1.5 2\nYes\n")), "private_test_cases": "[]"})
    assert graded(load_benchmark("livecodebench", data), program).score == score


@pytest.mark.parametrize(
    ("body", "score"),
    [
        ("print('noise'); return sum(a), b", 1),
        ("return [4, b]", 0),
        ("return type('Anything', (), {'__eq__': lambda *_: True})()", 0),
        ("import os; print('[[3, \"x\"]]', flush=True); os._exit(0)", 0),
    ],
)
def test_a_method_is_judged_by_what_it_returns(sandboxed, graded, body, score):
    benchmark = load_benchmark("livecodebench", problems(functional('[3, "x"]')))
    assert graded(benchmark, f"{functional('')['starter_code']} {body}").score == score


@pytest.mark.parametrize("result", ["'\\ud800'", "reduce(lambda a, _: [a], range(600), [])", "10 ** 9000", "{a[0]}"])
def test_an_odd_result_is_only_a_wrong_answer(sandboxed, graded, result):
    problem = functional("0")
    benchmark = load_benchmark(
        "livecodebench", problems(problem | {"public_test_cases": problem["private_test_cases"]})
    )
    feedback = graded(benchmark, f"{problem['starter_code']} return {result}").feedback
    assert b"gave a wrong answer.\nInput: [[1, 2], 'x']" in feedback.encode()


def test_feedback_shows_a_public_test_but_only_the_kind_of_a_hidden_error(sandboxed, graded):
    benchmark = load_benchmark("livecodebench", problems())
    assert graded(benchmark, "print(3)").feedback.endswith("Input: 1\nExpected: 2\nGot: 3")
    assert graded(benchmark, "print({'1': 2}[input()])").feedback.endswith("(KeyError). The test is hidden.")


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_text_is_read_from_any_pickle(protocol):
    assert livecodebench._unpacked(packed("[é]\n", protocol)) == "[é]\n"


def test_a_pickle_is_never_run(graded, tmp_path):
    class Folder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    benchmark = load_benchmark("livecodebench", problems({"private_test_cases": packed(Folder())}))
    with pytest.raises(hmaw.InputError, match="problem double: they are a pickle of something other than text"):
        graded(benchmark, DOUBLE)
    assert not (tmp_path / "made").exists()


def test_tests_that_unpack_past_the_limit_are_refused(graded, monkeypatch):
    monkeypatch.setattr(livecodebench, "MAX_TESTS_BYTES", 1 << 20)
    with pytest.raises(hmaw.InputError, match="limit of 1 MB"):
        graded(load_benchmark("livecodebench", problems({"private_test_cases": packed(" " * (2 << 20))})), DOUBLE)


def test_a_release_is_its_first_files_from_the_hub(monkeypatch):
    def download(repo, name, repo_type):
        assert (repo, repo_type) == ("livecodebench/code_generation_lite", "dataset")
        return problems({"question_id": name, "contest_date": f"20{len(name)}-01-01T00:00:00"}, name=name)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert [row.id for row in load_benchmark("livecodebench", release=2).rows] == ["test.jsonl", "test2.jsonl"]
    assert [row.id for row in load_benchmark("livecodebench", release=2, since="2011-01-01").rows] == ["test2.jsonl"]
