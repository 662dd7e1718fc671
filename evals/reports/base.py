"""What evaluations and comparisons have in common: their counts of rows, and whether those suffice."""

import os
from dataclasses import dataclass, field
from typing import Any, Self

from hmaw import stats
from hmaw.evals.reports.export import write_records
from hmaw.evals.reports.render.page import Page
from hmaw.evals.running.rescoring import Rescorer
from hmaw.usage import Usage

MOST_LOST = 0.1  # The share of its rows that a run may lose to errors, and still count.


@dataclass(kw_only=True)
class Measurement(Page):
    """The base of `Evaluation` and `Comparison`.

    Attributes:
        n: The number of rows that finished.
        errors: Rows lost to an outage. They count neither for nor against a team.
        unreadable_verdicts: Rows left out because a judge's verdict could not be read.
        partial: Rows among the `n` that a team answered without a member, whose request had failed.
        left_out: Rows that were left out on loading, and so never ran.
        stop_reason: "finished", or "budget" if `max_calls` or `max_cost` stopped the run.
        run_id: The MLflow run, if one was recorded.
        seen: The number of rows that an optimiser used on a team. They inflate its score.
        unseen: The same report on the other rows, if some rows were seen and some were not.
        corrected: A judged score or gain, corrected by people's ratings, with its interval. None without enough.
        notes: Sentences on how far a judge can be trusted.
        judge_fails: Whether the judge failed its check against people's ratings.
    """

    n: int
    errors: int
    unreadable_verdicts: int = 0
    partial: int = 0
    left_out: int = 0
    usage: Usage
    seconds: float = 0.0
    stop_reason: str = "finished"
    run_id: str | None = None
    seen: int = 0
    unseen: Self | None = field(default=None, repr=False)
    corrected: tuple[float, stats.Interval] | None = None
    notes: tuple[str, ...] = ()
    judge_fails: bool = False
    rescorer: Rescorer | None = field(default=None, repr=False, compare=False)

    def to_records(self) -> list[dict[str, Any]]:
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `to_records` to a .jsonl or a .csv file."""
        write_records(self.to_records(), path)

    def _result_text(self) -> str:
        """Format its score, or its gain."""
        raise NotImplementedError


def why_incomplete(report: Measurement) -> str | None:
    """Say why too few rows finished for the report to be relied on. None if enough did."""
    if report.stop_reason == "budget":
        return "the budget ran out"
    lost = report.errors + report.unreadable_verdicts
    if report.partial and too_many_lost(lost + report.partial, report.n + lost):
        return f"{lost + report.partial} of {report.n + lost} rows were lost, or answered by a team that lost members"
    return too_many_lost(lost, report.n + lost)


def too_many_lost(lost: int, rows: int) -> str | None:
    return f"{lost} of {rows} rows were lost" if lost > MOST_LOST * rows else None
