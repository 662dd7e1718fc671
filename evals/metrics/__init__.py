"""The built-in metrics. Each gives a score from 0 to 1, and feedback for an optimiser to reflect on."""

from hmaw.evals.metrics.grading import Metric, answer_of, verdict
from hmaw.evals.metrics.judged import Preference, Rubric
from hmaw.evals.metrics.labelled import choice, contains, exact_match, f1, json_match, number
from hmaw.evals.metrics.partial import fields, set_f1

__all__ = [
    "Metric",
    "Preference",
    "Rubric",
    "answer_of",
    "choice",
    "contains",
    "exact_match",
    "f1",
    "fields",
    "json_match",
    "number",
    "set_f1",
    "verdict",
]
