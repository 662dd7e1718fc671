"""Whether an evaluation is good enough to merge or to ship."""

import os
from dataclasses import dataclass
from typing import Any

from hmaw import stats
from hmaw._util.text import clip, to_text
from hmaw.errors import InputError, RunError
from hmaw.evals.baselines import Baseline
from hmaw.evals.outcome import Outcome
from hmaw.evals.reports.completeness import why_incomplete
from hmaw.evals.reports.export import row_record
from hmaw.evals.reports.render.table import Table
from hmaw.evals.reports.results import Comparison, Evaluation, groups_of
from hmaw.evals.reports.scores import gain_text, score_text
from hmaw.evals.reports.wording import rows_text
from hmaw.transcript import fields_as_text

SIGNIFICANCE = 0.05  # The most often that a team which is as good as its baseline fails.
ROWS_LISTED = 10


@dataclass(frozen=True)
class Acceptance:
    """A score against a floor, and a comparison against noise. Either may be left out."""

    report: Evaluation | Comparison
    fail_under: float | None = None
    comparison: Comparison | None = None

    @property
    def evaluation(self) -> Evaluation:
        return self.report.team if isinstance(self.report, Comparison) else self.report

    @property
    def incomplete(self) -> str | None:
        """Why the run settles nothing, if it does not. It then neither passes nor fails."""
        return why_incomplete(self.report)

    @property
    def findings(self) -> list[tuple[bool, str]]:
        """Whether each condition is met, and a sentence that says so."""
        found = []
        if self.fail_under is not None:
            is_met = round(self.evaluation.score, 9) >= self.fail_under
            floor = f"{100 * self.fail_under:g}%" if self.evaluation.is_share else f"{self.fail_under:g}"
            found.append((is_met, f"The score, {score_text(self.evaluation)}, is {'not ' * is_met}under {floor}."))
        if self.comparison is not None:
            losses = [(old.score or 0) - (new.score or 0) for new, old in _pairs(self.comparison)]
            p_value = stats.gain_p_value(losses, groups_of(self.comparison.team.rows))
            is_met = p_value > SIGNIFICANCE
            gain = gain_text(self.comparison.gain, self.comparison.gain_ci, is_share=self.comparison.is_share)
            verdict = "No loss beyond noise" if is_met else "Worse than the baseline"
            moved = f"{sum(loss > 0 for loss in losses)} rows fell and {sum(loss < 0 for loss in losses)} rose"
            found.append((is_met, f"{verdict}: {gain}; {moved} (one-sided p = {p_value:.2g})."))
        return found

    @property
    def passed(self) -> bool:
        return not self.incomplete and all(is_met for is_met, _ in self.findings)

    @property
    def headline(self) -> str:
        return f"No verdict, because {self.incomplete}" if self.incomplete else "Passed" if self.passed else "Failed"

    def to_dict(self) -> dict[str, Any]:
        findings = [sentence for _, sentence in self.findings]
        return {"passed": self.passed, "incomplete": self.incomplete, "findings": findings}

    def to_markdown(self) -> str:
        """A summary for a pull request."""
        parts = [f"## {self.headline}", "\n".join(f"- {sentence}" for _, sentence in self.findings)]
        parts += [(self.comparison or self.evaluation).to_markdown().strip(), f"On {rows_text(self.report)}."]
        if rows := self._rows_to_see():
            heading = "Rows that fell" if self.comparison else "Rows below a full score"
            parts += [f"### {heading}: {len(rows)}", _table_of(rows).to_markdown().strip()]
        return "\n\n".join(parts) + "\n"

    def _rows_to_see(self) -> list[Outcome]:
        if self.comparison:
            return [new for new, old in _pairs(self.comparison) if (new.score or 0) < (old.score or 0)]
        return self.evaluation.failures

    def __str__(self) -> str:
        return " ".join([f"{self.headline}.", *(sentence for _, sentence in self.findings)])


def assert_passes(
    report: Evaluation | Comparison,
    *,
    fail_under: float | None = None,
    against: str | os.PathLike[str] | Evaluation | None = None,
) -> None:
    """Raise AssertionError, with the rows to look at, unless the report is good enough. It is meant for pytest.

    A run that lost over a tenth of its rows, or ran out of budget, raises RunError: it neither passes nor fails.

    Args:
        report: An evaluation, or a comparison, whose team must be no worse than the other beyond noise.
        fail_under: The least score that passes.
        against: An earlier evaluation, or the .jsonl file that it saved, to be no worse than.
    """
    __tracebackhide__ = True
    evaluation, comparison = (report.team, report) if isinstance(report, Comparison) else (report, None)
    if against is not None:
        baseline = Baseline.of(against)
        baseline.check([row.example for row in evaluation.rows])
        comparison = baseline.compare(evaluation)
    if fail_under is None and comparison is None:
        raise InputError("assert_passes needs fail_under, against, or a comparison.")
    acceptance = Acceptance(report, fail_under, comparison)
    if acceptance.incomplete:
        raise RunError(f"{acceptance.headline}.")
    if not acceptance.passed:
        raise AssertionError(acceptance.to_markdown())


def _pairs(comparison: Comparison) -> list[tuple[Outcome, Outcome]]:
    return list(zip(comparison.team.rows, comparison.against.rows, strict=True))


def _table_of(rows: list[Outcome]) -> Table:
    records = [row_record(row, place) for place, row in enumerate(rows[:ROWS_LISTED])]
    columns = {
        "Input": lambda record: clip(fields_as_text(record["inputs"]), 80),
        "Label": lambda record: clip(to_text(record["label"]), 40),
        "Answer": lambda record: clip(record["error"] or to_text(record["prediction"]), 60),
        "Score": lambda record: ", ".join(f"{score:.2g}" for score in record.get("scores", [record["score"]])),
    }
    return Table.of(records, columns)
