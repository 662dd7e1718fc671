"""Run cells on Ray. One actor holds the study's gate and its tools' calls, for all the workers together."""

import itertools
import logging
import os
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast
from unittest import mock

from hmaw._util.concurrency import Stopped, in_thread
from hmaw._util.redaction import redact
from hmaw._util.text import clip
from hmaw.errors import BudgetExceeded, InputError, RunError
from hmaw.evals.studies.cell import Cell, Record
from hmaw.evals.studies.running import CallLogs, Ended, attempt, error_text
from hmaw.models.limits import gate
from hmaw.tools.call_log import CallLog
from hmaw.usage import Usage

ATTEMPTS = 3  # For a cell that Ray fails itself, as when its worker is lost or runs out of memory.
WAITING = 1_000_000  # The actor's concurrency. Requests that wait for a slot must never block one that returns it.


def run_on_ray(cells: Sequence[Cell], limits: gate.Gate, address: str, folder: Path) -> Iterator[Ended]:
    """Yield each cell as it ends. `limits.usage` is updated with what the workers send."""
    with connected(address) as ray:
        options = limits.concurrency, limits.max_calls, limits.max_cost, folder
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        # Beside the driver, so that losing a worker's machine cannot lose the ledger.
        actor = ray.remote(GateActor).options(num_cpus=0, max_concurrency=WAITING, label_selector=here).remote(*options)
        task = ray.remote(_measure).options(max_retries=0)
        running: dict[Any, tuple[Cell, str, int]] = {}

        def submit(cell: Cell, tries: int = 1) -> None:
            holder = uuid.uuid4().hex
            running[task.remote(cell, actor, holder, limits.concurrency, limits.limits_cost)] = cell, holder, tries

        try:
            for cell in cells:
                try:
                    submit(cell)
                except TypeError as error:  # Something in it cannot be pickled.
                    yield cell, error_text(error)
            while running:
                (ended,), _ = ray.wait(list(running))
                cell, holder, tries = running.pop(ended)
                ray.get(actor.forget.remote(holder))
                limits.usage = ray.get(actor.usage.remote())
                try:
                    yield cell, ray.get(ended)
                except ray.exceptions.RayTaskError as error:
                    yield cell, error_text(error.cause)
                except ray.exceptions.RayError as error:
                    if tries == ATTEMPTS:
                        yield cell, f"Ray failed it {ATTEMPTS} times. {_reason_for(error)}"
                    else:
                        submit(cell, tries + 1)
        finally:
            for waiting in running:
                ray.cancel(waiting, force=True)
            ray.kill(actor)


def _reason_for(error: Exception) -> str:
    """Return Ray's whole message on one line, since the reason is seldom in its first."""
    return clip(redact(f"{type(error).__name__}: {' '.join(str(error).split())}"), 600)


@contextmanager
def connected(address: str, **options: Any) -> Iterator[Any]:
    """Yield Ray, connected to `address` with Ray's own `options`, unless the caller has connected it already."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError as error:
        raise InputError('Running on Ray needs it installed: pip install "hmaw[ray]".') from error
    if ray.is_initialized():
        yield ray
        return
    if address == "local":
        options["resources"] = {"TPU": 0}  # Ray asks a metadata address about any that it finds.
    try:
        # Even with no dashboard and no statistics, a new cluster starts the dashboard's process, which then asks three
        # clouds' metadata addresses where it is. No setting stops that, and a study needs nothing of that process.
        with mock.patch("ray._private.node.Node.start_api_server"):
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, include_dashboard=False, **options)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"Cannot reach Ray at {address}: {error_text(error)}\nCheck `ray status`.") from error
    try:
        yield ray
    finally:
        ray.shutdown()


class GateActor:
    """Lends the gate's slots to workers. A `holder` is one attempt at one cell; if it is lost, its loans end."""

    def __init__(self, concurrency: int, max_calls: int | None, max_cost: float | None, folder: Path) -> None:
        self._gate = gate.Gate(concurrency=concurrency, max_calls=max_calls, max_cost=max_cost, plans=False)
        self._loans: dict[tuple[str, int], ExitStack] = {}
        self._gone: set[str] = set()
        self._numbers, self._lock = itertools.count(), threading.Lock()
        self._logs = CallLogs(folder)
        self._claims: dict[str, list[tuple[CallLog, int]]] = {}

    async def use_log(self, holder: str, key: str, method: str, *values: Any) -> Any:
        """Call a method of the `CallLog` of this key. Returns its result, or its error."""
        log = self._logs[key]
        try:
            result = await in_thread(partial(getattr(log, method), *values))
        except RunError as error:
            return error
        if method == "claim" and result[1]:
            self._claims.setdefault(holder, []).append((log, result[0]))
        return result

    async def borrow(self, holder: str, quote: gate.Quote) -> tuple[int, int | None] | Exception:
        """Wait for a slot, and charge one call. Returns the loan's number and its reply's limit, or the refusal."""
        # A threaded actor would start all its threads at once.
        return await in_thread(partial(self._lend, holder, quote))

    def _lend(self, holder: str, quote: gate.Quote) -> tuple[int, int | None] | Exception:
        slot = ExitStack()
        try:
            with self._gate.applied():
                cap = slot.enter_context(gate.admitted(quote))
        except (BudgetExceeded, InputError) as refusal:
            return refusal
        with self._lock:
            self._loans[holder, (number := next(self._numbers))] = slot
        if holder in self._gone:
            self.give_back(holder, number, Usage(), is_sent=False)
        return number, cap

    def give_back(self, holder: str, number: int, usage: Usage, is_sent: bool) -> None:
        self.note(usage + Usage(calls=0 if is_sent else -1))
        with self._lock:
            self._loans.pop((holder, number), ExitStack()).close()

    def note(self, usage: Usage) -> None:
        with self._gate.applied():
            gate.record(usage)

    def forget(self, holder: str) -> None:
        """Release a holder's slots. Its requests in flight stay charged, and its open tool calls stay unknown."""
        for log, place in self._claims.pop(holder, ()):
            log.end(place, None)
        with self._lock:
            self._gone.add(holder)
            for loan in [loan for loan in self._loans if loan[0] == holder]:
                self._loans.pop(loan).close()

    def usage(self) -> Usage:
        return self._gate.usage


class _WorkerGate(gate.Gate):
    """A worker's gate, whose slots are the actor's."""

    def __init__(self, actor: Any, holder: str, concurrency: int, limits_cost: bool) -> None:
        super().__init__(concurrency=concurrency, plans=False)
        self._actor, self._holder, self.on_usage = actor, holder, self._note
        self._unreported, self._lock = Usage(), threading.Lock()
        self._limits_cost = limits_cost

    @property
    def limits_cost(self) -> bool:
        return self._limits_cost

    @contextmanager
    def slot(self, quote: gate.Quote) -> Iterator[int | None]:
        import ray

        with super().slot(quote):
            if isinstance(loan := ray.get(self._actor.borrow.remote(self._holder, quote)), Exception):
                self.has_refused = isinstance(loan, BudgetExceeded)
                raise loan
            number, cap = loan
            is_sent = True
            try:
                yield cap
            except (BudgetExceeded, Stopped):  # An optimiser's own gate has refused it since.
                is_sent = False
                raise
            finally:
                ray.get(self._actor.give_back.remote(self._holder, number, self.settle(), is_sent))

    def settle(self) -> Usage:
        """Return and reset the tokens, cost and cache hits that the actor has not been told of."""
        with self._lock:
            usage, self._unreported = self._unreported, Usage()
        return usage

    def _note(self, usage: Usage) -> None:
        with self._lock:
            self._unreported += replace(usage, calls=0)


class _WorkerLog:
    """Stands for a `CallLog` that the actor holds."""

    def __init__(self, actor: Any, holder: str, key: str) -> None:
        self._use = partial(actor.use_log.remote, holder, key)

    def __getattr__(self, method: str) -> Any:
        return partial(self._call, method)

    def _call(self, method: str, *values: Any) -> Any:
        import ray

        if isinstance(result := ray.get(self._use(method, *values)), RunError):
            raise result
        return result


def _measure(cell: Cell, actor: Any, holder: str, concurrency: int, limits_cost: bool) -> Record | str:
    import ray

    limits = _WorkerGate(actor, holder, concurrency, limits_cost)
    try:
        return attempt(cell, limits, cast(CallLog, _WorkerLog(actor, holder, cell.tools_key)))
    finally:
        ray.get(actor.note.remote(limits.settle()))
