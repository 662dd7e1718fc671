"""Get one reply from a model: fit the request, pass the gates, and send it again where that can help."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import dspy
from dspy import lm15

from hmaw._context import Key
from hmaw._dspy import LM_LOGGER, adapter_fallback_scope, is_native
from hmaw._util.concurrency import wait_for
from hmaw._util.deadlines import seconds_left, supervised
from hmaw._util.progress import duration
from hmaw.errors import BudgetExceeded, HmawError, Overdue
from hmaw.models import pace, prices
from hmaw.models.apis import failures
from hmaw.models.fitting import refusals, shaping
from hmaw.models.fitting.route import alternative_to, route_of
from hmaw.models.limits import gate
from hmaw.models.sending import quotes, replies, truncation
from hmaw.models.server import ServerEngine
from hmaw.usage import Usage

SMALLEST_CAP = 256  # Tokens. If a request overflows with a limit this low, its prompt is too long.
DEFAULT_TIMEOUT = 600  # Seconds, as in DSPy.
GRACE_SECONDS = 1  # Added to a timeout, so that the HTTP client notices a silent server first.

# Whether the request in flight has a token limit of hmaw's or an agent's own, so that a cut reply is no surprise.
IS_CAPPED = Key[bool]("hmaw_capped", False)


class Delivery:
    """One request, from its first attempt to its reply. `pause` waits before a retry."""

    def __init__(
        self,
        lm: dspy.BaseLM,
        request: lm15.Request,
        options: dict[str, Any],
        pause: Callable[[dspy.LMError | None, int], None],
    ) -> None:
        self._lm, self._request, self._options, self._pause = lm, request, options, pause
        self._limiter, self._rates = pace.limiter_of(lm), pace.rates_of(lm)
        self._target = (alternative_to(lm) if route_of(lm).needs_alternative else None) or lm
        self._first_failure: dspy.LMError | None = None  # Why the alternative is being tried.
        self._sent = request
        self._search = refusals.RefusalSearch(route_of(self._target).refusals)
        self._retries = 0
        self._outage: pace.Outage | None = None
        self._cap: int | None = None  # The token limit that `max_cost` put on the latest attempt.
        self._low_cap = 0  # A limit that proved too low for the reply.
        self._highest_cap: int | None = None  # The highest limit that fits in the model's context.

    def run(self) -> tuple[lm15.Response, float | None]:
        """Return the reply and its cost."""
        while True:
            response, cost, has_streamed = self._answered()
            if not self._asks_again(response, has_streamed):
                truncation.check(self._request, response, route_of(self._lm), self._tokens_read)
                return response, cost

    def _answered(self) -> tuple[lm15.Response, float | None, bool]:
        """Attempt the request until it gets a reply. Returns that, its cost, and whether it was streamed."""
        while True:
            with adapter_fallback_scope() as stream:  # A reply that has begun to stream cannot be taken back.
                try:
                    return *self._attempt(), stream.emitted
                except dspy.LMError as error:
                    if stream.emitted or not self._recovers_from(error):
                        raise

    def _tokens_read(self, probe: lm15.Request) -> int | None:
        with dspy.context(send_stream=None):
            response, _, _ = Delivery(self._lm, probe, self._options, self._pause)._answered()
        return response.usage.input_tokens

    def _attempt(self) -> tuple[lm15.Response, float | None]:
        route = route_of(self._target)
        native = is_native(self._target, self._options, self._request)
        self._sent = shaping.fitted(self._request, route, is_native=native)
        quote = self._quote() if gate.limits_cost() else gate.UNPRICED
        guess = pace.tokens_in(self._sent) if self._rates.tokens_per_minute else 0
        with gate.admitted(quote, self._limiter.paced(self._rates, guess)) as cap:
            self._cap = cap or self._highest_cap
            if self._cap:
                self._sent = replace(self._sent, config=replace(self._sent.config, max_tokens=self._cap))
            reduced = self._search.reduced(self._sent, is_server=route.is_server) if route.is_remote else self._sent
            response, cost = self._send(reduced)
            self._limiter.correct(self._rates, (response.usage.total_tokens or guess) - guess)
        route.note_answer(response.model)
        route_of(self._lm).needs_alternative = self._target is not self._lm
        replies.warn_of_losses(response, route)
        return replies.mended(response), cost

    def _quote(self) -> gate.Quote:
        quote = quotes.quote_for(self._target, self._sent)
        quote = replace(quote, most_tokens=self._highest_cap or quote.most_tokens)
        if dspy.settings.send_stream is not None:  # It will have only one attempt.
            return replace(quote, ample_tokens=quote.most_tokens or quote.ample_tokens)
        least, ample = max(quote.least_tokens, self._low_cap + 1), max(quote.ample_tokens, 4 * self._low_cap)
        return replace(quote, least_tokens=least, ample_tokens=ample)

    def _send(self, request: lm15.Request) -> tuple[lm15.Response, float | None]:
        """Send exactly one request, and record what it cost."""
        entries: list[dict[str, Any]] = []
        once = self._target.copy(num_retries=0, **route_of(self._target).missing_key(self._target))
        once.update_history = entries.append  # The history entry is the only place where DSPy reports a price.
        logging.getLogger(LM_LOGGER).addFilter(_hide_intended_truncation)
        try:
            with IS_CAPPED.set(request.config.max_tokens != _own_limit(self._lm), disable_history=False):
                response = self._in_time(partial(_complete, once, request, self._options))
        except dspy.LMError as error:
            return self._failed(request, error)
        usage = prices.usage_of(self._target, request, response, entries[-1]["cost"] if entries else None)
        for entry in entries:
            self._lm.update_history(entry | {"cost": usage.cost})
        gate.record(usage)
        if broken := failures.broken_off(response, self._lm.model):
            raise broken
        return response, usage.cost

    def _in_time(self, complete: Callable[[], lm15.Response]) -> lm15.Response:
        """Wait for a whole reply. The HTTP client times out only on silence, and a reply may trickle for ever."""
        seconds = min(self._patience(), seconds_left())
        try:
            return complete() if math.isinf(seconds) else supervised(complete, seconds)
        except Overdue:
            if gate.limits_cost():  # Its provider may bill for it.
                quote = quotes.quote_for(self._target, self._sent)
                gate.record(Usage(cost=quote.cost(quote.ample_tokens)))
            if seconds_left() <= 0:
                raise
            raise dspy.LMTimeoutError(f"The reply had not ended after {seconds:.0f} s.", model=self._lm.model) from None

    def _patience(self) -> float:
        """The seconds that a whole reply may take. A model in this process takes as long as it needs."""
        if not route_of(self._target).is_remote:
            return math.inf
        engine = self._target.engine
        settings = engine.dump_state() if isinstance(engine, ServerEngine) else self._target.kwargs
        timeout = (settings | self._options).get("timeout")
        seconds = timeout if isinstance(timeout, int | float) else DEFAULT_TIMEOUT
        return GRACE_SECONDS + (seconds if dspy.settings.send_stream is None else max(seconds, DEFAULT_TIMEOUT))

    def _failed(self, request: lm15.Request, error: dspy.LMError) -> tuple[lm15.Response, float | None]:
        """Raise `error` as the class that fits its cause. For a content filter's error, return a refusal instead."""
        failures.remove_keys(error, self._lm)
        if isinstance(error.__cause__, HmawError):
            raise error.__cause__ from None  # DSPy wraps whatever an engine raises.
        billed, usage = getattr(error, "partial", None), Usage()
        if isinstance(billed, lm15.Response) and billed.usage.total_tokens:
            usage = prices.usage_of(self._target, request, billed, prices.price_of(billed, self._lm.model))
            gate.record(usage)
        if failures.is_filtered(error):
            return replies.withheld(request.model), usage.cost
        named = failures.named_by_cause(error)
        if named is error:
            raise error
        raise named from error

    def _asks_again(self, response: lm15.Response, has_streamed: bool) -> bool:
        """Whether another attempt may get a whole reply where this one did not."""
        route = route_of(self._target)
        refused, lacks_more = self._search.conclude()
        for name in refused:
            route.warn_once(name, f"does not take {name} as it was given, so that is left out.")
        if lacks_more and not has_streamed:
            return True
        if response.finish_reason == "length" and self._cap and self._cap != self._highest_cap:
            if has_streamed:
                raise BudgetExceeded("max_cost could not pay for the rest of this reply. Raise it to go further.")
            self._low_cap = self._cap  # The gate refuses the next attempt, unless it can pay for a longer reply.
            return True
        if has_streamed:
            return False
        needs_room = self._request.config.max_tokens and replies.is_cut_by_reasoning(response)
        if needs_room and route.is_remote and self._sent.config.max_tokens == self._request.config.max_tokens:
            route.has_reasoned = True
            route.warn_once("room", "spent its token limit on reasoning, so it gets more. --no-thinking is cheaper.")
            return self._may_retry()
        if replies.is_blank(response) and self._may_retry():
            self._pause(None, self._retries - 1)
            return True
        return False

    def _recovers_from(self, error: dspy.LMError) -> bool:
        """Prepare another attempt, if one may succeed."""
        route = route_of(self._target)
        if isinstance(error, dspy.ContextWindowExceededError) and self._cap and self._cap > SMALLEST_CAP:
            self._highest_cap, self._low_cap = self._cap // 4, 0  # Some servers count the limit against the context.
            return True
        if failures.may_be_wrong_protocol(error) and not route.has_answered:
            return self._tries_alternative(error)
        if not failures.is_retryable(error):
            return self._search.leaves_out_more(error)
        if self._may_retry():
            self._pause(error, self._retries - 1)
            return True
        return self._waits_out(error)

    def _may_retry(self) -> bool:
        self._retries += 1
        return self._retries <= self._lm.num_retries

    def _tries_alternative(self, error: dspy.LMError) -> bool:
        if self._first_failure and error.status in failures.NOT_SERVED:
            raise self._first_failure
        if self._target is not self._lm or (alternative := alternative_to(self._lm)) is None:
            return False
        self._target, self._first_failure = alternative, error
        self._search = refusals.RefusalSearch(route_of(alternative).refusals)
        return True

    def _waits_out(self, error: dspy.LMError) -> bool:
        """After the ordinary retries, wait for the server to come back, for as long as the user allows."""
        seconds = self._rates.max_outage
        if not seconds:
            return False
        if self._outage is None:
            self._outage = pace.Outage(time.monotonic() + seconds)
            cause = error.status or type(error).__name__
            route_of(self._lm).warn_once("outage", f"is failing ({cause}). Waiting for up to {duration(seconds)}.")
        return self._limiter.wait_out(self._outage)


def _complete(lm: dspy.BaseLM, request: lm15.Request, options: dict[str, Any]) -> lm15.Response:
    if lm.engine is None and lm.async_engine is not None:
        return wait_for(partial(lm.acall, request, cache=False, **options))
    return lm(request, cache=False, **options)


def _own_limit(lm: dspy.BaseLM) -> int | None:
    return lm.kwargs.get("max_tokens") or lm.kwargs.get("max_completion_tokens")


def _hide_intended_truncation(entry: logging.LogRecord) -> bool:
    """DSPy warns of every reply that is cut off. Where an agent set the limit itself, its turn says so instead."""
    return not (IS_CAPPED.get() and "truncated" in entry.getMessage())
