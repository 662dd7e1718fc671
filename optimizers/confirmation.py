"""Test the search's winner against the seed, once, on rows that the search never saw."""

from collections.abc import Sequence

import dspy

from hmaw.evals.metrics import Metric
from hmaw.evals.reports import Comparison
from hmaw.evals.runner import Runner
from hmaw.models.gate import Gate
from hmaw.optimizers.search import Search
from hmaw.progress import counter
from hmaw.team import Team


def confirm(
    search: Search, challenger: Team, holdout: Sequence[dspy.Example], metric: Metric, limits: Gate
) -> Comparison | None:
    """Compare on as many holdout rows as the remaining calls pay for. None if no row could be finished.

    That number is fixed before any row is run, so the test keeps its level.
    """
    seed = search.trials[0]
    pair = search.budget.calls_per_row
    pair += max(search.calls_after(seed.candidate, outcome, search.best.candidate) for outcome in seed.outcomes)
    rows = holdout[: max(0, search.budget.max_calls - limits.nominal_calls) // pair]
    search.note(f"confirming the best candidate against the seed on {len(rows)} untouched rows")
    with counter("Confirming", len(rows), search.shown) as advance:
        before, after = Runner(metric, limits, proven=True).run([search.team, challenger], rows, advance)
    return Comparison.of(after, before)


def verdict_on(comparison: Comparison, significance: float) -> str:
    if comparison.p_value <= significance and comparison.gain > 0:
        return "confirmed" if comparison.gain_ci[0] > 0 else "likely"
    return "promising" if comparison.gain > 0 else "no_gain"
