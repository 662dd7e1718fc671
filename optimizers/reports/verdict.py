"""The verdict on a confirmation, and the parts that every optimiser's report has."""

from collections.abc import Iterable
from typing import Any

from hmaw.evals.reports.evaluation import Evaluation
from hmaw.optimizers.confirmation.confirm import Confirmation
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.run import OptimizationRun
from hmaw.optimizers.reports.attempts import Change
from hmaw.teamfile.difference import unified

FOR_REVIEW = ("promising", "held", "undecided")  # These keep the seed, and leave a challenger that is worth a look.


def verdict_on(comparison: Confirmation | None, significance: float, margin: float | None = None) -> str:
    """Return the verdict on a challenger. With a `margin`, it need only lose less than that."""
    if comparison is None:
        return "promising"
    if comparison.objection:
        return comparison.objection
    if margin is not None and comparison.p_value <= significance:
        return "no_worse"
    if comparison.p_value <= significance and comparison.gain > 0:
        return "confirmed" if comparison.gain_ci[0] > 0 else "likely"
    return "promising" if comparison.gain + (margin or 0) > 0 else "no_gain"


def measures(
    run: OptimizationRun,
    comparison: Confirmation | None,
    verdict: str,
    otherwise: Evaluation | None,
    notes: Iterable[str] = (),
) -> dict[str, Any]:
    """The parts of a report that every optimiser's has. The seed's score is `otherwise` where none was compared."""
    needed = comparison.rows_needed if comparison and verdict in ("promising", "fitted") else None
    return {
        "accepted": verdict not in (*FOR_REVIEW, "guarded", "no_gain", "never_searched"),
        "verdict": verdict,
        "gain": comparison.gain if comparison else 0.0,
        "gain_ci": comparison.gain_ci if comparison else (0.0, 0.0),
        "p_value": comparison.p_value if comparison else None,
        "rows_needed": needed,
        "before": comparison.against if comparison else otherwise,
        "after": comparison.team if comparison else None,
        "stop_reason": run.stop_reason,
        "usage": run.limits.usage,
        "seconds": run.seconds,
        "notes": (*(comparison.notes if comparison else ()), *notes),
    }


def changes(before: Candidate, after: Candidate) -> dict[str, Change]:
    return {name: _change(before, after, name) for name in after.differences(before)}


def _change(before: Candidate, after: Candidate, agent: str) -> Change:
    old, new = before[agent], after[agent]
    kinds = after.differing_kinds(before, agent)
    summary = " and ".join(kind.describe_change(getattr(old, kind.name), getattr(new, kind.name)) for kind in kinds)
    diffs = [unified(kind.show(getattr(old, kind.name)), kind.show(getattr(new, kind.name))) for kind in kinds]
    return Change(
        old.instructions, new.instructions, len(old.demos), len(new.demos), summary, tuple(filter(None, diffs))
    )
