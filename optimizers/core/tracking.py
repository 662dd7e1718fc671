"""What MLflow is told about an optimisation."""

from typing import Any

import dspy

from hmaw.evals.metrics import Metric
from hmaw.evals.reports import tracking
from hmaw.models.gate import Gate
from hmaw.optimizers.core.report import Optimization
from hmaw.tracking.runs import Entry


def optimization_entry(
    seed: dspy.Module, result: dspy.Module, settings: dict[str, Any], metric: Metric, limits: Gate
) -> Entry:
    report: Optimization = result.report
    params = settings | tracking.run_params(metric, limits) | tracking.team_params("team", seed)
    params |= {"verdict": report.verdict, "stop_reason": report.stop_reason}
    metrics = tracking.with_interval("gain", report.gain, report.gain_ci)
    for name, side in (("score_before", report.before), ("score_after", report.after)):
        metrics |= tracking.with_interval(name, side.score, side.ci) if side else {}
    metrics |= {"accepted": float(report.accepted), "p_value": report.p_value, "candidates": len(report.candidates)}
    for name, credit in report.credit.items():
        metrics |= {f"{key}/{tracking.key_for(name)}": getattr(credit, key) for key in ("blame", "tried", "improved")}

    summary = report.to_dict()
    artifacts = {"report.json": summary, "candidates.json": summary["candidates"], "credit.json": summary["credit"]}
    artifacts |= tracking.team_artifacts("seed", seed) | tracking.team_artifacts("team", result)
    artifacts |= {
        f"diffs/{tracking.key_for(name)}.diff": change.diff for name, change in report.changes.items() if change.diff
    }
    artifacts |= {"lineage.txt": report.lineage, "report.html": report.to_html()}
    curves = {"validation_score": report.curve, "best_validation_score": report.best_curve}
    return Entry("optimize", report.seconds, report.usage, params, metrics, artifacts, curves)
