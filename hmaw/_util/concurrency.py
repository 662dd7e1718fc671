"""Fan-out, and the bridges between sync and async code.

Under an event loop, work runs in anyio's worker threads, the only ones from which DSPy's streaming can reach that loop.
Elsewhere it runs in `thread_pool`'s, which cost less. Both inherit DSPy's context, trace and usage tracker. Threads are
never rationed here, so nested fan-outs cannot deadlock: the gate bounds requests instead.
"""

import asyncio
import contextvars
import math
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import TypeVar

import anyio
import anyio.from_thread
import anyio.to_thread

from hmaw._util import thread_pool
from hmaw.errors import OutOfTime

T = TypeVar("T")

POLL_SECONDS = 0.1  # A longer wait can miss Ctrl-C.

_stop_signals: contextvars.ContextVar[tuple[threading.Event, ...]] = contextvars.ContextVar("stop_signals", default=())
_loop = contextvars.ContextVar[thread_pool.Loop]("loop")  # That of the outermost fan-out in the background.
_busy: dict[str, threading.Event] = {}


class Stopped(BaseException):
    """Nobody waits for this work any more. Like a cancellation, it passes `except Exception`."""


def raise_if_stopped() -> None:
    """End this thread's work if its caller was cancelled or a sibling failed."""
    if any(signal.is_set() for signal in _stop_signals.get()):
        raise Stopped


def is_awaited() -> bool:
    """Whether hmaw started this thread, so that another thread is waiting for it."""
    return bool(_stop_signals.get())


def sleep(seconds: float) -> None:
    """Sleep, unless the work is stopped meanwhile."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        raise_if_stopped()
        time.sleep(min(left, 0.05))


@contextmanager
def one_at_a_time(key: str) -> Iterator[None]:
    """Wait until no other thread is in a block with this key. An empty key never waits."""
    if not key:
        yield
        return
    mine = threading.Event()
    while (other := _busy.setdefault(key, mine)) is not mine:
        other.wait(0.05)
        raise_if_stopped()
    try:
        yield
    finally:
        del _busy[key]
        mine.set()


async def in_thread(call: Callable[[], T], stop: threading.Event | None = None) -> T:
    """Await blocking code. If the wait is cancelled, that code sends no further request."""
    stop = stop or threading.Event()
    try:
        work = partial(_stoppable, call, stop)
        return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))
    except BaseException:
        stop.set()
        raise


def wait_for(call: Callable[[], Awaitable[T]]) -> T:
    """Run async code from blocking code, even inside a running event loop such as Jupyter's."""

    async def main() -> T:
        return await call()

    if _in_worker_thread():
        return anyio.from_thread.run(main)
    if not _loop_is_running():
        return _loop.get().run(main()) if thread_pool.is_current() else anyio.run(main)
    context, stop = contextvars.copy_context(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(context.run, _stoppable, partial(anyio.run, main), stop).result()
        finally:
            stop.set()


def fan_out(calls: Sequence[Callable[[], T]], width: int | None = None, seconds: float = math.inf) -> list[T]:
    """Run `calls`, at most `width` at a time, and return their results in order.

    The first exception stops the others before their next request, and is raised once they have ended. After
    `seconds`, it raises `OutOfTime` without waiting for them.
    """
    results: dict[int, T] = {}
    failures: list[BaseException] = []
    waiting, lock, stop = enumerate(calls), threading.Lock(), threading.Event()

    def take() -> tuple[int, Callable[[], T]] | None:
        with lock:
            return next(waiting, None)

    def work() -> None:
        try:
            for index, call in iter(take, None):
                raise_if_stopped()
                results[index] = call()
        except BaseException as failure:
            failures.append(failure)
            stop.set()

    count, deadline = min(width or len(calls), len(calls)), time.monotonic() + seconds
    if not run_until(lambda: time.monotonic() >= deadline, work, count, stop):
        raise OutOfTime("The time allowed has passed.")
    if failures:
        raise failures[0]
    return [results[index] for index in range(len(calls))]


def run_until(is_late: Callable[[], bool], work: Callable[[], None], count: int, stop: threading.Event) -> bool:
    """Run `work` on `count` threads. Return whether all ended before `is_late`, and stop any that did not."""
    if _loop_is_running() or _in_worker_thread():
        return wait_for(partial(_under_loop, is_late, work, count, stop))
    return _in_background(is_late, work, count, stop)


async def _under_loop(is_late: Callable[[], bool], work: Callable[[], None], count: int, stop: threading.Event) -> bool:
    running = {asyncio.ensure_future(in_thread(work, stop)) for _ in range(count)}
    try:
        while running and not is_late():
            _, running = await asyncio.wait(running, timeout=POLL_SECONDS)
    finally:
        for task in running:
            stop.set()
            task.cancel()
    return not running


def _in_background(is_late: Callable[[], bool], work: Callable[[], None], count: int, stop: threading.Event) -> bool:
    ended = SimpleQueue[None]()
    own = None if thread_pool.is_current() else thread_pool.Loop()

    def run() -> None:
        if own:
            _loop.set(own)
        ended.put(_stoppable(work, stop))

    try:
        for _ in range(count):
            thread_pool.start(run)
        while count and not is_late():
            with suppress(Empty):
                ended.get(timeout=POLL_SECONDS)
                count -= 1
    finally:
        if count:
            stop.set()
        if own:
            own.close()
    return not count


def _stoppable(call: Callable[[], T], stop: threading.Event) -> T:
    _stop_signals.set((*_stop_signals.get(), stop))
    return call()


def _in_worker_thread() -> bool:
    try:
        anyio.from_thread.run_sync(lambda: None)
    except anyio.NoEventLoopError:
        return False
    return True


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
