"""Runs a repository's tests inside the sandbox, and reports each one's outcome as its test framework saw it.

It is passed as text to the repository's own Python, which may be as old as 3.6.
"""

import json
import os
import runpy
import sys
import unittest
from typing import Any

PRECEDENCE = ["skipped", "passed", "xfailed", "failed"]
outcomes: Any = {}


def record(names: Any, outcome: str) -> None:
    """A test goes by several names in the data. One that several share has the worst outcome of those that ran."""
    for name in filter(None, names):
        outcomes[name] = max(outcome, outcomes.get(name, outcome), key=PRECEDENCE.index)


class Recorder:
    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" or not report.passed:
            outcome = "xfailed" if report.skipped and hasattr(report, "wasxfail") else report.outcome
            names = [report.nodeid, report.nodeid.split()[0], report.nodeid.rpartition("::")[2]]
            record(names, outcome if outcome in PRECEDENCE else "failed")


def run_pytest(paths: Any) -> None:
    import pytest

    sys.path[:0] = [os.path.abspath(folder) for folder in (".", "src", "lib")]
    options = ["--rootdir=.", "--continue-on-collection-errors", "--maxfail=0", "--tb=short", "-q"]
    pytest.main([*options, *paths], plugins=[Recorder()])


def run_django(paths: Any) -> None:
    def watch(method: str, outcome: str) -> None:
        original = getattr(unittest.TextTestResult, method)

        def watched(result: Any, test: Any, *details: Any) -> None:
            if method != "addSubTest" or details[1]:
                owner, _, name = test.id().rpartition(".")
                record([f"{name} ({owner})", str(test), test.shortDescription()], outcome)
            original(result, test, *details)

        setattr(unittest.TextTestResult, method, watched)

    for method in ("addError", "addFailure", "addSubTest", "addUnexpectedSuccess"):
        watch(method, "failed")
    for method, outcome in (("addSuccess", "passed"), ("addExpectedFailure", "xfailed"), ("addSkip", "skipped")):
        watch(method, outcome)
    labels = [os.path.splitext(os.path.relpath(path, "tests"))[0].replace("/", ".") for path in paths]
    sys.path[:0] = [os.path.abspath("tests"), os.getcwd()]
    sys.argv = ["tests/runtests.py", "--settings=test_sqlite", "--parallel=1", *labels]
    runpy.run_path(os.path.abspath(sys.argv[0]), run_name="__main__")


def main() -> None:
    job = json.load(sys.stdin)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with os.fdopen(os.dup(1), "w") as results:
        os.dup2(2, 1)  # What the tests print is not a result.
        try:
            (run_django if os.path.exists("tests/runtests.py") else run_pytest)(job["paths"])
        finally:
            json.dump({job["seal"]: outcomes}, results)


if __name__ == "__main__":
    main()
