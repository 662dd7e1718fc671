"""Whether a report speaks for all of its rows."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hmaw.evals.reports.comparison import Comparison, Evaluation

MOST_LOST = 0.1  # The share of its rows that a run may lose to errors, and still count.


def why_incomplete(report: "Evaluation | Comparison") -> str | None:
    """Why the report does not speak for all the rows, if it does not."""
    if report.stop_reason == "budget":
        return "the budget ran out"
    lost = report.errors + report.unreadable_verdicts
    if report.partial and too_many_lost(lost + report.partial, report.n + lost):
        return f"{lost + report.partial} of {report.n + lost} rows were lost, or answered by a team that lost members"
    return too_many_lost(lost, report.n + lost)


def too_many_lost(lost: int, rows: int) -> str | None:
    return f"{lost} of {rows} rows were lost" if lost > MOST_LOST * rows else None
