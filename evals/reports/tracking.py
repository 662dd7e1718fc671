"""What MLflow is told about teams and their evaluations."""

import re
from collections.abc import Mapping
from typing import Any

import dspy

from hmaw import _context, teamfile
from hmaw.bridges import External
from hmaw.errors import InputError
from hmaw.evals.metrics import Metric
from hmaw.evals.reports.results import Comparison, Evaluation
from hmaw.models.gate import Gate
from hmaw.predictors import agents_of
from hmaw.team import Team
from hmaw.tracking.runs import Entry


def evaluation_entry(
    report: Evaluation | Comparison, teams: Mapping[str, dspy.Module], metric: Metric, gate: Gate
) -> Entry:
    params = run_params(metric, gate)
    artifacts: dict[str, Any] = {"report.json": report.to_dict()}
    for name, team in teams.items():
        params |= team_params(name, team)
        artifacts |= team_artifacts(name, team)
    metrics: dict[str, float | None] = {"n": report.n, "errors": report.errors}
    if isinstance(report, Comparison):
        metrics |= with_interval("score", report.team.score, report.team.ci)
        metrics |= with_interval("against_score", report.against.score, report.against.ci)
        metrics |= with_interval("gain", report.gain, report.gain_ci) | {"p_value": report.p_value}
    else:
        metrics |= with_interval("score", report.score, report.ci)
        metrics |= {f"mean_{name}": mean for name, mean in report.details.items() if name.isidentifier()}
    name = "compare" if isinstance(report, Comparison) else "evaluate"
    return Entry(name, report.seconds, report.usage, params, metrics, artifacts)


def with_interval(name: str, value: float, interval: tuple[float, float]) -> dict[str, float | None]:
    return {name: value, f"{name}_low": interval[0], f"{name}_high": interval[1]}


def key_for(name: str) -> str:
    """An agent's name in a key or a path. MLflow refuses the brackets in a plain predictor's."""
    return re.sub(r"[^\w.-]+", "_", name).strip("_")


def run_params(metric: Metric, gate: Gate) -> dict[str, Any]:
    """The settings of a run, with those that the command line adds, such as the data's name."""
    return {
        **_context.TRACKED_PARAMS.get(),
        "metric": getattr(metric, "__name__", type(metric).__name__),
        "concurrency": gate.concurrency,
        "max_calls": gate.max_calls,
        "max_cost": gate.max_cost,
    }


def team_params(name: str, team: dspy.Module) -> dict[str, Any]:
    lm = dspy.settings.lm or getattr(team, "default_model", None)
    lm = None if isinstance(team, External) else lm
    params = {name: type(team).__name__, f"{name}.model": lm and lm.model}
    if isinstance(team, Team):
        params |= {f"{name}.signature": team.signature.signature, f"{name}.agents": ", ".join(team.agents)}
    return params


def team_artifacts(name: str, team: dspy.Module) -> dict[str, Any]:
    """Each agent's instructions, and the team's file where it can have one."""
    agents = agents_of(team).items()
    artifacts: dict[str, Any] = {f"instructions/{name}/{key_for(key)}.txt": agent.instructions for key, agent in agents}
    if not isinstance(team, Team):
        return artifacts
    if isinstance(team, External):
        return artifacts | {f"{name}.prompts.json": team.prompts}
    try:
        return artifacts | {f"{name}.json": teamfile.dumps(team)}
    except InputError as error:
        return artifacts | {f"{name}.txt": str(error)}
