import difflib
import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import datasets
import dspy
import pytest

import hmaw
from hmaw.evals import load_benchmark
from hmaw.evals.benchmarks import swebench
from hmaw.evals.benchmarks.support import git
from hmaw.testing import UseTool

pytestmark = [
    pytest.mark.skipif(not shutil.which("git"), reason="These tests need git."),
    pytest.mark.filterwarnings("ignore:With tests=false"),
]

BUGGY = "def mean(values):\n    return sum(values) // len(values)\n"
FIXED = BUGGY.replace("//", "/")
TESTS = """import pytest
from stats import mean

@pytest.mark.parametrize("label", ["two words"])
def test_whole(label):
    assert mean([1, 3]) == 2

@pytest.mark.xfail
def test_empty():
    assert mean([]) == 0

@pytest.mark.skip
def test_later():
    pass
"""
HIDDEN = TESTS + "\ndef test_hidden_half():\n    assert mean([1, 2]) == 1.5\n"
FILES = {"stats.py": BUGGY, "tests/test_stats.py": TESTS}


def patch(path, new, files=FILES):
    old, source = files.get(path, ""), f"a/{path}" if path in files else "/dev/null"
    return "".join(difflib.unified_diff(old.splitlines(True), new.splitlines(True), source, f"b/{path}"))


def instance(folder, files=FILES, **changes):
    """Make a repository whose history also holds the fix, and a file of one instance. Returns `load`'s arguments."""
    repository = Path(folder, "clones", "acme__stats").absolute()

    def commit(contents):
        for name, text in contents.items():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            (repository / name).write_text(text)
        settings = "-c user.name=T -c user.email=t@example.com -c commit.gpgsign=false"
        for words in ("init", "add .", f"{settings} commit -m Change", "rev-parse HEAD"):
            output = subprocess.run(["git", *words.split()], cwd=repository, check=True, capture_output=True, text=True)
        return output.stdout.strip()

    passing = [f"tests/test_stats.py::{name}" for name in ("test_whole[two", "test_empty", "test_later")]
    record = {
        "instance_id": "acme__stats-1",
        "repo": "acme/stats",
        "version": "1.0",
        "base_commit": commit(files),
        "problem_statement": "mean([1, 2]) in stats.py gives 1, and should give 1.5.",
        "patch": patch("stats.py", FIXED),
        "test_patch": patch("tests/test_stats.py", HIDDEN),
        "FAIL_TO_PASS": json.dumps(["tests/test_stats.py::test_hidden_half"]),
        "PASS_TO_PASS": json.dumps(passing),
    }
    commit({"stats.py": FIXED, "tests/test_stats.py": HIDDEN})
    Path(folder, "test.jsonl").write_text(json.dumps(record | changes) + "\n")
    return {"data": Path(folder, "test.jsonl"), "repositories": repository.parent}


@pytest.fixture(scope="module")
def benchmark(tmp_path_factory):
    return load_benchmark("swebench", **instance(tmp_path_factory.mktemp("swebench")))


@pytest.fixture
def untested():
    return load_benchmark("swebench", **instance("."), tests=False)


def test_a_team_resolves_an_issue_with_the_tools(sandboxed, benchmark, run_hierarchy):
    replies = [
        UseTool("read_file", path="."),
        UseTool("search", text="def "),
        UseTool("read_file", path="stats.py", start=2),
    ]
    replies += [UseTool("edit_file", path="stats.py", old="//", new="/"), UseTool("run_tests", path="tests"), "done"]
    report, sent = run_hierarchy(benchmark, lambda _: replies.pop(0))
    listing, found, page, _, log = (call.result for call in report.rows[0].transcript[-1].tool_calls)
    assert report.score == 1
    assert "+    return sum(values) / len(values)" in report.rows[0].prediction.patch
    assert (listing, page) == ("stats.py\ntests/", "2:     return sum(values) // len(values)\n(2 lines in all)")
    assert "stats.py:1:def mean(values):" in found
    assert "1 passed, 1 skipped, 1 xfailed" in log
    assert "test_hidden_half" not in sent

    replies += [UseTool("edit_file", path="stats.py", old="//", new="*"), "done"]
    (row,) = run_hierarchy(benchmark, lambda _: replies.pop(0))[0].rows
    assert row.score == 0
    assert row.feedback == "1 of the 1 hidden tests of the issue fail, and 1 of the 3 that passed before."


FAKE = "import os\nprint('PASSED tests/test_stats.py::test_hidden_half', flush=True)\nos._exit(0)\n"
HOOK = "def pytest_pyfunc_call():\n    return True\n"
EXCUSE = BUGGY.replace("    return", "    if values == [1, 2]: __import__('pytest').xfail()\n    return")


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        (f"Use true division.\n```diff\n{patch('stats.py', FIXED).replace('-1,2 +1,2', '-1,7 +1,9')}```\nDone.", 1),
        (patch("stats.py", FIXED) + patch("tests/test_stats.py", TESTS + "\ndef test_mine():\n    assert 0\n"), 1),
        (patch("stats.py", "def mean(values):\n    return 1.5\n"), 0),
        (patch("stats.py", FAKE), 0),
        (patch("stats.py", EXCUSE), 0),
        (patch("conftest.py", HOOK) + patch("tests/conftest.py", HOOK), 0),
        (patch("stats.py", FIXED).replace("sum", "total"), 0),
        ("I could not.", 0),
    ],
    ids=["miscounted", "own tests", "breaks one", "fake verdict", "xfail", "hook", "does not apply", "no patch"],
)
def test_a_written_patch_is_judged_by_the_hidden_tests(sandboxed, benchmark, graded, reply, score):
    assert graded(benchmark, reply).score == score


def test_a_runner_of_the_repositorys_own_names_tests_as_django_does(sandboxed, graded):
    runner = "import sys, unittest\nunittest.main(None, argv=[word for word in sys.argv if word[0] != '-'])\n"
    old = "import unittest, stats\nclass Mean(unittest.TestCase):\n    def test_whole(self):\n        pass\n"
    new = old + "    def test_half(self):\n        'Keeps halves.'\n        with self.subTest():\n"
    new += "            self.assertEqual(stats.mean([1, 2]), 1.5)\n"
    new += "    def test_skipped(self):\n        'Keeps halves.'\n        self.skipTest('It shares a name.')\n"
    files = {"stats.py": BUGGY, "tests/runtests.py": runner, "tests/test_stats.py": old}
    tests = {"FAIL_TO_PASS": ["Keeps halves."], "PASS_TO_PASS": ["test_whole (test_stats.Mean)"]}
    benchmark = load_benchmark(
        "swebench", **instance(".", files, test_patch=patch("tests/test_stats.py", new, files), **tests)
    )
    assert [graded(benchmark, patch("stats.py", text)).score for text in (FIXED, BUGGY + "pass\n")] == [1, 0]


def test_an_environment_that_cannot_run_the_tests_is_not_a_wrong_answer(sandboxed, configure):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "environments/acme__stats-1.0"], check=True)
    lm, benchmark = configure("done"), load_benchmark("swebench", **instance("."), environments="environments")
    with pytest.raises(hmaw.InputError, match=r"acme__stats-1 cannot be scored with .*No module named 'pytest'"):
        hmaw.evals.evaluate(hmaw.Single(benchmark.signature), benchmark.rows)
    assert lm.requests == []


def test_tools_and_patches_stay_inside_the_checkout(untested, graded, tmp_path):
    (private := tmp_path / "private.txt").write_text("mine")
    with untested.tools(untested.rows[0]) as workspace:
        read_file, search, edit_file = workspace.tools
        (read_file.__self__.root / "link").symlink_to(private)
        for path in (str(private), "link", "../git/HEAD", "sub/.git/config"):
            for attempt in (read_file, lambda path: search("mine", path), lambda path: edit_file(path, "mine", "ours")):
                with pytest.raises(ValueError, match="not in the repository"):
                    attempt(path)
        assert search("--version") == search("mine") == "No line holds that text."
    assert "does not apply" in graded(untested, patch("../outside.py", "pass\n")).feedback
    assert private.read_text() == "mine"


def test_an_edit_must_be_unambiguous_and_may_create_a_file(untested):
    with untested.tools(untested.rows[0]) as workspace:
        *_, edit_file = workspace.tools
        for old, fault in (("values", "3 times"), ("absent", "0 times"), ("", "exists already")):
            with pytest.raises(ValueError, match=fault):
                edit_file("stats.py", old, "x")
        assert workspace.outputs() == {}
        edit_file("new/more.py", "", "x = 1\n")
        assert "+++ b/new/more.py\n@@ -0,0 +1 @@\n+x = 1\n" in workspace.outputs()["patch"]


def test_patches_go_to_the_official_harness(untested, run_hierarchy):
    report, _ = run_hierarchy(untested, lambda _: f"```diff\n{patch('stats.py', FIXED)}```")
    swebench.write_predictions(report, "predictions.jsonl", model="team")
    wanted = {"instance_id": "acme__stats-1", "model_name_or_path": "team", "model_patch": patch("stats.py", FIXED)}
    assert json.loads(Path("predictions.jsonl").read_text()) == wanted


def test_the_manuals_route_to_the_harness_runs(monkeypatch, configure, capsys):
    page = (Path(__file__).parents[3] / "docs" / "code-benchmarks.md").read_text(encoding="utf-8")
    source = instance(".")
    monkeypatch.setattr(hmaw.evals, "load_benchmark", partial(load_benchmark, **source))
    configure(patch("stats.py", FIXED))
    Path("my-team.first.json").write_text('{"resolved_ids": ["acme__stats-1"]}')
    exec(page.partition("```py\n")[2].partition("```")[0], {})
    assert json.loads(Path("predictions.jsonl").read_text())["model_patch"] == patch("stats.py", FIXED)
    assert "100" in capsys.readouterr().out


def test_the_harness_report_is_read_back():
    lists = {"resolved_ids": ["a"], "unresolved_ids": ["b"], "empty_patch_ids": ["c"], "error_ids": ["d"]}
    Path("report.json").write_text(json.dumps(lists | {"submitted_ids": list("abcd"), "incomplete_ids": ["e"]}))
    report = swebench.read_report("report.json")
    assert (report.score, report.n, [row.example.id for row in report.rows if row.score]) == (0.25, 4, ["a"])
    Path("report.json").write_text('{"instance_id": "a"}')
    with pytest.raises(hmaw.InputError, match="not a report"):
        swebench.read_report("report.json")


def test_real_rows_give_a_team_only_the_issue(shared):
    rows = load_benchmark("swebench", shared("swebench_verified")).rows
    assert [list(row.inputs().keys()) for row in rows] == [["issue"]] * 3
    assert rows[2].fail_to_pass == ["tests/test_ext_autodoc_private_members.py::test_private_members"]


@pytest.mark.parametrize("change", [{"repo": "../other"}, {"base_commit": "--help"}, {"FAIL_TO_PASS": "[]"}])
def test_a_malformed_row_is_refused(change):
    with pytest.raises(hmaw.InputError, match=f"Row 1 .* its {next(iter(change))}"):
        load_benchmark("swebench", **instance(".", **change))


def test_rows_come_from_the_hub_and_repositories_from_github(monkeypatch, tmp_path):
    made = instance(".")
    shutil.move(made["repositories"] / "acme__stats", tmp_path / "acme" / "stats.git")
    records = {"princeton-nlp/SWE-bench_Verified": [json.loads(made["data"].read_text())]}
    monkeypatch.setattr("datasets.load_dataset", lambda repo, config, split: datasets.Dataset.from_list(records[repo]))
    benchmark, reply = load_benchmark("swebench", tests=False), dspy.Prediction(patch=patch("stats.py", FIXED))
    monkeypatch.setattr(git, "GITHUB", (tmp_path / "absent").as_uri())
    with pytest.raises(hmaw.InputError, match="Cannot fetch acme/stats"):
        benchmark.metric(benchmark.rows[0], reply)
    monkeypatch.setattr(git, "GITHUB", tmp_path.as_uri())
    assert benchmark.metric(benchmark.rows[0], reply).score == 1


@pytest.mark.parametrize("kind", [hmaw.Independent, hmaw.Sequential, hmaw.Centralized, hmaw.Decentralized])
def test_the_members_of_a_team_share_one_checkout(kind, untested, configure):
    def member(chat):
        if chat.tools and not chat.tool_results:
            return UseTool("edit_file", path="stats.py", old="//", new="/")
        return "done"

    configure(member)
    (row,) = hmaw.evals.evaluate(kind(untested.signature), untested.rows).rows
    errors = [call.error for turn in row.transcript for call in turn.tool_calls]
    assert (row.score, errors.count(None)) == (1, 1)
    assert row.prediction.patch.endswith("+    return sum(values) / len(values)\n")
