"""The metric, and its judge, that the flags ask for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import dspy

from hmaw import teamfile
from hmaw.chat.conversation import conversation_input
from hmaw.cli.builders.imports import import_function
from hmaw.cli.builders.teams import Teams
from hmaw.cli.flags import MetricFlags
from hmaw.errors import InputError
from hmaw.evals import metrics
from hmaw.evals.benchmark import Benchmark
from hmaw.evals.data.columns import field_name
from hmaw.evals.metrics import Metric, Preference, Rubric
from hmaw.evals.metrics.judged import policy_task
from hmaw.evals.rows.examples import labels_for
from hmaw.evals.rows.ratings import EXPECTED
from hmaw.judge import Judge, RubricJudge
from hmaw.signatures import instructions_of
from hmaw.team import Team
from hmaw.teams import Single

BUILT_IN: dict[str, Metric] = {
    "exact": metrics.exact_match,
    "contains": metrics.contains,
    "f1": metrics.f1,
    "number": metrics.number,
    "choice": metrics.choice,
    "json": metrics.json_match,
    "fields": metrics.fields,
    "set-f1": metrics.set_f1,
}


@dataclass(frozen=True)
class Metrics(MetricFlags):
    def named(self) -> Metric | None:
        """Return the metric that the flags name, or None if the data decides. A judge gets its model in `equip`."""
        if self.rubric and self.baseline:
            raise InputError("--rubric grades one answer, and --baseline compares two. Give one of them.")
        if (self.rubric or self.baseline) and self.name not in (None, "judge"):
            raise InputError(f"--rubric and --baseline are for --metric judge, not {self.name}. Leave one out.")
        if self.judge:
            if self.rubric or self.name not in (None, "judge"):
                raise InputError("--judge is the metric, and has its own rubric. Leave out --rubric and --metric.")
            return Preference()
        if self.baseline:
            return Preference()
        if self.rubric or self.name == "judge":
            return Rubric(self.rubric) if self.rubric else Rubric()
        if self.name is None or self.name in BUILT_IN:
            return BUILT_IN.get(self.name or "")
        if ":" not in self.name:
            raise InputError(
                f"--metric must be one of {', '.join(BUILT_IN)}, judge, or module:function; got {self.name!r}."
            )
        return import_function(self.name, "metric")

    def equip(self, benchmark: Benchmark, teams: Teams, like: Team | None = None, policy: str = "") -> Benchmark:
        """Give a judge its model, its task and the team's `policy`.

        The judge and its baseline default to the model of the team `like`.
        """
        if not _wants_a_judge(benchmark.metric):
            if self.judge_model or self.judge_api_base:
                raise InputError("This metric has no judge to give a model to. Add --metric judge.")
            return benchmark
        task = instructions_of(benchmark.signature)
        is_logged = conversation_input(benchmark.signature)
        task = policy_task(task) if is_logged else "\n\n".join(filter(None, [task, policy_task(policy)]))
        baseline = partial(self._baseline, benchmark, teams, like)
        if self.judge:
            judge = self._saved_judge(self.judge, teams, like)
            if isinstance(judge, Judge):
                return replace(benchmark, metric=Preference(judge, baseline(), task=task))
            return replace(benchmark, metric=Rubric(judge, task=task))
        options = teams.models.judge_options(self.judge_model, self.judge_api_base, self.judge_logprobs, like)
        return with_judge(benchmark, options, baseline, task)

    def _saved_judge(self, path: Path, teams: Teams, like: Team | None) -> Judge | RubricJudge:
        judge = teamfile.load(path, api_base=self.judge_api_base or teams.models.api_base)
        if not isinstance(judge, Judge | RubricJudge):
            raise InputError(f"{path} holds a {type(judge).__name__}, and no judge. Write one with hmaw judge.")
        if self.baseline and isinstance(judge, RubricJudge):
            raise InputError(f"The judge in {path} grades one answer. Leave out --baseline.")
        teams.models.move(judge)
        if self.judge_model or not judge.judge.own_model:
            judge.judge.model = teams.models.for_role("judge", self.judge_model, self.judge_api_base, like)
        elif not self.judge_api_base:
            replace(teams.models, api_base=None).equip(judge)
        return judge

    def _baseline(self, benchmark: Benchmark, teams: Teams, like: Team | None) -> Team | str:
        if self.baseline is None and conversation_input(benchmark.signature):
            return EXPECTED
        if self.baseline is None:
            bare = Single(benchmark.signature, instructions="")
            bare.default_model = teams.models.default(like.default_model if like else None)
            return bare
        if field_name(self.baseline) in benchmark.rows[0].labels():
            return field_name(self.baseline)
        plain = Teams(models=teams.models)  # The flags that shape the team do not shape its baseline.
        return plain.build(plain.open([self.baseline])[0], benchmark.signature, like)


def with_judge(
    benchmark: Benchmark,
    options: dict[str, Any] | None,
    baseline: Callable[[], Team | str | None] = lambda: None,
    task: str = "",
) -> Benchmark:
    """Give the benchmark's judge, if it has one, the task and `options`. With none, it uses the configured model."""
    metric, task = benchmark.metric, task or instructions_of(benchmark.signature)
    if not _wants_a_judge(metric):
        return benchmark
    is_labelled = labels_for(benchmark.signature.output_fields, benchmark.rows[0])
    if isinstance(metric, Rubric) and (is_labelled or metric != Rubric()):
        return replace(
            benchmark, metric=Rubric(RubricJudge(metric.judge, **options) if options else metric.judge, task=task)
        )
    return replace(benchmark, metric=Preference(Judge(**options) if options else None, baseline(), task=task))


def _wants_a_judge(metric: Metric) -> bool:
    return isinstance(metric, Preference | Rubric) and not isinstance(metric.judge, dspy.Module)
