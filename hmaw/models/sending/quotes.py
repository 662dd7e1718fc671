"""The most that a request can cost, for `max_cost` to reserve."""

import json
from typing import Any

import dspy
from dspy import lm15

from hmaw._dspy import serde
from hmaw.models.fitting.route import route_of
from hmaw.models.fitting.shaping import will_reason
from hmaw.models.limits.gate import UNPRICED, Quote
from hmaw.models.prices import list_price, price_for

# A token is at least a byte long. These allow for what a provider adds to the bytes that it is sent.
TEMPLATE_TOKENS = 128
TOOL_TOKENS = 700  # For the tools of another client's request, which we do not see.
MEDIA_TOKENS = 50_000  # The most that any provider counts for an image. A long document or recording may be more.
MEDIA = ("image", "document", "audio", "video", "binary")
AMPLE_TOKENS, AMPLE_TOKENS_TO_REASON = 4096, 16_384
USUAL_TOKENS = 256
SAMPLE = 1000  # One token's price is found by pricing this many.


def quote_for(lm: dspy.BaseLM, request: lm15.Request) -> Quote:
    """Quote for `request` as it will be sent."""
    route, config = route_of(lm), request.config
    reasons = will_reason(config, route)
    read = most_tokens_in(serde.request_to_dict(request))
    if request.tools or config.response_format:
        read += route.rules.hidden_tokens
    reading, more = (price_for(lm, read, written, at_most=True) for written in (0, SAMPLE))
    if reading is None or more is None:
        return UNPRICED
    per_token = (more - reading) / SAMPLE
    least = route.rules.least_max_tokens
    thinking = (config.extensions or {}).get("thinking")
    if isinstance(thinking, dict):  # The limit must be above the budget.
        least = max(least, thinking.get("budget_tokens", 0) + 1)
    elif reasons:
        reading += per_token * route.added_budget(config)
    most = config.max_tokens or route.highest_limit(config)
    return Quote(reading, per_token, least, max(least, AMPLE_TOKENS_TO_REASON if reasons else AMPLE_TOKENS), most)


def outside_quote(model: str, messages: Any) -> Quote:
    """Quote for a request that another client sends. hmaw cannot limit its reply, which may cost more."""
    read = most_tokens_in(messages) + TOOL_TOKENS
    reading, more = (list_price(model, read, written) for written in (0, SAMPLE))
    if reading is None or more is None:
        return UNPRICED
    return Quote(reading, (more - reading) / SAMPLE, USUAL_TOKENS, AMPLE_TOKENS, None)


def most_tokens_in(data: Any) -> int:
    """Return an upper bound on the tokens of a request, given as plain data."""
    media = 0

    def without_media(value: Any) -> Any:
        nonlocal media
        if isinstance(value, dict) and str(value.get("type")).removesuffix("_url") in MEDIA:
            media += 1
            return None
        if isinstance(value, dict):
            return {key: without_media(item) for key, item in value.items()}
        return [without_media(item) for item in value] if isinstance(value, list | tuple) else value

    text = json.dumps(without_media(data), ensure_ascii=False, default=str)
    return len(text.encode(errors="replace")) + TEMPLATE_TOKENS + media * MEDIA_TOKENS
