"""Find the agents at fault: evaluate a team, and then replay its failed rows."""

import math
import os
import random
import time
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import dspy

from hmaw._util.progress import is_wanted, say
from hmaw.errors import InputError
from hmaw.evals.blame.budget import Budget
from hmaw.evals.blame.causes import cause_in_transcript
from hmaw.evals.blame.experiments import Experiments
from hmaw.evals.blame.tracing import trace
from hmaw.evals.blame.worth import Ablation, Worth
from hmaw.evals.evaluation import evaluate
from hmaw.evals.metrics import Metric
from hmaw.evals.metrics.grading import calls_of
from hmaw.evals.metrics.labelled import metric_for
from hmaw.evals.reports.evaluation import Evaluation
from hmaw.evals.reports.explanation import Explanation, explanation_entry
from hmaw.evals.reports.sections import failures_of
from hmaw.evals.reports.tracking import opening_entry, run_params
from hmaw.evals.rows.customer import customer_of, expected_calls
from hmaw.evals.rows.examples import as_examples
from hmaw.evals.rows.workspace import warn_of_real_tools
from hmaw.evals.running import checkpoint as checkpoints
from hmaw.evals.running.runner import CONCURRENCY
from hmaw.models.factory import as_lm
from hmaw.models.limits.gate import Gate
from hmaw.programs.predictors import is_replayable
from hmaw.programs.warmup import check_models, models_of
from hmaw.tracking.runs import TrackedRun

EVALUATIONS = 2  # The default budget, as a multiple of the calls that the evaluation took.
CONVERSATION_EVALUATIONS = 5  # The same, for conversations. They have more choices, and more that follows each.
WORTH_SHARE = 0.15  # Of the replays' calls, to leave agents out. That also gets what the failed rows leave.


class Plan(NamedTuple):
    """The most calls that an explanation may take."""

    evaluation_calls: int
    replay_calls: int

    def __str__(self) -> str:
        return f"up to {self.evaluation_calls:,} calls to evaluate, and {self.replay_calls:,} to replay"


def plan_for(team: dspy.Module, rows: Sequence[dspy.Example], metric: Metric, max_calls: int | None) -> Plan:
    whole = len(rows) * (expected_calls(team, rows) + calls_of(metric))
    total = max_calls or _evaluations_for(rows) * whole
    evaluation = min(whole, math.ceil(total / EVALUATIONS))
    return Plan(evaluation, total - evaluation if is_replayable(team) else 0)


def explain(
    team: dspy.Module,
    rows: Iterable[dspy.Example],
    metric: Metric | None = None,
    *,
    reflection_model: str | dspy.BaseLM | None = None,
    max_calls: int | None = None,
    max_cost: float | None = None,
    concurrency: int = CONCURRENCY,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    track: bool | None = None,
) -> Explanation:
    """Find the agents at fault: evaluate a team, or any DSPy module, and replay its failed rows with one turn changed.

    Args:
        team: It is given each example's inputs, and never its label.
        rows: Examples, such as `load` returns.
        metric: As for `evaluate`.
        reflection_model: The model that corrects an agent's text. It reads the labels. The default is the team's.
        max_calls: The most requests to send, up to half of them to evaluate. The default is twice the evaluation's,
            or five times for whole conversations.
        max_cost: The most US dollars to spend, shared in the same way.
        concurrency: The most requests in flight at once.
        checkpoint: The file from which a killed run resumes. The default is one for this job in hmaw's folder.
        progress: Whether to show progress. The default is to show it in a terminal or a notebook.
        track: Whether to record an MLflow run. The default is to record one inside an active run.
    """
    if not isinstance(team, dspy.Module):
        raise InputError(f"team must be a team or another dspy.Module; got {type(team).__name__}.")
    rows, shown = as_examples(rows, "rows"), is_wanted(progress)
    metric = metric_for(rows) if metric is None else metric
    gate = Gate(concurrency=concurrency, max_calls=max_calls, max_cost=max_cost)
    default = dspy.settings.lm or getattr(team, "default_model", None)
    reflector = as_lm(reflection_model) or default or next(iter(models_of(team)), None)
    params = run_params(metric, gate) | {"reflection_model": getattr(reflector, "model", None)}
    if is_replayable(team):
        warn_of_real_tools([team], rows[0])
    path = None if checkpoint is None else Path(checkpoint).expanduser()
    with (
        dspy.context(lm=default),
        checkpoints.opened(path, team, rows, {"job": "explain"}) as saved,
        TrackedRun(track).recording(
            partial(opening_entry, "explain", {"team": team}, rows, params), saved.name, bool(saved.journal)
        ) as run,
    ):
        started, budget = time.perf_counter(), Budget(gate, saved.journal)
        if shown and saved.journal.spent.calls:
            say(f"Resuming: {saved.journal.spent.calls:,} calls are paid for, and are not sent again.")
        if reflection_model is not None:
            check_models([*models_of(team), reflector], gate)
        evaluation = _evaluate(team, rows, metric, budget, shown)
        report = _diagnose(Experiments(team, metric, budget, evaluation.top, shown), evaluation, reflector)
        report.usage, report.seconds = budget.usage, time.perf_counter() - started
        report.run_id = run.finish(partial(explanation_entry, report))
        saved.is_finished = True
    return report


def _evaluate(team: dspy.Module, rows: list[dspy.Example], metric: Metric, budget: Budget, shown: bool) -> Evaluation:
    """Evaluate the team on its share of the `budget`, and size the replays' share by the calls that this took."""
    gate, has_ceiling = budget.gate, budget.gate.max_calls is not None
    budget.allow(1 / EVALUATIONS)
    limits = {"concurrency": gate.concurrency, "max_calls": gate.max_calls, "max_cost": gate.max_cost or None}
    with gate.applied():
        evaluation = evaluate(team, rows, metric, **limits, progress=shown, track=False)  # type: ignore[arg-type]
    budget.calls_per_run = max(1, gate.nominal_calls / len(evaluation.rows))
    if not has_ceiling:
        budget.calls = _evaluations_for(rows) * gate.nominal_calls
    return evaluation


def _evaluations_for(rows: Sequence[dspy.Example]) -> int:
    return CONVERSATION_EVALUATIONS if any(map(customer_of, rows)) else EVALUATIONS


def _diagnose(experiments: Experiments, evaluation: Evaluation, reflector: dspy.BaseLM | None) -> Explanation:
    failures, budget = failures_of(evaluation), experiments.budget
    outcomes = random.Random(0).sample(failures.rows, len(failures.rows))
    readings = [failures.reading_of(outcome) for outcome in outcomes if (outcome.score or 0) < experiments.top]
    agents = experiments.agents
    if reflector is None or not is_replayable(experiments.team):
        causes = [cause_in_transcript(reading, "untested") for reading in readings]
        return Explanation.of(evaluation, causes, dict.fromkeys(agents, Worth()), was_replayed=False)
    ablation = Ablation(experiments, outcomes)
    budget.allow(WORTH_SHARE)
    ablation.advance()
    budget.allow(1)
    causes = trace(experiments, readings, reflector)
    ablation.advance()
    return Explanation.of(evaluation, causes, {name: ablation.worth_of(name) for name in agents}, was_replayed=True)
