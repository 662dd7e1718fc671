"""The phrases that evaluations and comparisons share."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hmaw.evals.reports.comparison import Comparison, Evaluation


def footnote(report: "Evaluation | Comparison", remark: str) -> str:
    remark = remark and f"{remark[0].upper()}{remark[1:]}. "
    notes = "".join(f"{note}\n" for note in (seen_text(report), *report.notes) if note)
    return f"{remark}Brackets hold 95% intervals. On {rows_text(report)}.\n{notes}Spent {report.usage}."


def seen_text(report: "Evaluation | Comparison") -> str:
    """The result on the rows that no optimiser used, where some were."""
    if not report.seen:
        return ""
    others = report.unseen
    if others is None:
        return "Every row was used in optimising, so this score may be too high. Score the team on new rows."
    return f"{report.seen} of these rows were used in optimising. On the other {others.n}: {others._result_text()}."


def details_text(evaluation: "Evaluation") -> str:
    forms = {
        "agreement": "the judge's two orders agree on {1:.0%}",
        "length_difference": "{1:+,.0f} characters against the baseline",
    }
    parts = [forms.get(name, "mean {} {:.3g}").format(name, mean) for name, mean in evaluation.details.items()]
    if not evaluation.is_share:
        parts.append(
            "the metric's scores range from {:g} to {:g}, and are no percentages".format(*evaluation.score_range)
        )
    if any(row.scores for row in evaluation.rows):
        for k, (share, (low, high)) in list(evaluation.pass_k.items())[-1:]:
            parts.append(f"pass^{k} {share:.1%} ({100 * low:.1f} to {100 * high:.1f})")
        parts.append(f"{len(evaluation.flaky)} flaky rows, and {len(evaluation.broken)} that fail in every run")
    if evaluation.parse_rate is not None:
        parts.append(f"{evaluation.parse_rate:.0%} of messages well formed")
    return ", ".join(parts)


def rows_text(report: "Evaluation | Comparison") -> str:
    notes = [f"{report.n} row{'' if report.n == 1 else 's'}"]
    if unreadable := getattr(report, "unreadable", 0):
        notes.append(f"{unreadable} of them with no readable answer")
    if report.partial:
        notes.append(f"{report.partial} of them answered by a team that lost members")
    if report.left_out:
        notes.append(f"leaving out {report.left_out} on loading")
    if report.errors:
        notes.append(f"leaving out {report.errors} lost to errors")
    if report.unreadable_verdicts:
        notes.append(f"leaving out {report.unreadable_verdicts} with an unreadable verdict")
    if report.stop_reason == "budget":
        notes.append("where the budget ran out")
    return ", ".join(notes)
