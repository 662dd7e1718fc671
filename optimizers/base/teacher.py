"""A teacher answers some of the rows before the search. It labels those that have no label."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import dspy

from hmaw._util.progress import counter
from hmaw.errors import BudgetExceeded, InputError, RunError
from hmaw.evals.metrics import Preference
from hmaw.evals.reports.comparison import Comparison
from hmaw.evals.rows.examples import Row, labels_for
from hmaw.evals.rows.identity import row_key
from hmaw.evals.running.outcome import Outcome
from hmaw.evals.running.runner import Runner
from hmaw.models.factory import as_lm
from hmaw.models.limits.gate import Gate
from hmaw.optimizers.core.candidate import copy_of
from hmaw.optimizers.core.evaluator import PERFECT
from hmaw.optimizers.core.plan import Plan
from hmaw.optimizers.core.run import OptimizationRun
from hmaw.optimizers.core.splits import MIN_HOLDOUT, MIN_TRAIN, MIN_VALIDATION, Splits, outputs_of
from hmaw.optimizers.reports.distillation import Distillation
from hmaw.programs.predictors import agents_of

Teacher: TypeAlias = dspy.Module | dspy.BaseLM | str

CALLS_SHARE = 0.4  # The most of `max_calls` that the teacher takes.
COST_SHARE = 0.7  # The most of the search's cost and time that it takes.
DEFAULT_ROWS = 400  # It answers so many where there is no `max_calls`.
ENOUGH_LABELLED = 20  # With so many labelled rows to confirm on, the teacher's labels are not used for that.


def as_teacher(teacher: Teacher, student: dspy.Module) -> dspy.Module:
    """Return a copy of a teaching team, or a copy of the student with every agent on a teaching model."""
    if isinstance(teacher, dspy.Module):
        program = copy_of(teacher)
        default = None if dspy.settings.lm else getattr(teacher, "default_model", None)
        for agent in agents_of(program).values():
            agent.predict.lm = agent.own_model or default if agent.runs_here else None
        return program
    if not isinstance(teacher, str | dspy.BaseLM):
        raise InputError(f"teacher must be a team, a model or a model's name; got {type(teacher).__name__}.")
    program, lm = copy_of(student), as_lm(teacher)
    for agent in agents_of(program).values():
        if not agent.runs_here:
            raise InputError("hmaw cannot change the model of another framework's team. Give a team as the teacher.")
        agent.predict.lm = lm
    return program


def rows_to_teach(max_calls: int | None, scale: int, calls: int) -> int:
    """The most rows that the teacher may answer, at `calls` each. `scale` is the multiple of the default budget."""
    return int(CALLS_SHARE * max_calls / calls) if max_calls else DEFAULT_ROWS * scale


def with_teacher_paid(plan: Plan, max_calls: int | None, prices: tuple[float, float] | None) -> Plan:
    """Add the teacher's calls to a student's plan, and blend in the teacher's `prices`."""
    own, total = plan.call_prices, plan.max_calls + plan.teacher_calls
    share = plan.teacher_calls / total
    blended = own and prices and (min(own[0], prices[0]), (1 - share) * own[1] + share * prices[1])
    return replace(plan, max_calls=max_calls or total, call_prices=blended)


def with_teacher(plan: Plan, splits: Splits, outputs: list[str], most: int, calls: int) -> tuple[Plan, Splits]:
    """Choose at most `most` rows for the teacher, at `calls` each. A row that would have no label is left out."""

    def is_labelled(row: dspy.Example) -> bool:
        return bool(labels_for(outputs, row))

    labelled = list(filter(is_labelled, splits.holdout))
    holdout = labelled if len(labelled) >= ENOUGH_LABELLED else splits.holdout
    holdout = holdout[: min(plan.confirmation_rows, max(MIN_HOLDOUT, most // 2))]
    searched = splits.validation + splits.train
    studied = {row_key(row) for row in searched[: 2 * len(splits.validation)]}
    wanted = [row for row in searched if row_key(row) in studied or not is_labelled(row)]
    taught = holdout + wanted[: max(0, most - len(holdout))]
    answered = set(map(row_key, taught))
    kept = _rebalanced(splits, [row for row in searched if row_key(row) in answered or is_labelled(row)], holdout)
    if kept is None:
        fewest = int((MIN_HOLDOUT + 2 * (MIN_TRAIN + MIN_VALIDATION)) * calls / CALLS_SHARE)
        raise InputError(f"max_calls is too small for the teacher to label enough rows. Allow at least {fewest}.")
    plan = replace(plan, train_rows=len(kept.train), validation_rows=len(kept.validation), holdout_rows=len(holdout))
    return replace(plan, teacher_calls=calls * len(taught)), replace(kept, taught=taught)


def _rebalanced(splits: Splits, searched: list[dspy.Example], holdout: list[dspy.Example]) -> Splits | None:
    """The splits with only these rows left, or None if those are too few to search on."""
    given = set(map(row_key, splits.validation))
    count = sum(row_key(row) in given for row in searched) if splits.is_fixed else min(len(given), len(searched) // 2)
    if count < min(MIN_VALIDATION, len(given)) or len(searched) - count < MIN_TRAIN:
        return None
    return replace(splits, train=searched[count:], validation=searched[:count], holdout=holdout)


def teach(run: OptimizationRun, teacher: dspy.Module, student: dspy.Module) -> None:
    """Run the teacher, give `run` its rows with their labels, and leave the teacher's runs with its evaluator."""
    splits, evaluator = run.splits, run.evaluator
    outputs = outputs_of(student, splits.taught)
    gate = Gate(
        concurrency=run.limits.concurrency,
        max_cost=evaluator.gate.max_cost and COST_SHARE * evaluator.gate.max_cost,
        max_seconds=COST_SHARE * evaluator.gate.seconds_left,
        within=evaluator.gate,
    )
    runner = Runner(lambda *_: PERFECT, gate)
    order = run.rng.sample(splits.taught, len(splits.taught))  # A ceiling must leave some rows of each kind.
    with counter("The teacher answers", len(order), evaluator.shown) as advance:
        (answers,) = runner.run([teacher], order, advance)
    runs = {row_key(each.example): _with_label(each, outputs) for each in answers if not each.is_lost}

    def usable(rows: Sequence[dspy.Example]) -> list[dspy.Example]:
        labelled = [runs[row_key(row)].example if row_key(row) in runs else row for row in rows]
        return [row for row in labelled if labels_for(outputs, row)]

    validation = usable(splits.validation)
    kept = _rebalanced(
        replace(splits, validation=validation), validation + usable(splits.train), usable(splits.holdout)
    )
    if kept is None:
        failure = BudgetExceeded if runner.exhausted else RunError
        raise failure(
            f"The teacher labelled too few rows to search on, of {len(order)}. Check it, or raise the ceiling."
        )
    if missed := len(order) - sum(each.prediction is not None for each in runs.values()):
        warnings.warn(f"The teacher gave no answer to {missed} of its {len(order)} rows.", stacklevel=2)
    run.splits = kept
    evaluator.taught = {row_key(each.example): each for each in _scored(run, list(runs.values()), outputs)}


def is_taught(row: dspy.Example) -> bool:
    """Whether its label is a teacher's answer."""
    return bool(vars(row).get("_is_taught"))


def _with_label(outcome: Outcome, outputs: list[str]) -> Outcome:
    """Label a row with the teacher's answer, unless it has a label. A lone output may have another name."""
    prediction = outcome.prediction
    if prediction is None or labels_for(outputs, outcome.example):
        return outcome
    labels = {name: prediction[name] for name in outputs if name in prediction}
    labels = labels or dict.fromkeys(outputs[-1:], prediction.values()[-1])
    row = Row.of(outcome.example, _is_taught=True, _label=None)
    for name, label in labels.items():
        row[name] = label
    return replace(outcome, example=row)


def _scored(run: OptimizationRun, runs: list[Outcome], outputs: list[str]) -> list[Outcome]:
    """Score the teacher's runs by the metric, except those whose label is the teacher's own answer."""
    metric = run.evaluator.metric
    runs = [each for each in runs if labels_for(outputs, each.example)]
    open_runs = [each for each in runs if each.prediction is not None]
    open_runs = [each for each in open_runs if isinstance(metric, Preference) or not is_taught(each.example)]
    rows, predictions = [each.example for each in open_runs], [each.prediction for each in open_runs]
    grades = Runner(metric, run.evaluator.gate, proven=True).score(rows, predictions, lambda: None)
    scores = dict.fromkeys(map(row_key, rows)) | {row_key(each.example): each.score for each in grades}
    return [replace(each, score=scores.get(row_key(each.example), each.score)) for each in runs]


def against_teacher(run: OptimizationRun, student: dspy.Module, margin: float) -> Distillation | None:
    """Compare the student with its teacher on the holdout, reusing the confirmation's answers."""
    taught = run.evaluator.taught
    rows = [row for row in run.splits.holdout if row_key(row) in taught]
    if not rows or run.stop_reason == "interrupted":
        return None
    (ours,) = Runner(run.evaluator.metric, run.limits, proven=True).run([student], rows)
    run.tested += [each.example for each in ours]
    comparison = Comparison.of(ours, [taught[row_key(each.example)] for each in ours])
    if comparison is None:
        return None
    is_agreement = any(map(is_taught, rows)) and not isinstance(run.evaluator.metric, Preference)
    return Distillation(comparison, is_agreement, margin, run.plan.significance, run.usage)
