"""How fast a model's server is sent requests: within the rates that were set, and fewer at once after a 429."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import dspy
from dspy import lm15

from hmaw._util.concurrency import raise_if_stopped
from hmaw._util.text import CHARACTERS_PER_TOKEN
from hmaw.errors import check_positive
from hmaw.models.apis.addresses import server_of

RECOVERY = 0.25  # How many more requests may be in flight after each success.
FORGIVEN_AFTER = 60.0  # Seconds without a 429, after which requests in flight are no longer limited.
PROBE_SECONDS = 15.0  # Between requests to a server that is down.
MOST_RECOVERIES = 2  # A request that fails so often while others succeed is at fault itself.

_limiters: dict[tuple[str | None, ...], "RateLimiter"] = {}


@dataclass(frozen=True)
class Rates:
    """How fast to send a model requests, and for how many seconds of an outage to keep trying."""

    requests_per_minute: float | None = None
    tokens_per_minute: float | None = None
    max_outage: float | None = None

    def __post_init__(self) -> None:
        for rate in vars(self).items():
            check_positive(*rate)

    def set_on(self, lm: dspy.BaseLM) -> dspy.BaseLM:
        """Give `lm` these rates. Its copies keep them."""
        if self != UNLIMITED:
            lm.hmaw_rates = self
        return lm


UNLIMITED = Rates()


@dataclass
class Outage:
    """One request's wait for its server."""

    deadline: float
    recoveries: int = 0


class RateLimiter:
    """The pace of all the requests that this process sends to one model on one server.

    Requests are spaced evenly, because providers enforce a limit for a minute over shorter spans too.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition(threading.Lock())
        self._next_request = self._next_tokens = 0.0
        self._in_flight, self._window, self._last_cut = 0, math.inf, -math.inf
        self._successes, self._next_probe = 0, 0.0

    @contextmanager
    def paced(self, rates: Rates, tokens: int) -> Iterator[None]:
        """Wait until a request of about `tokens` may be sent. A 429 then halves the requests allowed in flight."""
        with self._changed:
            while (wait := self._wait(started := time.monotonic())) > 0:
                self._changed.wait(min(wait, 0.25))
                raise_if_stopped()
            self._next_request = started + 60 / (rates.requests_per_minute or math.inf)
            self._next_tokens = started + 60 * tokens / (rates.tokens_per_minute or math.inf)
            self._in_flight += 1
        try:
            yield
        except dspy.LMRateLimitError:
            with self._changed:
                if started > self._last_cut:  # Those sent before the last cut say nothing of the new window.
                    self._window, self._last_cut = max(1, min(self._window, self._in_flight) / 2), time.monotonic()
            raise
        else:
            with self._changed:
                self._window += RECOVERY
                self._successes += 1
        finally:
            with self._changed:
                self._in_flight -= 1
                self._changed.notify(2)

    def wait_out(self, outage: Outage) -> bool:
        """Wait until a failing request should be sent again, and return False if it should be given up.

        While the server is down, one request at a time tries it, so that an outage spends few calls.
        """
        with self._changed:
            successes, now = self._successes, time.monotonic()
            if now >= outage.deadline:
                return False
            if self._next_probe < now:
                self._next_probe = now + PROBE_SECONDS
            while self._successes == successes and (now := time.monotonic()) < min(self._next_probe, outage.deadline):
                self._changed.wait(min(0.25, self._next_probe - now))
                raise_if_stopped()
            if self._successes > successes:
                outage.recoveries += 1
                return outage.recoveries <= MOST_RECOVERIES
            self._next_probe = now + PROBE_SECONDS
            return True

    def correct(self, rates: Rates, tokens: int) -> None:
        """Delay the next request for the `tokens` by which the last one exceeded its estimate."""
        if rates.tokens_per_minute:
            with self._changed:
                self._next_tokens += 60 * tokens / rates.tokens_per_minute

    def _wait(self, now: float) -> float:
        if now > self._last_cut + FORGIVEN_AFTER:
            self._window = math.inf
        return math.inf if self._in_flight + 1 > self._window else max(self._next_request, self._next_tokens) - now


def limiter_of(lm: dspy.BaseLM) -> RateLimiter:
    server = tuple(server_of(lm))
    return _limiters.get(server) or _limiters.setdefault(server, RateLimiter())


def rates_of(lm: dspy.BaseLM) -> Rates:
    return getattr(lm, "hmaw_rates", UNLIMITED)


def tokens_in(request: lm15.Request) -> int:
    """Guess how many tokens the request's prompt has."""
    texts = (getattr(part, "text", "") for message in request.messages for part in message.parts)
    return (len(str(request.system or "")) + sum(map(len, texts))) // CHARACTERS_PER_TOKEN
