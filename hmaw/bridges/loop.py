"""One event loop for every async framework.

A user's async client keeps connections that belong to the loop that opened them, so all runs must share one.
"""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

THREADS = 4096  # Made as needed. A call that waits for a slot holds one, so too few would deadlock.

_loops: list[asyncio.AbstractEventLoop] = []
_starting = threading.Lock()


def run_async(work: Coroutine[Any, Any, T]) -> T:
    """Run `work` in the caller's context, and wait for it."""
    with _starting:
        if not _loops:
            _loops.append(asyncio.new_event_loop())
            _loops[0].set_default_executor(ThreadPoolExecutor(THREADS))
            threading.Thread(target=_loops[0].run_forever, name="hmaw-bridges", daemon=True).start()
    future = asyncio.run_coroutine_threadsafe(work, _loops[0])
    try:
        return future.result()
    finally:
        future.cancel()
