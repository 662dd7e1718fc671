"""What a request would cost, before it is sent."""

import dspy
from dspy import lm15
from dspy.clients.costs import estimate_cost


def price_for(lm: dspy.BaseLM, input_tokens: int, output_tokens: int) -> float | None:
    """In US dollars, by the model's list price. None if it has none."""
    provider, _, name = lm.model.partition("/")
    usage = lm15.Usage(input_tokens=input_tokens, output_tokens=output_tokens)
    response = lm15.Response(None, name or provider, lm15.Message.assistant("-"), "stop", usage)
    if price := getattr(lm.engine, "price", None):
        return price(lm15.Request(model=lm.model, messages=(lm15.Message.user("-"),)), response)
    return estimate_cost(response, provider=provider if name else "openai", requested_model=response.model)[0]
