"""What MLflow is told about an optimisation."""

import dspy

from hmaw._util.mlflow_store import key_for
from hmaw.evals.reports import tracking
from hmaw.optimizers.reports.optimization import Optimization
from hmaw.tracking.runs import Entry


def optimization_entry(result: dspy.Module) -> Entry:
    """The end of a run. One that was interrupted goes on later, so its verdict is not yet a parameter."""
    report: Optimization = result.report
    is_final = report.stop_reason != "interrupted"
    params = {"verdict": report.verdict, "stop_reason": report.stop_reason} if is_final else {}
    metrics = tracking.with_interval("gain", report.gain, report.gain_ci)
    for name, side in (
        ("score_before", report.before),
        ("score_after", report.after),
        ("score_incumbent", report.incumbent),
    ):
        metrics |= tracking.with_interval(name, side.score, side.ci) if side else {}
    metrics |= {"accepted": float(report.accepted), "p_value": report.p_value, "candidates": len(report.candidates)}
    for name, credit in report.credit.items():
        metrics |= {f"{key}/{key_for(name)}": getattr(credit, key) for key in ("blame", "tried", "improved")}

    summary = report.to_dict()
    artifacts = {"report.json": summary, "candidates.json": summary["candidates"], "credit.json": summary["credit"]}
    artifacts |= {f"diffs/{key_for(name)}.diff": change.diff for name, change in report.changes.items() if change.diff}
    artifacts |= {"lineage.txt": report.lineage, "report.html": report.to_html()}
    curves = {"validation_score": report.curve, "best_validation_score": report.best_curve}
    tables = tracking.row_tables({"before": report.before, "after": report.after}) if is_final else {}
    prompts = tracking.team_artifacts("team", result)
    return Entry("optimize", report.seconds, report.usage, params, metrics, artifacts, curves, tables, prompts=prompts)
