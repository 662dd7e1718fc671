"""What requests cost, in US dollars, by DSPy's table of list prices."""

import math
import time
from collections.abc import Sequence
from functools import lru_cache

import dspy
from dspy import lm15

from hmaw._dspy import estimate_cost, input_keys, model_info
from hmaw._util.text import CHARACTERS_PER_TOKEN, to_text

TOKENS_READ, TOKENS_WRITTEN = 500, 250  # Guesses for one call. It reads the query too.


def guess_prices(
    lm: dspy.BaseLM, rows: Sequence[dspy.Example], prompt: str = "", max_tokens: int | None = None
) -> tuple[float, float] | None:
    """The least and the likely price of one call on such rows, after `prompt`. None if the model has no list price."""
    queries = [to_text((row.inputs() if input_keys(row) else row).toDict()) for row in rows[:20]]
    query, known = sum(map(len, queries)) // (CHARACTERS_PER_TOKEN * len(queries)), len(prompt) // CHARACTERS_PER_TOKEN
    written = min(TOKENS_WRITTEN, max_tokens or lm.kwargs.get("max_tokens") or TOKENS_WRITTEN)
    least, likely = _price_for(lm, known + 1, 1), _price_for(lm, max(known, TOKENS_READ) + query, written)
    return None if least is None or likely is None else (least, likely)


def _price_for(lm: dspy.BaseLM, input_tokens: int, output_tokens: int) -> float | None:
    provider, _, name = lm.model.partition("/")
    response = reply_of(name or provider, input_tokens, output_tokens)
    if price := getattr(lm.engine, "price", None):
        return price(lm15.Request(model=lm.model, messages=(lm15.Message.user("-"),)), response)
    return estimate_cost(response, provider=provider if name else "openai", requested_model=response.model)[0]


def price_of(response: lm15.Response, requested: str) -> float | None:
    """At OpenAI's list price, if the model has one of OpenAI's names."""
    model, used = next(filter(_is_listed, (response.model, requested)), None), response.usage
    if model is None or used.input_tokens is None or used.output_tokens is None:
        return None
    special = used.cache_read_tokens, used.cache_write_tokens, used.reasoning_tokens
    is_plain = not any((*special, used.input_audio_tokens, used.output_audio_tokens))
    if is_plain and (response.provider_data or {}).get("service_tier") in (None, "default"):
        rates = _rates(model, max(1, math.ceil(used.input_tokens / 1000)), int(time.time() // 3600))
        return rates and used.input_tokens * rates[0] + used.output_tokens * rates[1]
    return _estimate(response, model)


def reply_of(model: str, input_tokens: int, output_tokens: int) -> lm15.Response:
    usage = lm15.Usage(input_tokens=input_tokens, output_tokens=output_tokens)
    return lm15.Response(None, model, lm15.Message.assistant("-"), "stop", usage)


@lru_cache(maxsize=1024)
def _rates(model: str, thousands: int, hour: int) -> tuple[float, float] | None:
    """For one token in and one out. They vary with a prompt's length and the date, and are slow to look up."""
    tokens = 1000 * thousands
    reading, both = (_estimate(reply_of(model, tokens, written), model) for written in (0, tokens))
    return None if reading is None or both is None else (reading / tokens, (both - reading) / tokens)


def _estimate(response: lm15.Response, model: str) -> float | None:
    return estimate_cost(response, provider="openai-chat", requested_model=model)[0]


@lru_cache(maxsize=256)
def _is_listed(model: str) -> bool:
    """DSPy scans its whole price table for a name that it lacks, which takes longer than all else in a call."""
    return bool(model_info("openai-chat", model))
