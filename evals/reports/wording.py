"""The phrases that evaluations and comparisons share."""

from hmaw.evals.reports.base import Measurement


def footnote(report: Measurement, remark: str) -> str:
    remark = remark and f"{remark[0].upper()}{remark[1:]}. "
    notes = "".join(f"{note}\n" for note in (seen_text(report), *report.notes) if note)
    return f"{remark}Brackets hold 95% intervals. On {rows_text(report)}.\n{notes}Spent {report.usage}."


def seen_text(report: Measurement) -> str:
    """Give the result on the rows that no optimiser used, if it used any."""
    if not report.seen:
        return ""
    others = report.unseen
    if others is None:
        return "Every row was used in optimising, so this score may be too high. Score the team on new rows."
    return f"{report.seen} of these rows were used in optimising. On the other {others.n}: {others._result_text()}."


def rows_text(report: Measurement) -> str:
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
