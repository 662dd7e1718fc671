"""Tune a judge on people's ratings, and measure its agreement on ratings that it did not see."""

import random
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import dspy

from hmaw.errors import InputError
from hmaw.evals.analysis.judge_check import agrees, check_from, judge_rows, subject_of
from hmaw.evals.evaluation import evaluate
from hmaw.evals.metrics.grading import verdict
from hmaw.evals.reports.evaluation import Evaluation
from hmaw.evals.reports.scores import score_text
from hmaw.evals.rows.examples import as_examples
from hmaw.evals.rows.ratings import LOGGED, NEUTRAL, RATING
from hmaw.judge import Judge, RubricJudge
from hmaw.members.provenance import provenance_of
from hmaw.models.gated import limits
from hmaw.optimizers.core.splits import available_rows
from hmaw.optimizers.prompts.mas_gepa import MASGEPA
from hmaw.optimizers.reports.optimization import Optimization
from hmaw.usage import Usage

TUNING_SHARE = 0.7  # Of `max_cost`. The rest is for the agreement.


@dataclass(frozen=True)
class TunedJudge:
    """What `tune_judge` found.

    Attributes:
        judge: With new instructions if their gain was confirmed. It remembers its agreement, and so does its file.
        before: The agreement of the judge as it was given, on the ratings that were kept back.
        after: That of `judge`, on the same ratings.
        report: The optimiser's.
        usage: The whole cost.
    """

    judge: Judge | RubricJudge
    before: Evaluation
    after: Evaluation
    report: Optimization
    usage: Usage

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name).to_dict() for name in ("before", "after", "report", "usage")}

    def __str__(self) -> str:
        lines = [f"Agreement with {self.after.n} ratings that the judge did not learn from: {score_text(self.after)}."]
        if self.report.accepted:
            lines.append(f"Before it was tuned: {score_text(self.before)}.")
        else:
            lines.append("The judge is as it was, because no gain from tuning it was confirmed.")
        return "\n".join([*lines, f"Spent {self.usage}."])


def tune_judge(
    judge: Judge | RubricJudge, rows: Iterable[dspy.Example], *, task: str = "", **options: Any
) -> TunedJudge:
    """Learn a judge's instructions from half of the rated rows, with `MASGEPA`, and measure it on the others.

    Args:
        rows: Those with a `rating` of their `logged_reply`, such as `load_conversations` gives. Or rows of the judge's
            own inputs with a `rating`, where 1 means that the `answer` is good, or better than the `baseline`.
        task: What the judge is told before each logged request, as a metric's `task` is.
        **options: For `MASGEPA`. Its ceilings cover the measuring too.
    """
    if not isinstance(judge, Judge | RubricJudge):
        raise InputError(f"judge must be a Judge or a RubricJudge; got {type(judge).__name__}.")
    rated = _rated(judge, as_examples(rows, "rows"), task)
    optimizer = MASGEPA(_agreement, **options)
    pool = available_rows(judge, rated, [], random.Random(optimizer.seed))
    held = pool.rows[: pool.holdout_size(optimizer.confirm_rows)]
    bounds = limits(max_calls=optimizer.max_calls, max_cost=optimizer.max_cost)
    if optimizer.max_calls:
        orders = 2 if isinstance(judge, Judge) else 1
        measuring = 2 * orders * len(held)
        if optimizer.max_calls <= measuring:
            raise InputError(f"max_calls={optimizer.max_calls} is too small: measuring takes up to {measuring} calls.")
        optimizer.max_calls -= measuring
    optimizer.max_cost = optimizer.max_cost and TUNING_SHARE * optimizer.max_cost
    settings: dict[str, Any] = {"concurrency": optimizer.concurrency, "progress": optimizer.progress, "track": False}
    with bounds as gate:
        tuned = optimizer.compile(judge, trainset=pool.rows)
        known = provenance_of(tuned)
        before = after = evaluate(judge, held, _agreement, **settings)
        if tuned.report.accepted:
            tuned.provenance = replace(
                known, tested=frozenset()
            )  # Or `evaluate` would warn of the confirmation's rows.
            after = evaluate(tuned, held, _agreement, **settings)
    scored = [(row.example, row.prediction and row.prediction.score) for row in after.rows if row.score is not None]
    tuned.provenance = replace(known, check=check_from(subject_of(tuned), scored))
    return TunedJudge(tuned, before, after, tuned.report, gate.usage)


def _rated(judge: Judge | RubricJudge, rows: list[dspy.Example], task: str) -> list[dspy.Example]:
    if LOGGED in rows[0]:
        if isinstance(judge, Judge):
            raise InputError("Ratings of single replies can tune a RubricJudge, but not a Judge, which compares two.")
        rated = judge_rows(rows, task)
    else:
        rated = [row for row in rows if isinstance(row.get(RATING), int | float) and row[RATING] != NEUTRAL]
    if len({row[RATING] > NEUTRAL for row in rated}) < 2:
        raise InputError(f"A judge needs both good and bad ratings to learn from, and {len(rated)} rows are rated.")
    return rated


def _agreement(example: dspy.Example, prediction: dspy.Prediction) -> dspy.Prediction:
    if prediction.score is None:
        return verdict(0, "The verdict could not be read.")
    is_good = example[RATING] > NEUTRAL
    if "baseline" in example:
        said = f"People preferred the answer that came {'first' if is_good else 'second'} in the first comparison."
    else:
        said = "People rated this answer as good: 4 or 5." if is_good else "People rated this answer as bad: 1 or 2."
    return verdict(agrees(prediction.score, example[RATING]), said)
