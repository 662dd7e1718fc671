"""An outage, a damaged checkpoint or a metric out of range never becomes a verdict."""

import os
from pathlib import Path

import dspy
import pytest

import hmaw
from hmaw.optimizers import MASGEPA
from hmaw.testing import Fault, LoopbackServer


def test_a_command_repeated_through_an_outage_fails_each_time_and_then_finds_the_gain(run, world):
    task, is_down = world("manager"), True
    with LoopbackServer(lambda chat: Fault(503) if is_down and len(server.requests) >= 100 else task(chat)) as server:
        command = "optimize", task.csv(), "--model", "m", "--api-base", server.url, "--out", "t.json", "--no-track"
        assert [run(*command).code for _ in range(7)] == [1] * 7
        assert not Path("t.json").exists()
        is_down = False
        assert run(*command, "--json").json()["verdict"] == "confirmed"


@pytest.fixture
def stopped(configure, world):
    """A task whose run was stopped by a revoked key, and that run's automatic checkpoint."""
    task = world("worker")
    lm = configure(lambda chat: Fault(401) if len(lm.requests) == 40 else task(chat))
    with pytest.raises(dspy.LMAuthError):
        MASGEPA(concurrency=1).compile(task.team(), trainset=task.rows())
    (path,) = Path(os.environ["HMAW_HOME"]).glob("checkpoints/*.jsonl")
    return task, path


@pytest.mark.parametrize(
    "damage",
    [
        lambda saved: saved.replace(b'"response"', b'"resp0nse"', 1),
        lambda saved: saved[:500] + b"\xff" * 50 + saved[550:],
        lambda saved: bytes(len(saved)),
    ],
    ids=["an entry", "some bytes", "zeroed"],
)
def test_a_damaged_checkpoint_costs_a_warning_that_names_it(stopped, damage):
    task, path = stopped
    path.write_bytes(damage(path.read_bytes()))
    with pytest.warns(UserWarning, match=path.name):
        assert MASGEPA().compile(task.team(), trainset=task.rows()).report.accepted


def test_a_score_above_one_is_refused_with_the_range(configure, world):
    task = world("worker")
    configure(task)
    with pytest.raises(hmaw.InputError, match="returned 5, but an optimiser needs scores from 0 to 1"):
        MASGEPA(lambda row, said: 5 if row.colour == said.colour else 1).compile(task.team(), trainset=task.rows())


def test_negative_scores_are_never_called_perfect(configure, world):
    task = world("nobody")
    configure(task)
    with pytest.warns(UserWarning, match="negative score"):
        report = MASGEPA(lambda *_: -1, max_calls=150).compile(task.team(), trainset=task.rows()).report
    assert (report.accepted, report.stop_reason) == (False, "budget")
