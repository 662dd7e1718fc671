"""Whether an evaluation is good enough to merge or to ship."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hmaw._util.text import clip, fields_as_text, to_text
from hmaw.errors import InputError, RunError
from hmaw.evals.ci.baselines import Baseline
from hmaw.evals.ci.conditions import Finding, above_floor, no_worse, why_members_failed
from hmaw.evals.reports.base import why_incomplete
from hmaw.evals.reports.comparison import Comparison, team_side_of
from hmaw.evals.reports.evaluation import Evaluation
from hmaw.evals.reports.export import row_record
from hmaw.evals.reports.render.table import Table
from hmaw.evals.reports.wording import rows_text
from hmaw.evals.running.outcome import Outcome

ROWS_LISTED = 10


@dataclass(frozen=True)
class Acceptance:
    """The verdict on a report: it must reach `fail_under`, and `comparison` must show no loss, where given."""

    report: Evaluation | Comparison
    fail_under: float | None = None
    comparison: Comparison | None = None

    @cached_property
    def evaluation(self) -> Evaluation:
        return team_side_of(self.report)

    @cached_property
    def findings(self) -> list[Finding]:
        found = [] if self.fail_under is None else [above_floor(self.evaluation, self.fail_under)]
        return found if self.comparison is None else [*found, no_worse(self.comparison, len(self.evaluation.rows))]

    @property
    def incomplete(self) -> str | None:
        """The reason why the run neither passes nor fails. None if it has a verdict."""
        if reason := why_incomplete(self.report):
            return reason
        if self.report.judge_fails:
            return "the judge fails its check against people's ratings"
        if any(finding.has_failed for finding in self.findings):
            return None
        doubts = [finding.doubt for finding in self.findings if finding.doubt]
        return doubts[0] if doubts else why_members_failed(self.evaluation)

    @property
    def passed(self) -> bool:
        return not self.incomplete and not any(finding.has_failed for finding in self.findings)

    @property
    def headline(self) -> str:
        return f"No verdict, because {self.incomplete}" if self.incomplete else "Passed" if self.passed else "Failed"

    def to_dict(self) -> dict[str, Any]:
        findings = [finding.sentence for finding in self.findings]
        return {"passed": self.passed, "incomplete": self.incomplete, "findings": findings}

    def to_markdown(self) -> str:
        """Summarise the verdict for a pull request."""
        parts = [f"## {self.headline}", "\n".join(f"- {finding.sentence}" for finding in self.findings)]
        parts += [(self.comparison or self.evaluation).to_markdown().strip(), f"On {rows_text(self.report)}."]
        if rows := self._rows_to_see():
            heading = "Rows that fell" if self.comparison else "Rows below a full score"
            parts += [f"### {heading}: {len(rows)}", _table_of(rows).to_markdown().strip()]
        return "\n\n".join(parts) + "\n"

    def _rows_to_see(self) -> list[Outcome]:
        if self.comparison:
            pairs = zip(self.comparison.team.rows, self.comparison.against.rows, strict=True)
            return [new for new, old in pairs if (new.score or 0) < (old.score or 0)]
        return self.evaluation.failures

    def __str__(self) -> str:
        return " ".join([f"{self.headline}.", *(finding.sentence for finding in self.findings)])


def assert_passes(
    report: Evaluation | Comparison,
    *,
    fail_under: float | None = None,
    against: str | os.PathLike[str] | Evaluation | None = None,
) -> None:
    """Raise AssertionError, with the rows to look at, unless the report is good enough. It is meant for pytest.

    Replies that the report took from an earlier run's cache are asked for again. Where there is no verdict, as when
    missing rows could change it, this raises RunError.

    Args:
        report: An evaluation, or a comparison, whose team must be no worse than the other beyond noise.
        fail_under: The least score that passes.
        against: An earlier evaluation, or the .jsonl file that it saved, to be no worse than.
    """
    __tracebackhide__ = True
    if fail_under is None and against is None and isinstance(report, Evaluation):
        raise InputError("assert_passes needs fail_under, against, or a comparison.")
    baseline = None if against is None else Baseline.of(against)
    if baseline:
        baseline.check([row.example for row in team_side_of(report).rows])
    if report.rescorer and report.rescorer.rerun:
        report = report.rescorer.rerun()
    comparison = baseline.compare(report) if baseline else report if isinstance(report, Comparison) else None
    acceptance = Acceptance(report, fail_under, comparison)
    if acceptance.incomplete:
        raise RunError(f"{acceptance.headline}.")
    if not acceptance.passed:
        raise AssertionError(acceptance.to_markdown())


def _table_of(rows: list[Outcome]) -> Table:
    records = [row_record(row, place) for place, row in enumerate(rows[:ROWS_LISTED])]
    columns = {
        "Input": lambda record: clip(fields_as_text(record["inputs"]), 80),
        "Label": lambda record: clip(to_text(record["label"]), 40),
        "Answer": lambda record: clip(record["error"] or to_text(record["prediction"]), 60),
        "Score": lambda record: ", ".join(f"{score:.2g}" for score in record.get("scores", [record["score"]])),
    }
    return Table.of(records, columns)
