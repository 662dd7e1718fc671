"""Metrics that ask a judge. Their requests count towards a run's limits and usage."""

import textwrap
from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import Any

import dspy

from hmaw._dspy import input_keys
from hmaw._util.text import fields_as_text, to_text
from hmaw.agent import configured_model
from hmaw.chat.media import TextWithMedia, without_media
from hmaw.errors import InputError
from hmaw.evals.metrics.grading import answer_of, verdict
from hmaw.evals.rows.examples import inputs_for, labels_for
from hmaw.judge import Judge, RubricJudge
from hmaw.judge.pairwise import TIE
from hmaw.members.member import named_members
from hmaw.models.embedded.weights import is_local
from hmaw.programs.warmup import models_of
from hmaw.teams import Single

AGREES = "The answer means the same as the reference, however it is worded."


@dataclass(frozen=True)
class Preference:
    """How far a judge prefers the team's answer to a baseline's: 0.5 is level. It needs no labels.

    Args:
        judge: The default is a `Judge` on the configured model.
        baseline: A team, or the name of a field that holds recorded answers. The default is the configured model's
            answer to the bare inputs.
        task: The job in words, where the inputs do not say it. The judge and the default baseline are told.
    """

    judge: Judge | None = None
    baseline: dspy.Module | str | None = None
    _: KW_ONLY
    task: str = ""

    def __post_init__(self) -> None:
        if not (isinstance(self.judge, dspy.Module | None) and isinstance(self.baseline, dspy.Module | str | None)):
            raise InputError(f"Preference takes a Judge, and a team or a field's name; got {self!r}.")

    @property
    def calls_per_row(self) -> int:
        if isinstance(self.baseline, dspy.Module):
            return 2 + max(1, len(named_members(self.baseline)))
        return 2 if self.baseline else 3

    def __call__(self, example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
        judge, request = self.judge or _pairwise(_is_small()), request_of(example, self.task)
        with dspy.context(trace=[]):  # DSPy's optimisers would take these calls for the team's.
            answer, other = answer_of(prediction), self._baseline_answer(example)
            ruling = judge(request=request, answer=answer, baseline=other)
        if ruling.score is None:
            return _unreadable(TIE)
        outcome = "this answer" if ruling.score > TIE else "the baseline's answer" if ruling.score < TIE else "neither"
        feedback = f"The judge preferred {outcome}.\n{ruling.reason}".strip()
        return verdict(ruling.score, feedback, agreement=ruling.agreed, length_difference=len(answer) - len(other))

    def _baseline_answer(self, example: dspy.Example) -> str:
        if isinstance(self.baseline, str):
            if self.baseline not in example:
                raise InputError(f"The rows have no field {self.baseline!r}. They have: {', '.join(example)}.")
            return to_text(example[self.baseline])
        baseline = self.baseline or _bare(tuple(example.inputs()), self.task)
        try:
            return answer_of(baseline(**inputs_for(baseline, example)))
        except (dspy.AdapterParseError, dspy.ContextWindowExceededError):
            return ""


@dataclass(frozen=True)
class Rubric:
    """A judge's grade, from 0 to 1. Where a row has a label, the judge sees it as the reference.

    Args:
        judge: A `RubricJudge`, or a rubric for one on the configured model. The default asks whether the answer
            agrees with the label.
        task: The job in words, where the inputs do not say it.
    """

    judge: RubricJudge | str = AGREES
    _: KW_ONLY
    task: str = ""
    calls_per_row = 1

    def __call__(self, example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
        judge = _by_rubric(self.judge, _is_small()) if isinstance(self.judge, str) else self.judge
        reference = fields_as_text(labels_for(prediction, example)) or None
        if self.judge == AGREES and not reference:
            raise InputError("These rows have no label to agree with. Give a rubric, or use Preference.")
        with dspy.context(trace=[]):
            ruling = judge(request=request_of(example, self.task), answer=answer_of(prediction), reference=reference)
        if ruling.score is None:
            return _unreadable(0)
        notes = [f"The judge gave {ruling.score:.0%}.", ruling.reason, reference and f"The reference: {reference}"]
        return verdict(ruling.score, " ".join(filter(None, notes)))


def models_of_metric(metric: object) -> list[dspy.BaseLM]:
    """List the models that a `Preference` or a `Rubric` calls, including its baseline's."""
    if not isinstance(metric, Preference | Rubric):
        return []
    parts = [metric.judge, *([metric.baseline] if isinstance(metric, Preference) else [])]
    models = models_of(*(part for part in parts if isinstance(part, dspy.Module)))
    uses_configured = not isinstance(metric.judge, dspy.Module) or None in parts
    return [*models, dspy.settings.lm] if uses_configured and dspy.settings.lm else models


def policy_task(instructions: str) -> str:
    """Write a judge's `task`, for a team that was given these instructions."""
    if not instructions.strip():
        return ""
    return f"The one who answers was given these instructions:\n{textwrap.indent(instructions.strip(), '  ')}"


def request_of(example: dspy.Example, task: str) -> str | TextWithMedia:
    """Return what a judge is shown of a row."""
    if input_keys(example) is None:
        raise InputError("A judge needs examples that mark their inputs. Call .with_inputs(...) on each.")
    attachments: dict[str, dspy.Type] = {}
    text = f"{task}\n\n{fields_as_text(without_media(dict(example.inputs().items()), attachments))}".strip()
    return TextWithMedia(text=text, attachments=attachments) if attachments else text


def _unreadable(score: float) -> dspy.Prediction:
    """Mark a verdict as unreadable, so that hmaw leaves its row out. DSPy's own tools use `score`."""
    return verdict(score, "The judge's verdict could not be read.", unreadable=True)


def _is_small() -> bool:
    """Tell whether the configured model is embedded. Such a model's written verdicts have a position bias."""
    return is_local(configured_model().model)


@cache
def _pairwise(logprobs: bool) -> Judge:
    return Judge(logprobs=logprobs)


@cache
def _by_rubric(rubric: str, logprobs: bool) -> RubricJudge:
    return RubricJudge(rubric, logprobs=logprobs)


@cache
def _bare(inputs: tuple[str, ...], task: str) -> Single:
    output = "reply" if "answer" in inputs else "answer"
    return Single(f"{', '.join(inputs)} -> {output}", instructions="", task=task)
