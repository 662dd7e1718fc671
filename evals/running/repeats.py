"""Run each row several times, to tell a flaky row from a broken one."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import dspy

from hmaw._util.copying import shared_tools
from hmaw.evals.running.outcome import Outcome
from hmaw.usage import Usage


def resampled(program: dspy.Module, repeats: int) -> list[dspy.Module]:
    """Return `program`, and copies with their own `rollout_id`, so that the cache keeps their replies apart."""
    models = {id(lm): lm for _, lm in program.named_sub_modules(dspy.BaseLM)}
    copies = [copy.deepcopy(program, shared_tools(program) | models) for _ in range(repeats - 1)]
    for number, each in enumerate(copies, 1):
        for _, predictor in each.named_sub_modules(dspy.Predict):
            predictor.config["rollout_id"] = f"{predictor.config.get('rollout_id')} repeat {number}"
    return [program, *copies]


def merged(runs: Sequence[Outcome]) -> Outcome:
    """Merge one row's runs into the worst that finished, with their mean score and their total usage."""
    finished = [run for run in runs if not run.is_missing] or [run for run in runs if run.score is not None]
    if len(runs) == 1 or not finished:
        return runs[0]
    scores = tuple(run.score or 0.0 for run in finished)
    names = dict.fromkeys(name for run in finished for name in run.details)
    return replace(
        finished[scores.index(min(scores))],
        score=fmean(scores),
        scores=scores,
        predictions=tuple(run.prediction for run in finished),
        usage=sum((run.usage for run in runs), Usage()),
        details={name: fmean(run.details[name] for run in finished if name in run.details) for name in names},
    )
