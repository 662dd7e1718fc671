"""What requests cost, in US dollars: at the user's price, else at the provider's own figure, else at list price."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import dspy
from dspy import lm15

from hmaw._dspy import estimate_cost, input_keys
from hmaw._util.text import CHARACTERS_PER_TOKEN, to_text
from hmaw.errors import InputError
from hmaw.models.apis.catalog import Entry, look_up_served
from hmaw.models.fitting.route import route_of
from hmaw.usage import Usage

# A plan's guesses for one call. The tokens of the query are added to those read.
TOKENS_READ, TOKENS_WRITTEN = 500, 250
TOKENS_REASONED = {"minimal": 50, "low": 400, "medium": 1000}
TOKENS_REASONED_HARD = 4000


@dataclass(frozen=True)
class Price:
    """A price that the user gave, in US dollars for a million tokens."""

    input: float
    output: float

    @classmethod
    def of(cls, price: Any) -> "Price":
        is_pair = isinstance(price, list | tuple) and len(price) == 2
        if not (is_pair and all(map(_is_amount, price))):
            raise InputError(f"price must be the dollars for a million tokens in and out, as (0.5, 2); got {price!r}.")
        return cls(*price)

    def set_on(self, lm: dspy.BaseLM) -> dspy.BaseLM:
        """Give `lm` this price. Its copies keep it."""
        lm.hmaw_price = self
        return lm


def usage_of(lm: dspy.BaseLM, request: lm15.Request, response: lm15.Response, dspy_cost: float | None) -> Usage:
    """Return one reply's tokens and cost. `dspy_cost` is DSPy's own figure, used where there is no better one."""
    billed = ((response.provider_data or {}).get("usage") or {}).get("cost")  # OpenRouter states it.
    if hasattr(lm, "hmaw_price") or hasattr(lm.engine, "price"):
        cost = _cost(lm, request, response)
    elif _is_amount(billed):
        cost = billed
    else:
        cost = _cost(lm, request, response) if dspy_cost is None else dspy_cost
    used, saving = response.usage, 0.0
    if used.cache_read_tokens or used.cache_write_tokens:
        uncached = replace(response, usage=replace(used, cache_read_tokens=None, cache_write_tokens=None))
        saving = (_cost(lm, request, uncached) or 0) - (_cost(lm, request, response) or 0)
    return replace(tokens_of(response, cost), saving=saving)


def tokens_of(response: lm15.Response, cost: float | None) -> Usage:
    used = response.usage
    return Usage(
        input_tokens=used.input_tokens or 0,
        output_tokens=used.output_tokens or 0,
        cost=cost,
        cached_tokens=used.cache_read_tokens or 0,
    )


def price_for(lm: dspy.BaseLM, input_tokens: int, output_tokens: int, *, at_most: bool = False) -> float | None:
    """The price of a call of this size. `at_most` allows for the tokens that cost more: cache writes and reasoning."""
    request = lm15.Request(model=lm.model, messages=(lm15.Message.user("-"),))
    plain = _cost(lm, request, reply_of(lm.model, input_tokens, output_tokens))
    if plain is None or not at_most:
        return plain
    facts = route_of(lm).entry.facts
    if hasattr(lm, "hmaw_price") or not facts:
        return plain
    reading = _cost(lm, request, reply_of(lm.model, input_tokens, 0)) or 0
    tier = 4 if lm.kwargs.get("service_tier") == "priority" else 1
    writes = _markup(facts, "input_cost_per_token", "cache_creation_input_token_cost")
    if getattr(lm.kwargs.get("prompt_cache"), "retention", None) == "long":
        writes = max(writes, _markup(facts, "input_cost_per_token", "cache_creation_input_token_cost_above_1hr"))
    reasons = _markup(facts, "output_cost_per_token", "output_cost_per_reasoning_token")
    return tier * (reading * writes + (plain - reading) * reasons)


def guess_prices(
    lm: dspy.BaseLM, rows: Sequence[dspy.Example], prompt: str = "", max_tokens: int | None = None
) -> tuple[float, float] | None:
    """Guess the lowest and the likely price of one call on such rows. Return None if the model has no price."""
    queries = [to_text((row.inputs() if input_keys(row) else row).toDict()) for row in rows[:20]]
    query = sum(map(len, queries)) // (CHARACTERS_PER_TOKEN * len(queries))
    known = len(prompt) // CHARACTERS_PER_TOKEN
    written = min(TOKENS_WRITTEN, max_tokens or lm.kwargs.get("max_tokens") or TOKENS_WRITTEN)
    least = price_for(lm, known + 1, 1)
    likely = price_for(lm, max(known, TOKENS_READ) + query, written + _guess_reasoning(lm))
    return None if least is None or likely is None else (least, likely)


def price_of(response: lm15.Response, requested: str) -> float | None:
    """Return the list price of a reply: by the model that it names, else by the one that was `requested`."""
    entry = next((it for it in map(look_up_served, (response.model, requested)) if it.is_priced), None)
    return _list_price(entry, response) if entry else None


def list_price(model: str, input_tokens: int, output_tokens: int) -> float | None:
    """The price of a request that another client sent."""
    return price_of(reply_of(model or "unknown", input_tokens, output_tokens), model)


def reply_of(model: str, input_tokens: int, output_tokens: int) -> lm15.Response:
    usage = lm15.Usage(input_tokens=input_tokens, output_tokens=output_tokens)
    return lm15.Response(None, model, lm15.Message.assistant("-"), "stop", usage)


def _cost(lm: dspy.BaseLM, request: lm15.Request, response: lm15.Response) -> float | None:
    used = response.usage
    if given := getattr(lm, "hmaw_price", None):
        if used.input_tokens is None or used.output_tokens is None:
            return None
        return (used.input_tokens * given.input + used.output_tokens * given.output) / 1e6
    if price := getattr(lm.engine, "price", None):
        return price(request, response)
    route = route_of(lm)
    if route.is_server and (cost := price_of(response, lm.model)) is not None:
        return cost
    entry = route.entry
    return _list_price(entry, response) if entry.is_priced else None


def _list_price(entry: Entry, response: lm15.Response) -> float | None:
    used = response.usage
    if used.input_tokens is None or used.output_tokens is None:
        return None
    special = used.cache_read_tokens, used.cache_write_tokens, used.reasoning_tokens
    is_plain = not any((*special, used.input_audio_tokens, used.output_audio_tokens))
    if is_plain and (response.provider_data or {}).get("service_tier") in (None, "default"):
        thousands = max(1, math.ceil(used.input_tokens / 1000))
        rates = _rates(entry.name, entry.namespaces, thousands, int(time.time() // 3600))
        return rates and used.input_tokens * rates[0] + used.output_tokens * rates[1]
    return _estimate(replace(response, model=entry.name), entry.namespaces)


@lru_cache(maxsize=1024)
def _rates(name: str, namespaces: tuple[str, ...], thousands: int, hour: int) -> tuple[float, float] | None:
    """Return the prices of one token in and one out. They vary with length and date, and are slow to look up."""
    tokens = 1000 * thousands
    reading, both = (_estimate(reply_of(name, tokens, written), namespaces) for written in (0, tokens))
    return None if reading is None or both is None else (reading / tokens, (both - reading) / tokens)


def _estimate(response: lm15.Response, namespaces: tuple[str, ...]) -> float | None:
    return estimate_cost(response, provider=namespaces[0], requested_model=response.model, namespaces=namespaces)[0]


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < math.inf


def _markup(facts: Mapping[str, Any], plain: str, special: str) -> float:
    return max(1.0, (facts.get(special) or 0) / (facts.get(plain) or math.inf))


def _guess_reasoning(lm: dspy.BaseLM) -> int:
    """The tokens that one call spends on reasoning."""
    asked = lm.kwargs.get("reasoning_effort") or (lm.kwargs.get("reasoning") or {}).get("effort")
    if asked == "none" or not getattr(lm.engine, "thinking", True):
        asked = "off"
    effort = route_of(lm).effort(asked, lm.kwargs.get("thinking"))
    return 0 if effort == "off" else TOKENS_REASONED.get(effort, TOKENS_REASONED_HARD)
