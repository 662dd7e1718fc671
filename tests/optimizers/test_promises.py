"""What `MASGEPA` and `MASMIPRO` promise, beyond the contract that every optimiser keeps."""

import random
import re
import zlib

import dspy
import pytest

import hmaw
from hmaw.evals import Benchmark
from hmaw.optimizers import MASGEPA, MASMIPRO
from hmaw.testing import Fault, ScriptedLM


@pytest.fixture(params=[MASGEPA, MASMIPRO])
def optimizer(request):
    return request.param


def items_in(text):
    return set(re.findall(r"item \d+", text))


@pytest.mark.parametrize("lever", ["ceo", "manager", "worker"])
def test_a_planted_gain_is_found_in_the_right_agent(optimizer, configure, world, lever):
    task = world(lever)
    lm, student = configure(task, cache=True), task.team()
    before = student.dump_state()
    better = optimizer(max_calls=800).compile(student, trainset=task.rows())
    report = better.report
    assert (report.accepted, report.verdict, report.stop_reason) == (True, "confirmed", "perfect")
    assert report.gain_ci[0] < report.gain == pytest.approx(report.after.score - report.before.score)
    assert report.usage.calls == len(lm.requests)
    assert "Look closely" in better.agents[lever].instructions
    assert report.changes[lever].instructions_before == student.agents[lever].instructions
    assert (student.dump_state(), student.report) == (before, None)


def test_confirmation_uses_rows_that_the_search_never_saw(optimizer, configure, world):
    task = world("worker")
    lm = configure(task)
    with pytest.warns(UserWarning, match="Left out 80 rows that repeat"):
        report = optimizer().compile(task.team(depth=2), trainset=task.rows() + task.rows()).report
    held_out = {row.example.item for row in report.after.rows}
    search = lm.requests[: -report.before.usage.calls - report.after.usage.calls]
    assert len(held_out) == report.after.n >= 16
    assert search
    assert not held_out & {item for chat in search for item in items_in(chat.text)}


def test_a_given_validation_set_chooses_but_never_confirms(optimizer, configure, world):
    task = world("worker")
    lm, rows = configure(task), task.rows()
    report = optimizer().compile(task.team(depth=2), trainset=rows[10:], valset=rows[:10]).report
    validation = {row.item for row in rows[:10]}
    assert {item for chat in lm.requests[:20] for item in items_in(chat.last)} == validation
    assert not validation & {row.example.item for row in report.after.rows}


def test_a_gain_that_holds_only_on_the_validation_rows_is_not_kept(optimizer, configure, world):
    task = world("worker")
    rows = task.rows()

    def overfits(chat):
        if chat.system.startswith("You are the Worker") and "Look closely" in chat.system:
            return task(chat) if chat.last.splitlines()[-1] in searched else "wrong"
        return task(chat)

    searched = {row.item for row in Benchmark(rows, "item -> colour").split().train}
    configure(overfits)
    result = optimizer().compile(task.team(depth=2), trainset=rows)
    assert (result.report.accepted, result.report.verdict) == (False, "no_gain")
    assert result.report.gain < 0
    assert result.dump_state() == task.team(depth=2).dump_state()
    assert "Look closely" in result.report.challenger.agents["worker"].instructions


def test_noise_is_seldom_kept(optimizer, configure, world):
    task = world("nobody")

    def coin(chat):
        if "new_instructions" in chat.system:
            return task(chat)
        return random.Random(zlib.crc32(chat.text.encode(), len(reports))).choice([task.colour(chat.last), "wrong"])

    configure(coin)
    team = hmaw.Single("item -> colour")
    reports = []
    for seed in range(15):
        reports.append(optimizer(max_calls=150, seed=seed, concurrency=1).compile(team, trainset=task.rows()).report)
    assert sum(report.challenger is not None for report in reports) >= 6  # So that most of those must be turned away.
    assert sum(report.accepted for report in reports) <= 3


def test_with_no_headroom_the_seed_comes_back(optimizer, configure, world):
    task = world("nobody")
    configure(task, cache=True)
    result = optimizer(max_calls=200).compile(task.team(depth=2), trainset=task.rows())
    assert (result.report.verdict, result.report.gain, result.report.changes) == ("no_gain", 0, {})
    assert result.dump_state() == task.team(depth=2).dump_state()


@pytest.mark.parametrize("max_calls", [67, 100, 170])
@pytest.mark.parametrize("cache", [False, True])
def test_max_calls_is_a_hard_ceiling_even_with_retries(optimizer, configure, world, max_calls, cache):
    task, faults = world("worker"), random.Random(0)
    lm = configure(lambda chat: Fault(500) if faults.random() < 0.2 else task(chat), cache=cache, num_retries=8)
    report = optimizer(max_calls=max_calls).compile(task.team(), trainset=task.rows()).report
    assert report.usage.calls == len(lm.requests) <= max_calls


def test_a_second_run_takes_the_same_path_and_pays_only_for_its_confirmation(optimizer, configure, world):
    task = world("manager")
    configure(task, cache=True)
    first, second = (
        optimizer(concurrency=concurrency).compile(task.team(), trainset=task.rows()) for concurrency in (1, 8)
    )
    assert (second.report.curve, second.dump_state()) == (first.report.curve, first.dump_state())
    assert 0 < second.report.usage.calls <= 2 * second.calls_per_query * second.report.after.n


def test_a_frozen_agent_is_left_alone(optimizer, configure, world):
    task = world("ceo")
    configure(task, cache=True)
    team = task.team(depth=2)
    team.agents["ceo"].frozen = True
    result = optimizer().compile(team, trainset=task.rows())
    assert (result.report.accepted, result.agents["ceo"].frozen) == (False, True)


def test_the_reflection_model_only_proposes_and_its_outage_is_an_error(optimizer, configure, world):
    task = world("worker")
    lm, reflector = configure(task), ScriptedLM(task)
    report = optimizer(reflection_model=reflector).compile(task.team(depth=2), trainset=task.rows()).report
    assert all("new_instructions" in chat.system for chat in reflector.requests)
    assert report.usage.calls == len(lm.requests) + len(reflector.requests) > len(lm.requests)
    with pytest.raises(dspy.LMAuthError):
        optimizer(reflection_model=ScriptedLM(Fault(401))).compile(task.team(depth=2), trainset=task.rows())


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [(9, {}, "Too few rows to optimise: 9"), (80, {"max_calls": 20}, "max_calls=20 is too small .* at least 73")],
)
def test_a_hopeless_job_is_refused_before_any_call(optimizer, configure, world, rows, options, message):
    task = world("worker")
    lm = configure(task)
    with pytest.raises(hmaw.InputError, match=message):
        optimizer(**options).compile(task.team(), trainset=task.rows(rows))
    assert lm.requests == []


def test_one_lost_proposal_does_not_end_the_search_but_a_dead_proposer_does(optimizer, configure, world):
    task = world("worker")
    configure(task, cache=True)
    flaky = ScriptedLM(lambda chat: Fault(400) if chat.body is flaky.requests[0].body else task(chat))
    with pytest.warns(UserWarning, match="proposal for .* was lost"):
        assert optimizer(reflection_model=flaky).compile(task.team(depth=2), trainset=task.rows()).report.accepted
    with pytest.warns(UserWarning, match="was lost"), pytest.raises(dspy.LMServerError):
        optimizer(reflection_model=ScriptedLM(Fault(503))).compile(task.team(depth=2), trainset=task.rows())


def test_with_no_configured_model_an_agent_s_own_proposes(optimizer, world):
    task = world("worker")
    team = task.team(depth=2, models=dict.fromkeys(["ceo", "worker"], ScriptedLM(task)))
    assert optimizer().compile(team, trainset=task.rows()).report.accepted
