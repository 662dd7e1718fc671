"""The sections of a report that show rows: those that failed, and those that changed."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from hmaw.evals.reports.export import row_record
from hmaw.evals.reports.failures import Failures
from hmaw.evals.reports.render.failures import filtered_rows, why_it_fails
from hmaw.evals.reports.render.page import section
from hmaw.evals.reports.render.rows import ROWS_SHOWN, moved

if TYPE_CHECKING:
    from hmaw.evals.reports.comparison import Evaluation


def moves(before: "Evaluation", after: "Evaluation", most: int) -> dict[str, Any]:
    """The number of rows that were `fixed` and that `broke`, and the records of both runs on the first few."""
    pairs = [(place, *pair) for place, pair in enumerate(zip(before.rows, after.rows, strict=True))]
    found = {}
    for kind, sign in (("fixed", 1), ("broke", -1)):
        own = [(place, old, new) for place, old, new in pairs if sign * ((new.score or 0) - (old.score or 0)) > 0]
        records = [[row_record(old, place), row_record(new, place)] for place, old, new in own[:most]]
        found[kind] = {"total": len(own), "pairs": records}
    return found


def failures_of(evaluation: "Evaluation", against: "Evaluation | None" = None) -> Failures:
    return Failures(evaluation.rows, evaluation.failures, against.rows if against else ())


def failure_sections(
    evaluation: "Evaluation", heading: str = "Why it fails", against: "Evaluation | None" = None
) -> Iterator[Markup]:
    failures = failures_of(evaluation, against)
    yield why_it_fails(failures, heading)
    yield filtered_rows(evaluation.rows, failures)


def moved_rows(before: "Evaluation", after: "Evaluation") -> Markup:
    return section("Rows that changed", *moved(moves(before, after, ROWS_SHOWN)))
