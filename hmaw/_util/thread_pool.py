"""Threads and event loops that work behind blocking code.

The threads are kept between calls. They are daemons, so that a request that hangs cannot keep the process from ending.
"""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

IDLE_SECONDS = 10
LOOP_THREADS = 4096  # Made as needed. A call that waits for a slot holds one, so too few would deadlock.

_idle: list[SimpleQueue[Callable[[], None]]] = []  # Each idle thread's inbox.
if hasattr(os, "register_at_fork"):  # A child has none of its parent's threads.
    os.register_at_fork(after_in_child=_idle.clear)


class _Worker(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="hmaw-worker", daemon=True)
        self.inbox = SimpleQueue[Callable[[], None]]()

    def run(self) -> None:
        while True:
            try:
                self.inbox.get(timeout=IDLE_SECONDS)()
                _idle.append(self.inbox)
            except Empty:
                with suppress(ValueError):  # Someone has just taken this thread, and its work is on the way.
                    return _idle.remove(self.inbox)


def start(work: Callable[[], None]) -> None:
    """Begin `work` at once, in the caller's context, on an idle thread or a new one. It must not raise."""
    try:
        inbox = _idle.pop()
    except IndexError:
        (worker := _Worker()).start()
        inbox = worker.inbox
    inbox.put(partial(contextvars.copy_context().run, work))


def is_current() -> bool:
    """Whether this code was begun by `start`."""
    return isinstance(threading.current_thread(), _Worker)


class OneThread:
    """A thread that does every caller's work in turn, for a resource that each thread would otherwise open for itself.

    A `ThreadPoolExecutor` would refuse work once the main thread has ended, and would hang in a forked child.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._inbox = SimpleQueue[tuple[Callable[[], Any], Future[Any]]]()
        self._starting = threading.Lock()
        self._is_running = False

    def run(self, work: Callable[[], T]) -> T:
        """Run `work` on the thread, and wait for it."""
        with self._starting:
            if not self._is_running:
                threading.Thread(target=self._serve, name=self._name, daemon=True).start()
                self._is_running = True
        result = Future[T]()
        self._inbox.put((work, result))
        return result.result()

    def _serve(self) -> None:
        while True:
            work, result = self._inbox.get()
            try:
                result.set_result(work())
            except BaseException as error:
                result.set_exception(error)


class Loop:
    """An event loop that starts when it is first needed.

    A user's async client keeps connections that belong to the loop that opened them, so its calls must share one.
    """

    def __init__(self) -> None:
        self._running: asyncio.AbstractEventLoop | None = None
        self._closed, self._starting = Future[None](), threading.Lock()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` in the caller's context, and wait for it."""
        with self._starting:
            if self._running is None:
                self._running = asyncio.new_event_loop()
                self._running.set_default_executor(ThreadPoolExecutor(LOOP_THREADS))
                threading.Thread(target=self._serve, args=[self._running], name="hmaw-loop", daemon=True).start()
        future = asyncio.run_coroutine_threadsafe(work, self._running)
        try:
            return future.result()
        finally:
            future.cancel()

    def close(self) -> None:
        """Cancel what still runs, without waiting for it."""
        self._closed.set_result(None)

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        async def until_closed() -> None:
            await asyncio.wrap_future(self._closed)

        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            while not self._closed.done():
                with suppress(KeyboardInterrupt, SystemExit):  # A task's stops the loop. Its caller gets it too.
                    runner.run(until_closed())
