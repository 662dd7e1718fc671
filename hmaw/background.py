"""Threads and event loops that outlive one call, because starting them costs more CPU than a request does.

All are daemons, so that a request that hangs cannot keep the process from ending.
"""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

IDLE_SECONDS = 10
LOOP_THREADS = 4096  # Made as needed. A call that waits for a slot holds one, so too few would deadlock.


class _State:
    def __init__(self) -> None:
        self.idle: list[SimpleQueue[Callable[[], None]]] = []  # Each idle thread's inbox.
        self.loops: dict[str, asyncio.AbstractEventLoop] = {}
        self.lock = threading.Lock()


class _Worker(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="hmaw-worker", daemon=True)
        self.inbox = SimpleQueue[Callable[[], None]]()

    def run(self) -> None:
        while True:
            try:
                self.inbox.get(timeout=IDLE_SECONDS)()
                _state.idle.append(self.inbox)
            except Empty:
                with suppress(ValueError):  # Someone has just taken this thread, and its work is on the way.
                    return _state.idle.remove(self.inbox)


_state = _State()
if hasattr(os, "register_at_fork"):  # A child has none of its parent's threads.
    os.register_at_fork(after_in_child=partial(_State.__init__, _state))


def start(work: Callable[[], None]) -> None:
    """Begin `work` at once, in the caller's context, on an idle thread or a new one. It must not raise."""
    try:
        inbox = _state.idle.pop()
    except IndexError:
        (worker := _Worker()).start()
        inbox = worker.inbox
    inbox.put(partial(contextvars.copy_context().run, work))


def is_current() -> bool:
    """Whether this code was begun by `start`."""
    return isinstance(threading.current_thread(), _Worker)


def run_async(work: Coroutine[Any, Any, T], name: str = "bridges") -> T:
    """Run `work` in the caller's context, on the one loop of that `name`, and wait for it.

    A user's async client keeps connections that belong to the loop that opened them, so its runs must share one. Teams
    have another than the bridges, because a team's async body may block on a bridge.
    """
    with _state.lock:
        if (loop := _state.loops.get(name)) is None:
            loop = _state.loops[name] = asyncio.new_event_loop()
            loop.set_default_executor(ThreadPoolExecutor(LOOP_THREADS))
            threading.Thread(target=_keep_running, args=[loop], name=f"hmaw-{name}", daemon=True).start()
    future = asyncio.run_coroutine_threadsafe(work, loop)
    try:
        return future.result()
    finally:
        future.cancel()


def _keep_running(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        with suppress(KeyboardInterrupt, SystemExit):  # A task that raises one stops the loop. Its caller gets it too.
            loop.run_forever()
