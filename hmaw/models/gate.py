"""The gate: concurrency, budget and usage for every request made inside it. Gates nest, and all of them apply."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

from hmaw import _context
from hmaw._util.concurrency import raise_if_stopped
from hmaw.errors import BudgetExceeded, InputError, OutOfTime, check_count, check_positive
from hmaw.usage import Usage

_ledger = threading.Condition(threading.Lock())
_ONE_CALL = Usage(calls=1)


class Gate:
    """Limits on requests, and the record of those that passed. A gate `within` another is a share of it.

    Attributes:
        usage: What was really sent. The ceilings apply to this.
        worth: The tokens and the cost of all the replies, those from the cache included.
        has_refused: Whether one of its ceilings has stopped a request.
        on_usage: Is told of each addition to `usage`, and of a call before it is sent.
        nominal_calls: What an empty cache and a faultless server would have been sent. A search plans by this, so
            that it takes the same path when it is run again. That means remembering every request, which a gate
            that lives as long as a server must not: it is made without `plans`.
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
        self._deadline = time.monotonic() + (max_seconds or math.inf)
        self._in_flight = 0
        self._dearest: float | None = None
        self._slots = threading.Semaphore(concurrency) if concurrency else nullcontext()
        self._seen: set[str] = set()
        self._plans = plans
        self._chain: tuple[Gate, ...] = (*(within._chain if within else ()), self)

    @contextmanager
    def applied(self) -> Iterator["Gate"]:
        """Pass the requests made inside this block through the gate."""
        with _context.GATES.set((*_gates(), *self._chain)):
            yield self

    def slot(self) -> AbstractContextManager[object]:
        """Held while a request is in flight."""
        return self._slots

    @property
    def seconds_left(self) -> float:
        return min(gate._deadline for gate in self._chain) - time.monotonic()

    def _add(self, usage: Usage) -> None:
        self.usage += usage
        if self.on_usage:
            self.on_usage(usage)

    @property
    def _must_wait(self) -> bool:
        """Whether the requests in flight, at the highest price so far, might leave too little for one more."""
        if self.max_cost is None or not self._in_flight or self.usage.cost is None:
            return False
        return self._dearest is None or self.usage.cost + (self._in_flight + 1) * self._dearest > self.max_cost

    def _check_budget(self) -> None:
        if time.monotonic() > self._deadline:
            raise OutOfTime("The time allowed has passed.")
        if self.max_calls is not None and self.usage.calls >= self.max_calls:
            raise BudgetExceeded(f"The limit of {self.max_calls} calls is spent. Raise max_calls to go further.")
        if self.max_cost is None:
            return
        if self.usage.cost is None:
            raise InputError(
                "max_cost cannot be kept, because this model's price is unknown, or its server reports no usage. "
                "Use max_calls instead."
            )
        if round(self.usage.cost + (self._dearest or 0), 12) > self.max_cost:
            raise BudgetExceeded(f"The limit of ${self.max_cost:g} is spent. Raise max_cost to go further.")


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
    """Count a request as nominal, unless it repeats an earlier one. A request that is never cached has no key."""
    with _ledger:
        for gate in _gates():
            gate.nominal_calls += key not in gate._seen
            if key is not None and gate._plans:
                gate._seen.add(key)


@contextmanager
def admitted(turn: AbstractContextManager[None] | None = None) -> Iterator[None]:
    """Wait for a slot in every gate and for `turn`, and charge each gate one call, or raise without charging any."""
    gates = _gates()
    with ExitStack() as held:
        for gate in reversed(gates):
            if gate.concurrency:
                held.enter_context(gate.slot())
        if turn:
            held.enter_context(turn)
        raise_if_stopped()
        with _ledger:
            while any(gate._must_wait for gate in gates):
                _ledger.wait(0.05)
                raise_if_stopped()
            for gate in gates:
                try:
                    gate._check_budget()
                except BudgetExceeded:
                    gate.has_refused = True
                    raise
            for gate in gates:
                gate._add(_ONE_CALL)
                gate._in_flight += 1
        try:
            yield
        finally:
            with _ledger:
                for gate in gates:
                    gate._in_flight -= 1
                _ledger.notify()


def record(usage: Usage, worth: Usage | None = None) -> None:
    """Add tokens and cost to every gate, or a cache hit and what its reply was `worth`."""
    with _ledger:
        for gate in _gates():
            gate._add(usage)
            gate.worth += worth or usage
            if usage.cost is not None and (usage.cost or not usage.cache_hits):
                gate._dearest = max(gate._dearest or 0, usage.cost)


def any_has_refused() -> bool:
    """Whether a gate around this code has stopped a request."""
    return any(gate.has_refused for gate in _gates())


def _gates() -> tuple[Gate, ...]:
    return _context.GATES.get()
