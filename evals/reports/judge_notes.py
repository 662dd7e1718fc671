"""Tell a report's reader how far its judge can be trusted."""

from hmaw.evals.analysis.judge_check import agreement_of, corrected, has_failed
from hmaw.evals.analysis.length_bias import length_warning
from hmaw.evals.metrics import Metric, Preference, Rubric
from hmaw.evals.reports.comparison import Comparison
from hmaw.evals.reports.evaluation import Evaluation
from hmaw.evals.reports.scores import gain_text, share_text
from hmaw.members.provenance import JudgeCheck

UNCHECKED = (
    "This gain is in the opinion of a judge that was never checked against people's ratings. "
    "Rate some replies, and run hmaw judge."
)


def annotate(report: Evaluation | Comparison, metric: Metric, check: JudgeCheck | None) -> None:
    """Set a report's `corrected`, `judge_fails` and `notes`, if its metric is a judge."""
    if not isinstance(metric, Preference | Rubric):
        return
    if check:
        _correct(report, check)
    if isinstance(report, Comparison) and report.gain > 0:
        if check is None:
            report.notes += (UNCHECKED,)
        if warning := length_warning(report.team.rows, report.against.rows):
            report.notes += (warning,)


def _correct(report: Evaluation | Comparison, check: JudgeCheck) -> None:
    if isinstance(report, Comparison):
        report.corrected = corrected(report.gain, report.gain_ci, check, is_gain=True)
        figure = report.corrected and f"gain is {gain_text(*report.corrected)}"
    else:
        report.corrected = corrected(report.score, report.ci, check)
        figure = report.corrected and f"score is {share_text(*report.corrected)}"
    report.judge_fails = has_failed(check, is_corrected=report.corrected is not None)
    agreement = share_text(*agreement_of(check), digits=0)
    report.notes += (
        f"The judge agrees with {agreement} of {len(check.rated)} ratings that it did not learn from.",
        f"Corrected by those ratings, the {figure}."
        if figure
        else "Those ratings do not show that it tells good answers from bad, so its scores may mean little.",
    )
