"""Send any `dspy.LM`'s requests through the gates.

DSPy's cache and retries sit above its engines, where no gate could count them. So both are switched off in the model
and done here instead, one request at a time.
"""

import copy
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import dspy
from dspy import lm15

from hmaw._dspy import CLIENT_KEYS, CallResult, build_request
from hmaw._util.concurrency import in_thread, one_at_a_time, sleep
from hmaw._util.copying import shared_tools
from hmaw.models import prices
from hmaw.models.limits import gate
from hmaw.models.limits.interception import intercepted
from hmaw.models.sending import replies
from hmaw.models.sending.delivery import Delivery
from hmaw.models.stores import cache, journal
from hmaw.usage import Usage

FIRST_DELAY = 0.25
LONGEST_DELAY = 60.0

_latest = threading.local()


def _forwarded(name: str) -> property:
    return property(lambda self: getattr(self.lm, name))


class GatedLM(dspy.BaseLM):
    """Stands in for `lm` during a run.

    Attributes:
        truncated: Whether the latest reply was cut off at its token limit.
    """

    supports_decision_requests = _forwarded("supports_decision_requests")
    supports_function_calling = _forwarded("supports_function_calling")
    supports_reasoning = _forwarded("supports_reasoning")
    supports_response_schema = _forwarded("supports_response_schema")
    supported_params = _forwarded("supported_params")
    supported_tool_result_media = _forwarded("supported_tool_result_media")

    def __init__(self, lm: dspy.BaseLM) -> None:
        self.lm: dspy.BaseLM = ungated(lm)
        self.truncated = False

    def __getattr__(self, name: str) -> Any:
        if name == "lm" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.lm, name)

    def copy(self, **settings: Any) -> "GatedLM":
        return GatedLM(self.lm.copy(**settings))

    def __call__(self, prompt: lm15.Request | str, **options: Any) -> Any:
        if isinstance(prompt, str):
            return self._complete_text(prompt, options)
        if stand_in := intercepted(prompt):
            return stand_in
        wanted = options.pop("cache", None)
        reusable = cache.is_enabled(self.lm) if wanted is None else wanted
        run_journal = journal.current()
        stores: list[Any] = [store for store in (run_journal, cache if reusable else None) if store is not None]
        key = cache.key_for(self.lm, prompt, options) if stores else ""
        if key and not reusable and (number := cache.NUMBER_REQUEST.get()):
            key += f"#{number(key)}"  # With the cache off, a run that asks twice wants two samples.
        gate.announce(key or None)
        with one_at_a_time(key):
            if kept := next(filter(None, (store.get(key) for store in stores)), None):
                response, cost = cache.unpack(kept)
                gate.record(Usage(cache_hits=1), prices.tokens_of(response, cost))
            else:
                response, cost = deliver(self.lm, prompt, options)
                for store in stores:
                    if store is not cache or replies.is_worth_keeping(prompt, response):
                        store.put(key, cache.pack(response, cost))
        _latest.use = key, reusable, response
        if run_journal is not None and not replies.is_worth_keeping(prompt, response):
            run_journal.faulty.add(key)
        self.truncated = response.finish_reason == "length"
        return response

    async def acall(self, prompt: lm15.Request | str, **options: Any) -> Any:
        return await in_thread(partial(self, prompt, **options))

    def _complete_text(self, prompt: str, options: dict[str, Any]) -> list[Any]:
        """DSPy's shorthand, `lm("text")`, which returns a list of `n` outputs."""
        request, settings = build_request(self.lm, prompt, options), self.lm.kwargs | options
        controls = {name: value for name, value in options.items() if name == "cache" or name in CLIENT_KEYS}
        samples = [(settings.get("rollout_id"), index) for index in range(settings.get("n") or 1)]
        return [CallResult.native(self(request, **controls, rollout_id=sample)).outputs[0] for sample in samples]


def deliver(lm: dspy.BaseLM, request: lm15.Request, options: dict[str, Any]) -> tuple[lm15.Response, float | None]:
    """Send `request` through the gates, with retries and without the cache. Returns the reply and its cost."""
    return Delivery(lm, request, options, _pause).run()


@contextmanager
def limits(
    *, concurrency: int | None = None, max_calls: int | None = None, max_cost: float | None = None
) -> Iterator[gate.Gate]:
    """Bound and count the requests that agents make inside a `with` block. What it yields has their `usage`.

    Args:
        concurrency: The most requests in flight at once.
        max_calls: The most requests to send, retries included. The next one raises `BudgetExceeded`.
        max_cost: The most US dollars to spend. Each request reserves the most that it can cost.
    """
    bounds = gate.Gate(concurrency=concurrency, max_calls=max_calls, max_cost=max_cost)
    with through(bounds):
        yield bounds


@contextmanager
def through(bounds: gate.Gate) -> Iterator[None]:
    """Apply a gate to agents, and to plain DSPy predictors that use the configured model."""
    lm = dspy.settings.lm
    with bounds.applied(), dspy.context(lm=GatedLM(lm) if isinstance(lm, dspy.BaseLM) else lm):
        yield


def with_gated_models(program: dspy.Module) -> dspy.Module:
    """Return `program`, or a copy of it, in which plain DSPy predictors' own models pass the gates too."""
    models = [predictor.lm for _, predictor in program.named_sub_modules(dspy.Predict)]
    attached = [lm for lm in models if not isinstance(lm, GatedLM | None)]
    if not attached:
        return program
    return copy.deepcopy(program, shared_tools(program) | {id(lm): GatedLM(lm) for lm in attached})


def forget(unreadable: dspy.AdapterParseError) -> None:
    """Drop this thread's latest reply, if it is the one that could not be read, so that a later run asks again."""
    key, is_cached, response = vars(_latest).pop("use", ("", False, None))
    if key and unreadable.lm_response and unreadable.lm_response.strip() in (response.text or ""):
        if is_cached:
            cache.put(key, {})
        if (run_journal := journal.current()) is not None:
            run_journal.faulty.add(key)


def was_cut_off() -> bool:
    """Whether this thread's latest reply ended at its token limit."""
    *_, response = vars(_latest).get("use", (None,))
    return response is not None and response.finish_reason == "length"


def ungated(lm: dspy.BaseLM) -> dspy.BaseLM:
    """Return the user's own model from behind a `GatedLM`."""
    return lm.lm if isinstance(lm, GatedLM) else lm


def _pause(error: dspy.LMError | None, attempt: int) -> None:
    """Wait for what the server asked for, else exponential backoff with jitter, slower after a rate limit."""
    asked = error and error.retry_after
    if not (isinstance(asked, int | float) and asked >= 0):
        first = FIRST_DELAY * (4 if isinstance(error, dspy.LMRateLimitError) else 1)
        asked = first * 2 ** min(attempt, 10) * random.SystemRandom().uniform(0.5, 1)
    sleep(min(asked, LONGEST_DELAY))
