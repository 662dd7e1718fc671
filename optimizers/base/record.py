"""The record of one optimisation: in its report, in its team's file, and in MLflow."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import dspy

from hmaw import teamfile
from hmaw.errors import InputError
from hmaw.evals.metrics.judged import models_of_metric
from hmaw.evals.reports.scores import gain_text, score_text
from hmaw.evals.reports.tracking import names_of, opening_entry, run_params, team_params
from hmaw.evals.rows.identity import hashes_of
from hmaw.members.provenance import SEED_FILE, Origin, provenance_of, text_hash
from hmaw.models.factory import as_lm
from hmaw.models.limits.gate import any_has_refused
from hmaw.optimizers.base.job import Job
from hmaw.optimizers.core.run import OptimizationRun
from hmaw.optimizers.reports.optimization import Optimization
from hmaw.optimizers.reports.tracking import optimization_entry
from hmaw.programs.predictors import agents_of
from hmaw.programs.warmup import models_of
from hmaw.tracking.runs import TRACKED_PARAMS, TrackedRun

_MODEL_PARAMS = {"reflection_model": "reflector", "teacher_model": "teacher", "incumbent_model": "incumbent"}


class Record:
    """Notes what a run was made of as it begins, and what it found as it ends."""

    def __init__(
        self, job: Job, run: OptimizationRun, settings: Mapping[str, Any], reflection_model: str | dspy.BaseLM | None
    ) -> None:
        self._job = job
        self._run = run
        self._models = _models_by_part(job, reflection_model)
        self._seed_file = SEED_FILE.get() or _file_of(job.student)
        self._params = {name: value for name, value in settings.items() if value not in ("", ())}
        self._params |= {
            name: ", ".join(self._models[part]) for name, part in _MODEL_PARAMS.items() if part in self._models
        }
        self._params |= run_params(job.metric, run.limits) | {"max_calls": run.plan.max_calls}
        self._params |= team_params("team", job.team)

    @contextmanager
    def tracked(self, track: bool | None, keep_identifiers: bool) -> Iterator[None]:
        """Record this block as an MLflow run, where one is wanted."""
        files = {"seed.json": self._seed_file} if self._seed_file else {}
        opening = partial(opening_entry, "optimize", {"seed": self._job.team}, self._job.rows, self._params, files)
        saved = self._run.checkpoint
        self._tracked = TrackedRun(track, keep_identifiers)
        with self._tracked.recording(opening, saved.name, resumes=bool(saved.journal.spent.calls)):
            self._run.evaluator.log = self._tracked.log
            yield

    def finish(self, result: dspy.Module) -> None:
        """Complete the report of `result`, and end the MLflow run."""
        report: Optimization = result.report
        run = self._run
        report.usage, report.seconds, report.stop_reason = run.usage, run.seconds, run.stop_reason
        report.notes += tuple(run.notes)
        report.models = self._models | _embedders_of(report.challenger or result)
        report.origin = self._origin_of(result)
        is_changed = report.accepted or report.beats_incumbent is not None
        for team in (report.challenger, result if is_changed else None):
            if team is not None:
                team.provenance = replace(provenance_of(team), origin=report.origin)
        run.checkpoint.is_finished &= not any_has_refused()  # Such as a study's, which the next run may raise.
        report.run_id = self._tracked.finish(partial(optimization_entry, result), run.stop_reason == "interrupted")

    def _origin_of(self, result: dspy.Module) -> Origin:
        report, rows = result.report, self._job.rows
        source = TRACKED_PARAMS.get().get("data")
        digest = text_hash(" ".join(sorted(hashes_of(rows, getattr(result, "signature", None)))))
        data = f"{len(rows):,} rows{f' of {Path(source).name}' if source else ''}, with the hash {digest}"
        seed_hash = text_hash(self._seed_file) if self._seed_file else None
        optimizer, metric = self._params["optimizer"], str(self._params["metric"])
        return Origin(
            optimizer, self._tracked.id, seed_hash, data, metric, report.models, report.verdict, _scores_in(report)
        )


def _scores_in(report: Optimization) -> str | None:
    if not (report.before and report.after):
        return None
    gain = gain_text(report.gain, report.gain_ci, is_share=report.before.is_share and report.after.is_share)
    return f"{score_text(report.before)} to {score_text(report.after)} on {report.after.n} rows: {gain}"


def _models_by_part(job: Job, reflection_model: str | dspy.BaseLM | None) -> dict[str, list[str]]:
    """Name the models of each part of a run."""
    own = models_of(job.team)
    reflector = as_lm(reflection_model) or dspy.settings.lm or (own[-1] if own else None)
    parts = {"team": own, "reflector": [reflector], "judge": models_of_metric(job.metric)}
    for part, other in {"teacher": job.teacher, "incumbent": job.incumbent}.items():
        with dspy.context(lm=None if getattr(other, "default_model", None) else dspy.settings.lm):
            parts[part] = [] if other is None else models_of(other)
    return {part: names for part, models in parts.items() if (names := names_of(models))}


def _file_of(team: dspy.Module) -> str | None:
    """Return the text of a team's file, if it can have one."""
    with suppress(InputError), warnings.catch_warnings(action="ignore"):
        return teamfile.dumps(team)
    return None


def _embedders_of(team: dspy.Module) -> dict[str, list[str]]:
    names = sorted({agent.pool["embedder"] for agent in agents_of(team).values() if agent.pool})
    return {"embedder": names} if names else {}
