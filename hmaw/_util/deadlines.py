"""Deadlines for code that may never return: a tool, a metric, or a reply that trickles.

A thread cannot be interrupted, so whoever waits for it gives up instead. Tools run on the thread of their row or
request, which may own a resource such as a database connection. So it is the whole row or request that is `supervised`.
"""

import contextvars
import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from hmaw._util.concurrency import is_awaited, run_until
from hmaw.errors import InputError, Overdue

T = TypeVar("T")

DEFAULT_SECONDS = {"HMAW_TOOL_TIMEOUT": 600, "HMAW_METRIC_TIMEOUT": 3600}


@dataclass
class _Watch:
    """The deadlines of one supervised call: `until` for all of it, and one with a message for each of its `waits`."""

    until: float
    waits: dict[object, tuple[float, str]] = field(default_factory=dict)

    def complaint(self) -> str | None:
        deadlines = [*self.waits.copy().values(), (self.until, "The time allowed has passed.")]
        return next((complaint for deadline, complaint in deadlines if time.monotonic() > deadline), None)


_watch = contextvars.ContextVar[_Watch | None]("watch", default=None)


def supervised(call: Callable[[], T], seconds: float = math.inf) -> T:
    """Run `call` on another thread. Leave it and raise `Overdue` after `seconds`, or once a wait within it is late."""
    watch, outcome = _Watch(time.monotonic() + min(seconds, seconds_left())), Future[T]()

    def work() -> None:
        _watch.set(watch)
        try:
            outcome.set_result(call())
        except BaseException as failure:
            outcome.set_exception(failure)

    if not run_until(lambda: watch.complaint() is not None, work, 1, threading.Event()) and not outcome.done():
        raise Overdue(watch.complaint() or "The time allowed has passed.")
    return outcome.result()


def watched(call: Callable[[], T], culprit: str, variable: str) -> T:
    """Run the user's code for at most the seconds in an environment `variable`. Turn its `sys.exit` into an error.

    The limit does not apply on a thread that the user started, because no other thread is watching it.
    """
    seconds = seconds_in(variable)
    if (watch := _watch.get()) is None and is_awaited():
        return supervised(partial(watched, call, culprit, variable))
    waits, ticket = watch.waits if watch else {}, object()
    waits[ticket] = time.monotonic() + seconds, f"{culprit} took over {seconds:g} s. {variable} sets that limit."
    try:
        return call()
    except SystemExit as ending:
        raise exit_as_error(ending) from None
    finally:
        del waits[ticket]


def exit_as_error(ending: SystemExit) -> RuntimeError:
    return RuntimeError(f"It called sys.exit({ending.code!r}).")


def seconds_in(variable: str) -> float:
    given = os.environ.get(variable) or DEFAULT_SECONDS[variable]
    try:
        if float(given) > 0:
            return float(given)
    except ValueError:
        pass
    raise InputError(f"{variable} must be a number of seconds above 0; got {given!r}.")


def seconds_left() -> float:
    """Return the seconds left before the current work is given up."""
    watch = _watch.get()
    return watch.until - time.monotonic() if watch else math.inf
