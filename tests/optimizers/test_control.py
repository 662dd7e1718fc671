"""Budgets, interruptions and checkpoints."""

import json
import os
import signal
import threading
import zlib
from collections import Counter
from pathlib import Path

import dspy
import pytest

import hmaw
from hmaw.optimizers import MASGEPA, MASMIPRO
from hmaw.testing import Fault, LoopbackServer, ScriptedLM


@pytest.fixture
def steady(world):
    """A planted gain in the manager, with noise. Each reply depends on its request alone."""
    task = world("manager")

    def script(chat):
        digest = zlib.crc32(chat.text.encode())
        if "new_instructions" in chat.system:
            return f"{'Look closely' if chat.last.startswith('Agent:' + chr(10) + 'manager') else 'Go on'} {digest}."
        return "black" if chat.system.startswith("You are the Worker") and digest % 7 == 0 else task(chat)

    task.script = script
    return task


def command(task, server, *more):
    flags = "--model", "m", "--api-base", server.url, "--no-track", "--json", "--optimizer", "gepa"
    return "optimize", task.csv(), "--signature", "item -> colour", "--max-calls", 450, "--out", "t.json", *flags, *more


@pytest.fixture(scope="module")
def finished():
    return []


@pytest.fixture
def undisturbed(finished, run, steady):
    """The report of the command when nothing goes wrong. It runs once for all the tests."""
    if not finished:
        with LoopbackServer(steady.script) as server:
            finished.append(run(*command(steady, server, "--no-cache")).json())
        assert finished[0]["usage"]["calls"] == len(server.requests)
        Path("t.json").unlink()
    return finished[0]


def test_a_dry_run_says_what_the_budget_buys_and_sends_nothing(run, steady, undisturbed):
    with LoopbackServer(steady.script) as server:
        plan = run(*command(steady, server, "--dry-run")).json()
        assert (server.requests, Path("t.json").exists()) == ([], False)
    assert plan["search_calls"] + 6 * plan["confirmation_rows"] == plan["max_calls"] == 450
    assert undisturbed["candidates"][0]["rows"] == plan["validation_rows"]
    assert undisturbed["after"]["n"] < plan["holdout_rows"] < plan["rows_for_3_points"]
    assert "candidates" in run("optimize", "sample", "--dry-run").out
    refused = run("optimize", "sample", "--dry-run", "--max-calls", 30)
    assert (refused.code, "too small" in refused.err, run("optimize", "sample").code) == (2, True, 2)


@pytest.mark.parametrize("optimizer", [MASGEPA, MASMIPRO])
def test_the_same_replies_give_the_same_result_at_any_concurrency(optimizer, configure, steady):
    results = []
    for concurrency in (1, 16):
        configure(steady.script)
        better = optimizer(concurrency=concurrency).compile(steady.team(), trainset=steady.rows())
        results.append(
            (better.dump_state(), better.report.candidates, better.report.gain_ci, better.report.usage.calls)
        )
    assert results[0] == results[1]
    assert len(results[0][1]) > 3


@pytest.mark.parametrize("max_cost", [0.745, 1.005])
def test_max_cost_is_hard_at_any_concurrency_and_ends_in_a_report(configure, steady, max_cost):
    lm = configure(steady.script, price=0.01, latency=0.005)
    report = MASGEPA(max_cost=max_cost, concurrency=32).compile(steady.team(), trainset=steady.rows()).report
    assert report.stop_reason == "budget"
    assert report.usage.cost == pytest.approx(0.01 * len(lm.requests))
    assert 0 < report.usage.cost <= max_cost
    assert "Spent" in str(report)


@pytest.mark.parametrize(("optimizer", "lever"), [(MASMIPRO, "demos"), (MASGEPA, "worker")])
def test_a_candidate_that_leads_when_max_cost_cuts_its_test_short_is_still_confirmed(
    configure, world, optimizer, lever
):
    task = world(lever)
    configure(task, price=0.01, cache=True)
    report = (
        optimizer(max_calls=2000, max_cost=3.0, concurrency=1)
        .compile(task.team(depth=2), trainset=task.rows(300))
        .report
    )
    (best,) = [each for each in report.candidates[1:] if each.improved]
    assert (report.stop_reason, report.verdict, best.score) == ("budget", "confirmed", None)
    assert report.usage.cost <= 3.0
    assert report.lessons  # All the proposals together run first, so they lead.


def test_the_plan_prices_its_calls_and_refuses_a_max_cost_too_small_to_search(configure, run, steady):
    with LoopbackServer(steady.script) as server:
        dry = command(steady, server, "--dry-run")
        small, large = (run(*dry, "--model", name).json()["cost"] for name in ("gpt-4o-mini", "gpt-4o"))
        assert (0 < 10 * small < large, run(*dry).json()["cost"]) == (True, None)
        search = "--optimizer", "search", "--max-calls", 9000, "--model", "gpt-4o-mini", "--space", "models=gpt-4o"
        assert run(*dry, *search).json()["cost"] / 9000 == pytest.approx(large / 450, rel=0.2)
    lm, job = configure(steady.script, price=0.01), {"student": steady.team(), "trainset": steady.rows()}
    assert MASGEPA(max_calls=500).plan(**job).cost == 5
    assert "pays for about 200," in str(MASGEPA(max_calls=500, max_cost=2).plan(**job))
    with pytest.raises(hmaw.InputError, match=r"max_cost=0.7 is too small .* \$6"):
        MASGEPA(max_cost=0.7).compile(**job)
    unpriced = MASGEPA(max_cost=5, reflection_model=ScriptedLM("-", price=None)).plan(**job)
    assert (lm.requests, "no list price" in str(unpriced)) == ([], True)


def test_max_seconds_ends_in_a_report_though_the_server_hangs(configure, steady):
    released = threading.Event()
    lm = configure(lambda chat: (len(lm.requests) < 20 or released.wait(60)) and steady.script(chat))
    try:
        report = MASGEPA(max_seconds=2).compile(steady.team(), trainset=steady.rows()).report
        assert not released.is_set()
    finally:
        released.set()
    assert (report.stop_reason, report.verdict, report.before) == ("time", "never_searched", None)


@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_keeps_the_best_so_far(presses, launch, steady, eventually):
    pressed = []

    def script(chat):
        log = process.log.read_text()
        if len(pressed) < presses and ["wins", "confirming"][len(pressed)] in log and lock.acquire(blocking=False):
            pressed.append(process.send_signal(signal.SIGINT))
            eventually(lambda: process.poll() is not None or process.log.read_text() != log)
            lock.release()
        return steady.script(chat)

    lock = threading.Lock()
    with LoopbackServer(script, latency=0.02) as server:
        process = launch("hmaw", *command(steady, server, "--max-calls", 2000))
        assert process.wait(120) == 130
    log = process.log.read_text()
    report = json.JSONDecoder().raw_decode(log[log.index("{\n") :])[0]
    assert (report["stop_reason"], report["accepted"]) == ("interrupted", presses == 1)
    best = hmaw.load("t.json" if presses == 1 else "t.challenger.json")
    assert "Look closely" in best.agents["manager"].instructions


@pytest.mark.parametrize("killed_at", ["the search", "the confirmation"])
def test_after_kill_9_it_resumes_and_pays_again_only_for_requests_in_flight(
    killed_at, run, launch, steady, undisturbed
):
    def script(chat):
        if len(server.requests) >= last and process.poll() is None:
            process.kill()
            process.wait()
        return steady.script(chat)

    expected, needed = undisturbed, undisturbed["usage"]["calls"]
    last = needed // 3 if killed_at == "the search" else needed - 20
    with LoopbackServer(script) as server:
        process = launch("hmaw", *command(steady, server, "--no-cache", "--concurrency", 4))
        assert process.wait(120) == -signal.SIGKILL
        resumed = run(*command(steady, server, "--no-cache"))
    report = resumed.json()
    assert "resuming" in resumed.err
    assert [report[key] for key in ("candidates", "gain_ci")] == [expected[key] for key in ("candidates", "gain_ci")]
    assert len(server.requests) <= report["usage"]["calls"] <= expected["usage"]["calls"] + 4
    assert not list(Path(os.environ["HMAW_HOME"]).glob("checkpoints/*.jsonl"))


@pytest.fixture
def unfinished(configure, steady):
    """A checkpoint, from a run whose key was revoked."""
    lm = configure(lambda chat: Fault(401) if 60 <= len(lm.requests) < 61 else steady.script(chat))
    with pytest.raises(dspy.LMAuthError):
        MASGEPA(checkpoint="run.jsonl", concurrency=1).compile(steady.team(), trainset=steady.rows())
    return lm


def test_a_checkpoint_from_another_team_or_data_set_is_refused(unfinished, steady):
    saved, other = Path("run.jsonl").read_bytes(), steady.team()
    other.agents["ceo"].instructions = "Lead."
    for team, rows, cause in ((other, 80, "another team"), (steady.team(), 79, "another data set")):
        with pytest.raises(hmaw.InputError, match=cause):
            MASGEPA(checkpoint="run.jsonl").compile(team, trainset=steady.rows(rows))
    with pytest.raises(hmaw.InputError, match="not a checkpoint"):
        MASGEPA(checkpoint=steady.csv()).compile(steady.team(), trainset=steady.rows())
    assert (Path("run.jsonl").read_bytes(), len(unfinished.requests)) == (saved, 60)
    assert Path("items.csv").read_text().endswith("grey\n")


def test_a_checkpoint_with_a_torn_last_line_resumes(unfinished, steady):
    Path("run.jsonl").write_bytes(Path("run.jsonl").read_bytes() + b'\n{"replies": {"a')
    report = MASGEPA(checkpoint="run.jsonl").compile(steady.team(), trainset=steady.rows()).report
    assert (report.usage.calls, Path("run.jsonl").exists()) == (len(unfinished.requests), False)
    asked = Counter(chat.text for chat in unfinished.requests if "new_instructions" not in chat.system)
    assert sum(asked.values()) == len(asked) + 1


def test_a_gain_on_too_few_rows_is_promising_and_says_how_many_would_do(configure, world):
    task, rows = world("worker"), world("").rows(40)
    configure(task)
    rows = [row for row in rows if int(row.item.split()[-1]) % 3 == 0][:6] + rows[1:9:3] + rows[2:9:3]
    optimizer = MASGEPA(confirm_rows=4, significance=0.01)
    result = optimizer.compile(task.team(depth=2), trainset=rows)
    report = result.report
    assert (report.verdict, report.accepted, report.rows_needed > 4) == ("promising", False, True)
    assert f"about {report.rows_needed} untouched rows" in str(report)
    assert "Look closely" in report.challenger.agents["worker"].instructions
    assert "Look closely" not in result.agents["worker"].instructions


def test_a_failed_run_s_checkpoint_does_not_replay_its_bad_replies(configure, steady):
    blank = [True]
    judge = ScriptedLM(lambda chat: "" if blank else "5", num_retries=0)

    def metric(row, said):
        try:
            return hmaw.Agent("answer -> stars: int", model=judge)(said.colour).stars / 5
        except dspy.AdapterParseError as error:
            raise hmaw.RunError("No verdict.") from error

    configure(steady.script)
    with pytest.raises(hmaw.RunError):
        MASGEPA(metric).compile(steady.team(), trainset=steady.rows())
    blank.clear()
    assert MASGEPA(metric).compile(steady.team(), trainset=steady.rows()).report.stop_reason == "perfect"
