"""What MLflow is told about a study."""

from hmaw.evals.reports.tracking import with_interval
from hmaw.evals.studies.report import StudyReport
from hmaw.evals.studies.results import CellResult
from hmaw.models.limits.gate import Gate
from hmaw.tracking.runs import TRACKED_PARAMS, Entry
from hmaw.usage import Usage


def opening_entry(title: str, baseline: str, limits: Gate) -> Entry:
    params = {**TRACKED_PARAMS.get(), "title": title, "baseline": baseline}
    params |= {name: getattr(limits, name) for name in ("concurrency", "max_calls", "max_cost")}
    return Entry("study", params=params)


def study_entry(report: StudyReport) -> Entry:
    metrics = {"cells": len(report.cells), "failed": len(report.failures)}
    artifacts = {"report.html": report.to_html(), "report.csv": report.table.to_csv(), "report.json": report.to_dict()}
    return Entry("study", report.seconds, report.usage, {}, metrics, artifacts, children=[*map(_entry, report.cells)])


def _entry(cell: CellResult) -> Entry:
    metrics: dict[str, float | None] = {"n": cell.n, "calls_per_query": cell.calls, "tokens_per_query": cell.tokens}
    measured = {
        "score": (cell.score, cell.ci),
        "score_before": (cell.before, cell.before_ci),
        "gain": (cell.gain, cell.gain_ci),
    }
    for name, (value, interval) in measured.items():
        metrics |= with_interval(name, value, interval) if value is not None and interval else {}
    params = cell.place._asdict() | {"verdict": cell.verdict, "is_noise": cell.is_noise, "error": cell.error}
    prompts = {"team.json": team} if (team := cell.record.get("team")) else {}
    usage, seconds = Usage(**cell.record.get("usage", {})), cell.record.get("seconds", 0)
    return Entry(str(cell.place), seconds, usage, params, metrics, prompts=prompts, has_failed=bool(cell.error))
