import functools

import dspy
import pytest

import hmaw
from hmaw.evals.sandbox import Sandbox


@functools.cache
def why_there_is_no_sandbox():
    try:
        Sandbox().check()
    except hmaw.InputError as error:
        return str(error).partition("\n")[0]


@pytest.fixture
def sandboxed(monkeypatch):
    """For a test that runs a program. It is skipped on a machine where bubblewrap does not run."""
    monkeypatch.delenv("HMAW_UNSAFE_NO_SANDBOX", raising=False)
    if reason := why_there_is_no_sandbox():
        pytest.skip(f"This test needs bubblewrap. {reason}")


@pytest.fixture
def graded():
    """A benchmark's verdict on a recorded reply to one of its rows."""
    return lambda benchmark, reply, row=0: benchmark.metric(benchmark.rows[row], dspy.Prediction(reply=reply))


@pytest.fixture
def run_hierarchy(configure):
    """Evaluate two layers, of which the worker answers from `script`. Returns the report and all that was sent."""

    def run(benchmark, script):
        lm = configure(lambda chat: script(chat) if chat.system.startswith("You are the Worker") else "Be careful.")
        report = hmaw.evals.evaluate(hmaw.Hierarchy(benchmark.signature, depth=2), benchmark.rows)
        return report, "\n".join(chat.text for chat in lm.requests)

    return run
