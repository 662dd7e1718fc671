"""Estimate the price of a run's average call, when a judge and a reflector make some of the calls."""

from collections.abc import Sequence

import dspy

from hmaw._util.text import CHARACTERS_PER_TOKEN
from hmaw.evals.metrics.grading import Metric, calls_of
from hmaw.evals.metrics.judged import models_of_metric
from hmaw.models.prices import guess_prices

REFLECTION_SHARE = 0.05  # Of a search's calls.
REFLECTION_TOKENS, JUDGE_TOKENS = 2500, 800  # The tokens that each reads, in addition to the query.

Prices = tuple[float, float]  # The least and the likely dollars for one call.


def blended(
    agents: Prices | None,
    calls_per_query: int,
    rows: Sequence[dspy.Example],
    metric: Metric,
    reflector: dspy.BaseLM | None = None,
) -> Prices | None:
    """Blend the `agents`' likely price with the judge's and the reflector's. None if any model has no price."""
    judges = [_likely(lm, rows, JUDGE_TOKENS) for lm in models_of_metric(metric)]
    reflection = _likely(reflector, rows, REFLECTION_TOKENS) if reflector else 0.0
    if agents is None or reflection is None or None in judges:
        return None
    least, likely = agents
    if judges:
        share = calls_of(metric) / (calls_of(metric) + calls_per_query)
        likely += share * (max(judge or 0 for judge in judges) - likely)
    if reflector:
        likely += REFLECTION_SHARE * (reflection - likely)
    return least, likely


def _likely(lm: dspy.BaseLM, rows: Sequence[dspy.Example], tokens: int) -> float | None:
    prices = guess_prices(lm, rows, " " * tokens * CHARACTERS_PER_TOKEN)
    return prices and prices[1]
