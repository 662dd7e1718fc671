import asyncio
import multiprocessing
import sys
import threading
import time
from functools import partial

import dspy
import pytest

from hmaw._util import thread_pool
from hmaw._util.concurrency import Stopped, fan_out, in_thread, sleep, wait_for
from hmaw.errors import OutOfTime


def under_a_loop(call):
    return asyncio.run(in_thread(call))


def blocking_a_loop(call):
    async def main():
        return call()

    return asyncio.run(main())


CALLERS = pytest.mark.parametrize("caller", [lambda call: call(), under_a_loop, blocking_a_loop])


async def running_loop():
    return asyncio.get_running_loop()


@CALLERS
def test_nested_calls_all_run_at_once_in_the_caller_s_context(caller):
    everyone = threading.Barrier(9, timeout=30)

    def leaf(*place):
        everyone.wait()
        return *place, dspy.settings.mood

    def branch(row):
        with dspy.context(mood=f"mood {row}"):
            return fan_out([partial(leaf, row, column) for column in range(3)])

    found = caller(partial(fan_out, [partial(branch, row) for row in range(3)]))
    assert found == [[(row, column, f"mood {row}") for column in range(3)] for row in range(3)]
    assert fan_out([partial(dspy.settings.get, "mood")] * 12) == [None] * 12


@CALLERS
def test_work_that_is_left_behind_is_stopped(caller, eventually):
    fates = []

    def slow():
        try:
            sleep(60)
        except Stopped:
            fates.append("stopped")

    with pytest.raises(OutOfTime):
        caller(partial(fan_out, [slow], seconds=1))
    assert eventually(lambda: fates) == ["stopped"]


@CALLERS
def test_async_code_in_one_fan_out_shares_a_loop(caller):
    assert len(set(caller(partial(fan_out, [partial(wait_for, running_loop)] * 6, 2)))) == 1


def test_async_code_may_block_on_a_fan_out():
    async def blocks():
        return {await running_loop(), *fan_out([partial(wait_for, running_loop)])}

    assert len(fan_out([partial(wait_for, blocks)], seconds=30)[0]) == 2


def test_async_code_that_is_left_behind_is_cancelled_and_holds_up_no_later_work(eventually):
    fates, release = [], threading.Event()

    async def waits():
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            fates.append("cancelled")

    async def blocks():
        release.wait(60)

    for body in (waits, blocks):
        with pytest.raises(OutOfTime):
            fan_out([partial(wait_for, body)], seconds=1)
    assert fan_out([partial(wait_for, running_loop)], seconds=30)
    release.set()
    assert eventually(lambda: fates) == ["cancelled"]


def test_async_code_that_exits_leaves_its_loop_running():
    async def leave():
        sys.exit(3)

    def work():
        with pytest.raises(SystemExit):
            wait_for(leave)
        return wait_for(running_loop).is_running()

    assert fan_out([work], seconds=30) == [True]


def test_threads_are_reused_and_end_when_idle(monkeypatch, eventually):
    monkeypatch.setattr(thread_pool, "_idle", [])
    monkeypatch.setattr(thread_pool, "IDLE_SECONDS", 1)
    threads = {fan_out([threading.current_thread])[0] for _ in range(50)}
    assert len(threads) < 25
    eventually(lambda: not any(thread.is_alive() for thread in threads))
    assert fan_out([time.time], seconds=30)


@pytest.mark.skipif(sys.platform != "linux", reason="It forks.")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_starts_threads_of_its_own():
    one = thread_pool.OneThread("one")
    work = partial(fan_out, [partial(wait_for, running_loop), partial(one.run, time.time)] * 2, seconds=30)
    work()
    (child := multiprocessing.get_context("fork").Process(target=work)).start()
    child.join(60)
    assert child.exitcode == 0
