"""Feedback on one agent's part in a run, from a metric written for `dspy.GEPA`."""

import inspect
from functools import partial
from typing import Any

import dspy

from hmaw._util.deadlines import supervised
from hmaw.evals.metrics.grading import Metric, calls_of, grader
from hmaw.evals.running.outcome import Outcome
from hmaw.models.apis.failures import is_row_level
from hmaw.models.gated import through
from hmaw.optimizers.search.state import SearchState

GEPA_ARGUMENTS = ("trace", "pred_name", "pred_trace")


def feedback_for(search: SearchState, agent: str, outcome: Outcome) -> str:
    """The metric's feedback when it is told which predictor is being improved, else its feedback on the whole run."""
    metric = search.evaluator.metric
    if outcome.prediction is None or not _takes_predictor(metric):
        return outcome.feedback
    predictor = search.agents[agent].predict
    trace = [
        (search.agents[turn.agent].predict, turn.inputs, dspy.Prediction(turn.outputs))
        for turn in outcome.transcript
        if turn.agent in search.agents and not turn.error
    ]
    name = next((path for path, each in search.team.named_predictors() if each is predictor), agent)
    values = (trace, name, [step for step in trace if step[0] is predictor][-1:])
    grade = grader(lambda example, prediction: _call(metric, example, prediction, values))
    search.evaluator.require(calls_of(metric))
    try:
        with through(search.evaluator.gate):
            graded = supervised(partial(grade, outcome.example, outcome.prediction), search.evaluator.gate.seconds_left)
        return graded.feedback or outcome.feedback
    except dspy.LMError as failure:
        if not is_row_level(failure):
            raise
        return outcome.feedback


def _takes_predictor(metric: Metric) -> bool:
    return "pred_name" in inspect.signature(metric).parameters


def _call(metric: Metric, example: dspy.Example, prediction: dspy.Prediction, values: tuple[Any, ...]) -> Any:
    """Call a metric by position, as `dspy.GEPA` does, or by name if it takes only some of those arguments."""
    further = list(inspect.signature(metric).parameters.values())[2:]
    if (
        len(further) >= len(values)
        and further[1].name == "pred_name"
        and further[1].kind is not further[1].KEYWORD_ONLY
    ):
        return metric(example, prediction, *values)
    names = {parameter.name for parameter in further}
    named = {name: value for name, value in zip(GEPA_ARGUMENTS, values, strict=True) if name in names}
    return metric(example, prediction, **named)
