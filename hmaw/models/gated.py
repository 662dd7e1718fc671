"""Send any `dspy.LM`'s requests through the gates.

DSPy's cache and retries sit above its engines, where no gate could count them. So both are switched off in the model
and done here instead, one request at a time.
"""

import copy
import logging
import random
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import dspy
from dspy import lm15

from hmaw import _context
from hmaw._dspy import CLIENT_KEYS, LM_LOGGER, CallResult, adapter_fallback_scope, build_request
from hmaw._util.concurrency import in_thread, one_at_a_time, sleep, wait_for
from hmaw._util.redaction import redact
from hmaw.errors import HmawError
from hmaw.models import cache, gate, journal, pace, replies
from hmaw.models.failures import is_retryable
from hmaw.usage import Usage

FIRST_DELAY = 0.25
LONGEST_DELAY = 60.0
# DSPy knows an overflow only by OpenAI's error code, which llama.cpp and vLLM do not send.
OVERFLOW = re.compile(r"exceeds the available context size|maximum context length")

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
        wanted = options.pop("cache", None)
        reusable = cache.is_enabled(self.lm) if wanted is None else wanted
        ledger = journal.current()
        stores: list[Any] = [store for store in (ledger, cache if reusable else None) if store is not None]
        key = cache.key_for(self.lm, prompt, options) if stores else ""
        if key and not reusable and (run := _context.RECORDING.get()):
            key += f"#{run.next_round(key)}"  # With the cache off, a run that asks twice wants two samples.
        gate.announce(key or None)
        with one_at_a_time(key):
            if kept := next(filter(None, (store.get(key) for store in stores)), None):
                response, cost = cache.unpack(kept)
                gate.record(Usage(cache_hits=1), _worth(response, cost))
            else:
                response, cost = self._send_with_retries(prompt, options)
                for store in stores:
                    if store is not cache or replies.is_worth_keeping(prompt, response):
                        store.put(key, cache.pack(response, cost))
        _latest.use = key, reusable, response
        if ledger is not None and not replies.is_worth_keeping(prompt, response):
            ledger.faulty.add(key)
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

    def _send_with_retries(self, request: lm15.Request, options: dict[str, Any]) -> tuple[lm15.Response, float | None]:
        server, rates = pace.limiter_of(self.lm), pace.rates_of(self.lm)
        attempt, guess = 0, pace.tokens_in(request) if rates.tokens_per_minute else 0
        while True:
            with adapter_fallback_scope() as stream:
                try:
                    with gate.admitted(server.turn(rates, guess)):
                        response, cost = self._send(request, options)
                        server.correct(rates, (response.usage.total_tokens or guess) - guess)
                    if attempt >= self.lm.num_retries or stream.emitted or not replies.is_blank(response):
                        return response, cost
                    sleep(_delay(None, attempt))
                except dspy.LMError as error:
                    self._redact(error)
                    if isinstance(error.__cause__, HmawError):
                        raise error.__cause__ from None  # DSPy wraps whatever an engine raises.
                    # A reply that has begun to stream cannot be taken back.
                    if stream.emitted or attempt >= self.lm.num_retries or not is_retryable(error):
                        if (plainer := _named_by_cause(error)) is None:
                            raise
                        raise plainer from error
                    sleep(_delay(error, attempt))
            attempt += 1

    def _redact(self, error: dspy.LMError) -> None:
        """Here, so that no transcript, report or log that quotes the error can quote a key."""
        own = [*self.lm.kwargs.items(), ("api_key", getattr(self.lm.engine, "_api_key", None))]
        error.message = redact(error.message, own)
        error.args = tuple(redact(part, own) if isinstance(part, str) else part for part in error.args)

    def _send(self, request: lm15.Request, options: dict[str, Any]) -> tuple[lm15.Response, float | None]:
        """Send exactly one request, and record what it cost."""
        entries: list[dict[str, Any]] = []
        once = self.lm.copy(num_retries=0)
        once.update_history = entries.append  # The history entry is the only place where DSPy reports a price.
        logging.getLogger(LM_LOGGER).addFilter(_hide_intended_truncation)
        with _context.IS_CAPPED.set(request.config.max_tokens != _own_limit(self.lm), disable_history=False):
            if once.engine is None and once.async_engine is not None:
                response = wait_for(partial(once.acall, request, cache=False, **options))
            else:
                response = once(request, cache=False, **options)
        cost = None
        for entry in entries:
            if price := getattr(once.engine, "price", None):
                entry["cost"] = price(request, response)
            cost = entry["cost"]
            self.lm.update_history(entry)
        gate.record(_worth(response, cost))
        return replies.mended(response), cost


@contextmanager
def limits(
    *, concurrency: int | None = None, max_calls: int | None = None, max_cost: float | None = None
) -> Iterator[gate.Gate]:
    """Bound and count the requests that agents make inside a `with` block. What it yields has their `usage`.

    Args:
        concurrency: The most requests in flight at once.
        max_calls: The most requests to send, retries included. The next one raises `BudgetExceeded`.
        max_cost: The most US dollars to spend. A request is sent only if it fits at the highest price seen so far.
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
    """`program`, or a copy of it, in which plain DSPy predictors with a model of their own pass the gates too."""
    attached = [predictor.lm for _, predictor in program.named_sub_modules(dspy.Predict) if predictor.lm is not None]
    return copy.deepcopy(program, {id(lm): GatedLM(lm) for lm in attached}) if attached else program


def forget(unreadable: dspy.AdapterParseError) -> None:
    """Drop this thread's latest reply, if it is the one that could not be read, so that a later run asks again."""
    key, is_cached, response = vars(_latest).pop("use", ("", False, None))
    if key and unreadable.lm_response and unreadable.lm_response.strip() in (response.text or ""):
        if is_cached:
            cache.put(key, {})
        if (ledger := journal.current()) is not None:
            ledger.faulty.add(key)


def ungated(lm: dspy.BaseLM) -> dspy.BaseLM:
    """The user's own model behind a `GatedLM`."""
    return lm.lm if isinstance(lm, GatedLM) else lm


def _own_limit(lm: dspy.BaseLM) -> int | None:
    return lm.kwargs.get("max_tokens") or lm.kwargs.get("max_completion_tokens")


def _hide_intended_truncation(entry: logging.LogRecord) -> bool:
    """DSPy warns of every reply that is cut off. Where an agent set the limit itself, its turn says so instead."""
    return not (_context.IS_CAPPED.get() and "truncated" in entry.getMessage())


def _worth(response: lm15.Response, cost: float | None) -> Usage:
    tokens = response.usage
    return Usage(input_tokens=tokens.input_tokens or 0, output_tokens=tokens.output_tokens or 0, cost=cost)


def _named_by_cause(error: dspy.LMError) -> dspy.LMError | None:
    """A more specific error, where the message shows one that DSPy missed."""
    if type(error) is dspy.LMInvalidRequestError and OVERFLOW.search(error.message):
        return dspy.ContextWindowExceededError(model=error.model, message=error.message)
    if isinstance(error, dspy.LMTransportError) and error.message.startswith("read timed out"):
        return dspy.LMTimeoutError(error.message.partition(";")[0], model=error.model)
    return None


def _delay(error: dspy.LMError | None, attempt: int) -> float:
    """What the server asked for, else exponential backoff with jitter, slower after a rate limit."""
    asked = error and error.retry_after
    if not (isinstance(asked, int | float) and asked >= 0):
        first = FIRST_DELAY * (4 if isinstance(error, dspy.LMRateLimitError) else 1)
        asked = first * 2 ** min(attempt, 10) * random.SystemRandom().uniform(0.5, 1)
    return min(asked, LONGEST_DELAY)
