"""What MLflow is told about teams and their evaluations."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import dspy

from hmaw import teamfile
from hmaw._util.mlflow_store import key_for
from hmaw.bridges import External
from hmaw.chat.media import without_media
from hmaw.errors import InputError
from hmaw.evals.metrics import Metric
from hmaw.evals.metrics.judged import models_of_metric
from hmaw.evals.reports.comparison import Comparison
from hmaw.evals.reports.evaluation import Evaluation
from hmaw.evals.rows.examples import label_names
from hmaw.models.limits.gate import Gate
from hmaw.programs.predictors import agents_of
from hmaw.programs.warmup import models_of
from hmaw.team import Team
from hmaw.tracking.runs import DESCRIBED_ROWS, TRACKED_PARAMS, Entry, GivenRows

ROW_COLUMNS = ("id", "inputs", "label", "prediction", "score", "feedback", "error", "input_tokens", "output_tokens")


def opening_entry(
    name: str,
    teams: Mapping[str, dspy.Module],
    rows: Sequence[dspy.Example],
    params: Mapping[str, Any],
    files: Mapping[str, str] | None = None,
) -> Entry:
    """Describe a run as it starts. `files` replace the files of the same names that its teams would give."""
    prompts: dict[str, Any] = {}
    for side, team in teams.items():
        params = {**team_params(side, team), **params}
        prompts |= team_artifacts(side, team)
    prompts |= files or {}
    source = TRACKED_PARAMS.get().get("data")
    records = [without_media(dict(row.items()), {}) for row in rows[:DESCRIBED_ROWS]]
    label = next((label for label in label_names(rows[0]) if label in rows[0]), None)
    context = "training" if name == "optimize" else "eval"
    data = GivenRows(Path(source).name if source else "rows", context, records, len(rows), label)
    return Entry(name, params=params, prompts=prompts, data=data)


def evaluation_entry(report: Evaluation | Comparison) -> Entry:
    metrics: dict[str, float | None] = {"n": report.n, "errors": report.errors}
    if isinstance(report, Comparison):
        metrics |= with_interval("score", report.team.score, report.team.ci)
        metrics |= with_interval("against_score", report.against.score, report.against.ci)
        metrics |= {"unreadable": report.team.unreadable, "against_unreadable": report.against.unreadable}
        metrics |= with_interval("gain", report.gain, report.gain_ci) | {"p_value": report.p_value}
    else:
        metrics |= with_interval("score", report.score, report.ci) | {"unreadable": report.unreadable}
        metrics |= {f"mean_{name}": mean for name, mean in report.details.items() if name.isidentifier()}
    sides = {"team": report.team, "against": report.against} if isinstance(report, Comparison) else {"team": report}
    artifacts = {"report.json": report.to_dict()}
    return Entry("", report.seconds, report.usage, {}, metrics, artifacts, tables=row_tables(sides))


def row_tables(sides: Mapping[str, Evaluation | None]) -> dict[str, list[dict[str, Any]]]:
    """Make one table of every side's rows, without their transcripts."""
    records = [
        {"side": name, **{column: record[column] for column in ROW_COLUMNS}}
        for name, side in sides.items()
        for record in (side.to_records() if side else ())
    ]
    return {"rows.json": records} if records else {}


def with_interval(name: str, value: float, interval: tuple[float, float]) -> dict[str, float | None]:
    return {name: value, f"{name}_low": interval[0], f"{name}_high": interval[1]}


def run_params(metric: Metric, gate: Gate) -> dict[str, Any]:
    """Return a run's settings, with those that the command line adds, such as the data's name."""
    return {
        **TRACKED_PARAMS.get(),
        "metric": getattr(metric, "__name__", type(metric).__name__),
        "judge_model": ", ".join(names_of(models_of_metric(metric))) or None,
        "concurrency": gate.concurrency,
        "max_calls": gate.max_calls,
        "max_cost": gate.max_cost,
    }


def names_of(models: Iterable[dspy.BaseLM | None]) -> list[str]:
    return list(dict.fromkeys(lm.model for lm in models if lm is not None))


def team_params(name: str, team: dspy.Module) -> dict[str, Any]:
    lm = dspy.settings.lm or getattr(team, "default_model", None)
    lm = None if isinstance(team, External) else lm
    params = {name: type(team).__name__, f"{name}.model": lm and lm.model}
    params[f"{name}.models"] = ", ".join(names_of(models_of(team))) or None
    if isinstance(team, Team):
        params |= {f"{name}.signature": team.signature.signature, f"{name}.agents": ", ".join(team.agents)}
    return params


def team_artifacts(name: str, team: dspy.Module) -> dict[str, Any]:
    """Return each agent's instructions, and the team file if the team can be saved."""
    agents = agents_of(team).items()
    artifacts: dict[str, Any] = {f"instructions/{name}/{key_for(key)}.txt": agent.instructions for key, agent in agents}
    if isinstance(team, External):
        return artifacts | {f"{name}.prompts.json": team.prompts}
    try:
        return artifacts | {f"{name}.json": teamfile.dumps(team)}
    except InputError as error:
        return artifacts | {f"{name}.txt": str(error)}
