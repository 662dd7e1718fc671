import pytest
from dspy.clients.costs import estimate_cost

from hmaw.models.prices import price_of, reply_of


@pytest.mark.parametrize("model", ["gpt-4o-mini", "gpt-5.4", "nobody's"])
@pytest.mark.parametrize("tokens", [0, 1, 1234, 272_000, 272_001])
def test_remembered_rates_give_dspy_s_price(model, tokens):
    reply = reply_of(model, tokens, 77)
    expected, _ = estimate_cost(reply, provider="openai-chat", requested_model=model)
    assert price_of(reply, model) == (expected and pytest.approx(expected, rel=1e-9))
