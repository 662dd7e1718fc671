"""The gate: concurrency, budget and usage for every request made inside it. Gates nest, and all of them apply."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace

from hmaw._context import Key
from hmaw._util.concurrency import raise_if_stopped
from hmaw.errors import BudgetExceeded, InputError, OutOfTime, check_count, check_positive
from hmaw.usage import Usage

_ledger = threading.Lock()
_ONE_CALL = Usage(calls=1)
_ROUNDING = 1e-12
# A request whose longest reply costs at most this share of the free money is sent as it is.
FAIR_SHARE = 1 / 16

# The gates that each request passes, outermost first.
GATES = Key["tuple[Gate, ...]"]("hmaw_gates", ())


@dataclass(frozen=True)
class Quote:
    """The most that a request can cost.

    Attributes:
        reading: US dollars for its prompt, or None if its model's price is unknown.
        per_token: US dollars for each token of its reply.
        least_tokens: The lowest limit on its reply with which it is worth sending.
        ample_tokens: A limit that its reply is unlikely to reach.
        most_tokens: The limit that the request or its model already sets on the reply.
    """

    reading: float | None = None
    per_token: float = 0.0
    least_tokens: int = 1
    ample_tokens: int = 1
    most_tokens: int | None = None

    def cost(self, tokens: int) -> float:
        return (self.reading or 0) + self.per_token * self.within_limit(tokens)

    def within_limit(self, tokens: int) -> int:
        return min(tokens, self.most_tokens or tokens)


UNPRICED = Quote()


class Gate:
    """Limits on requests, and the record of those that passed. A gate `within` another is a share of it.

    Attributes:
        usage: What was really sent. The ceilings apply to this.
        worth: The tokens and the cost of all the replies, those from the cache included.
        has_refused: Whether one of its ceilings has stopped a request.
        on_usage: Is called with each addition to `usage`. A call is added before it is sent.
        nominal_calls: The calls that would have been sent with an empty cache and no retries. A search budgets by
            this count, so that it takes the same path when it is run again. Counting them means remembering every
            request, so a long-lived gate, such as a server's, is made with `plans=False`.
    """

    def __init__(
        self,
        *,
        concurrency: int | None = None,
        max_calls: int | None = None,
        max_cost: float | None = None,
        max_seconds: float | None = None,
        within: "Gate | None" = None,
        plans: bool = True,
    ) -> None:
        check_limits(concurrency, max_calls, max_cost, max_seconds)
        self.concurrency, self.max_calls, self.max_cost = concurrency, max_calls, max_cost
        self.usage = self.worth = Usage()
        self.has_refused = False
        self.nominal_calls = 0
        self.on_usage: Callable[[Usage], None] | None = None
        self._opened = time.monotonic()
        self.allow_seconds(max_seconds or math.inf)
        self._in_flight = 0
        self._reserved = 0.0
        self._queue = deque[threading.Condition]()  # First come, first served, so that cheap requests starve none.
        self._has_reply = False
        self._longest_reply = 0
        self._highest_cost = 0.0
        self._unpriced_in_flight = 0
        self._slots = threading.Semaphore(concurrency) if concurrency else nullcontext()
        self._seen: set[str] = set()
        self._plans = plans
        self._chain: tuple[Gate, ...] = (*(within._chain if within else ()), self)

    @contextmanager
    def applied(self) -> Iterator["Gate"]:
        """Pass the requests made inside this block through the gate."""
        with GATES.set((*GATES.get(), *self._chain)):
            yield self

    @contextmanager
    def slot(self, quote: Quote) -> Iterator[int | None]:
        """Hold a slot while a request is in flight. A subclass that reserves money yields the reply's token limit."""
        with self._slots:
            yield None

    @property
    def limits_cost(self) -> bool:
        return self.max_cost is not None

    @property
    def nominal_usage(self) -> Usage:
        """The usage that its requests would have had with an empty cache and no retries."""
        return replace(self.worth, calls=self.nominal_calls, cache_hits=0)

    @property
    def seconds_left(self) -> float:
        return min(gate._deadline for gate in self._chain) - time.monotonic()

    def allow_seconds(self, seconds: float) -> None:
        """Set the deadline, counting from when the gate was made."""
        self._deadline = self._opened + seconds

    def count(self, usage: Usage) -> None:
        """Count against this gate's ceilings what was paid for before it was made."""
        with _ledger:
            self.usage += usage

    def _add(self, usage: Usage) -> None:
        self.usage += usage
        if self.on_usage:
            self.on_usage(usage)

    @property
    def _free(self) -> float:
        """The money that is neither spent nor reserved."""
        return (self.max_cost or math.inf) - (self.usage.cost or 0) - self._reserved + _ROUNDING

    def _ample_tokens(self, quote: Quote) -> int:
        return max(quote.ample_tokens, 2 * self._longest_reply)

    def _must_wait(self, quote: Quote, ticket: threading.Condition) -> bool:
        """Whether a request must wait for others to end. The first is sent alone, to find out if it has a price."""
        if self._queue[0] is not ticket:
            return True
        if not self._in_flight or self.usage.cost is None:
            return False
        if quote.reading is None:
            return not self._has_reply or self._unpriced_in_flight > 0 or self._highest_cost > self._free
        return not self._has_reply or quote.cost(self._ample_tokens(quote)) > self._free

    def _tokens_for(self, quote: Quote) -> int:
        """Return the length of the longest reply that a request may reserve money for."""
        affordable = int((self._free - quote.cost(0)) / quote.per_token)
        if quote.most_tokens and quote.most_tokens <= affordable * FAIR_SHARE:
            return quote.most_tokens
        return quote.within_limit(min(affordable, self._ample_tokens(quote)))

    def _check_budget(self, quote: Quote) -> None:
        if time.monotonic() > self._deadline:
            raise OutOfTime("The time allowed has passed.")
        if self.max_calls is not None and self.usage.calls >= self.max_calls:
            raise BudgetExceeded(f"The limit of {self.max_calls} calls is spent. Raise max_calls to go further.")
        if self.max_cost is None:
            return
        if self.usage.cost is None:
            raise InputError(
                "max_cost cannot be kept, because this model's price is unknown, or its server reports no usage. "
                "Give its price with --price or hmaw.lm(price=), or use max_calls instead."
            )
        least = self._highest_cost if quote.reading is None else quote.cost(quote.least_tokens)
        if least > self._free:
            raise BudgetExceeded(
                f"The limit of ${self.max_cost:g} is spent: the next request could cost ${least:.2g} or more. "
                "Raise max_cost to go further."
            )


def check_limits(
    concurrency: int | None, max_calls: int | None, max_cost: float | None, max_seconds: float | None = None
) -> None:
    if concurrency is not None:
        check_count("concurrency", concurrency, most=1024)
    if max_calls is not None:
        check_count("max_calls", max_calls)
    check_positive("max_cost", max_cost)
    check_positive("max_seconds", max_seconds)


def announce(key: str | None) -> None:
    """Add a request to `nominal_calls`, unless it repeats an earlier one. One that is never cached has no key."""
    with _ledger:
        for gate in GATES.get():
            gate.nominal_calls += key not in gate._seen
            if key is not None and gate._plans:
                gate._seen.add(key)


@contextmanager
def admitted(quote: Quote = UNPRICED, pace: AbstractContextManager[None] | None = None) -> Iterator[int | None]:
    """Wait for a slot in every gate and for `pace`, and charge each gate one call, or raise without charging any.

    The most that the request can cost is reserved until the block ends. This yields the token limit that its reply must
    have for that to hold, or None if it needs no new one.
    """
    gates = GATES.get()
    with ExitStack() as held:
        caps = [held.enter_context(gate.slot(quote)) for gate in reversed(gates) if gate.concurrency]
        if pace:
            held.enter_context(pace)
        raise_if_stopped()
        with _ledger:
            paying = [gate for gate in gates if gate.max_cost is not None]
            _wait_for_money(paying, quote)
            _check(gates, quote)
            if quote.per_token > 0:
                caps += [gate._tokens_for(quote) for gate in paying]
            cap = min(filter(None, caps), default=None)
            reserved = quote.cost(cap or 0)
            if quote.reading is None:
                reserved = max((gate._highest_cost for gate in paying), default=0)
            for gate in gates:
                gate._add(_ONE_CALL)
            _reserve(paying, quote, reserved, 1)
        try:
            yield None if cap == quote.most_tokens else cap
        finally:
            with _ledger:
                _reserve(paying, quote, reserved, -1)
                _wake_next(paying)


def _wait_for_money(gates: list[Gate], quote: Quote) -> None:
    if not gates:
        return
    ticket = threading.Condition(_ledger)
    for gate in gates:
        gate._queue.append(ticket)
    try:
        while any(gate._must_wait(quote, ticket) for gate in gates):
            ticket.wait(0.25)
            raise_if_stopped()
    finally:
        for gate in gates:
            gate._queue.remove(ticket)
        _wake_next(gates)


def _wake_next(gates: list[Gate]) -> None:
    for gate in gates:
        if gate._queue:
            gate._queue[0].notify()


def _check(gates: tuple[Gate, ...], quote: Quote) -> None:
    for gate in gates:
        try:
            gate._check_budget(quote)
        except BudgetExceeded:
            gate.has_refused = True
            raise


def _reserve(gates: list[Gate], quote: Quote, dollars: float, sign: int) -> None:
    """Add a request to those in flight, or with a `sign` of -1, take it away."""
    for gate in gates:
        gate._in_flight += sign
        gate._unpriced_in_flight += sign * (quote.reading is None)
        gate._reserved = gate._reserved + sign * dollars if gate._in_flight else 0.0


def record(usage: Usage, worth: Usage | None = None) -> None:
    """Add tokens and cost to every gate, or a cache hit and what its reply was `worth`."""
    with _ledger:
        for gate in GATES.get():
            gate._add(usage)
            gate.worth += worth or usage
            if usage.cost or not usage.cache_hits:
                gate._has_reply = True
                gate._highest_cost = max(gate._highest_cost, usage.cost or 0)
                gate._longest_reply = max(gate._longest_reply, usage.output_tokens)


def limits_cost() -> bool:
    """Whether a gate around this code needs a quote for each request."""
    return any(gate.limits_cost for gate in GATES.get())


def any_has_refused() -> bool:
    """Whether a gate around this code has stopped a request."""
    return any(gate.has_refused for gate in GATES.get())
