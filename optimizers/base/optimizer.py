"""What every optimiser does around its own search: plan, resume, confirm, report, track."""

import os
import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, fields, replace
from pathlib import Path
from typing import Any, ClassVar

import dspy
from dspy.teleprompt import Teleprompter

from hmaw._dspy import set_compiled
from hmaw._util.progress import is_wanted, say
from hmaw.errors import InputError, check_choice, check_count
from hmaw.evals.metrics.grading import Metric, calls_of, grader
from hmaw.evals.metrics.judged import models_of_metric
from hmaw.evals.metrics.labelled import metric_for
from hmaw.evals.rows.customer import customer_of, expected_calls
from hmaw.evals.rows.examples import as_examples
from hmaw.evals.rows.workspace import warn_of_real_tools
from hmaw.evals.running import checkpoint
from hmaw.evals.running.checks import checked_rows
from hmaw.evals.running.pricing import blended
from hmaw.evals.running.runner import CONCURRENCY
from hmaw.models.factory import as_lm
from hmaw.models.gated import ungated
from hmaw.models.limits.gate import Gate, check_limits
from hmaw.models.vectors.embedding_requests import beside
from hmaw.optimizers.base.checkpoint_names import as_first_released
from hmaw.optimizers.base.incumbent import change_of_model, compare_with_incumbent
from hmaw.optimizers.base.job import Job
from hmaw.optimizers.base.pilot import needs_pilot, undeclared_calls
from hmaw.optimizers.base.record import Record
from hmaw.optimizers.base.retest import plan_retest, retest
from hmaw.optimizers.base.seen_rows import remember
from hmaw.optimizers.base.teacher import (
    Teacher,
    against_teacher,
    as_teacher,
    rows_to_teach,
    teach,
    with_teacher,
    with_teacher_paid,
)
from hmaw.optimizers.core.candidate import copy_of
from hmaw.optimizers.core.goal import Goal
from hmaw.optimizers.core.plan import AUTO_SCALES, Plan, call_prices
from hmaw.optimizers.core.run import OptimizationRun
from hmaw.optimizers.core.splits import MIN_HOLDOUT, AvailableRows, Splits, available_rows, make_splits, outputs_of
from hmaw.optimizers.reports.optimization import Optimization
from hmaw.privacy.own import stand_ins_for
from hmaw.privacy.stand_ins import STAND_INS
from hmaw.programs.predictors import agents_of, calls_per_query, prompt_texts
from hmaw.programs.warmup import check_models, models_of, warm_up
from hmaw.team import Team

_NOT_SETTINGS = ("metric", "reflection_model", "concurrency", "checkpoint", "progress", "track", "proposer")


def check_margin(margin: float) -> None:
    if isinstance(margin, bool) or not (isinstance(margin, int | float) and 0 <= margin < 1):
        raise InputError(f"margin must be at least 0 and below 1, where 0.02 is two points; got {margin!r}.")


@dataclass(eq=False)
class TeamOptimizer(Teleprompter):
    """The options that every optimiser takes.

    Args:
        metric: A function of (example, prediction) that returns a bool, a number, or a score with feedback.
            1 is a perfect score. The default is the metric of the rows' benchmark, else exact match.
        max_calls: The most requests to send: search, proposals, retries, confirmation and hmaw's judges. The default
            is enough to run the team 200 times, and at least 600.
        auto: A budget by name, in place of `max_calls`: "light" is the default, "medium" 3 times that, "heavy" 10.
        max_cost: The most US dollars to spend. Up to half is kept for confirmation.
        max_seconds: The most time to take. Up to half is kept for confirmation.
        reflection_model: The model that writes instructions, or its name. The default is the configured model.
        concurrency: The most requests in flight at once.
        confirm_rows: The most rows to keep back for confirmation. The default is about half of them.
        significance: The level of the one-sided paired test that the winner must pass.
        seed: Fixes the search's choices. Which rows are kept back depends on the rows alone.
        checkpoint: The file from which a killed run resumes. The default is one for this job in hmaw's own folder.
        progress: Whether to show progress. The default is to show it in a terminal or a notebook.
        track: Whether to record an MLflow run. The default is to record one inside an active run.
        keep_identifiers: For public data: let the rows' e-mail addresses and telephone, card and account numbers into
            prompts and MLflow. By default they get stand-ins.
    """

    revision: ClassVar[int] = 3  # Of the search and its confirmation. A study's cells are named by it.

    metric: Metric | None = None
    _: KW_ONLY
    max_calls: int | None = None
    auto: str | None = None
    max_cost: float | None = None
    max_seconds: float | None = None
    reflection_model: str | dspy.BaseLM | None = None
    concurrency: int = CONCURRENCY
    confirm_rows: int | None = None
    significance: float = 0.1
    seed: int = 0
    checkpoint: str | os.PathLike[str] | None = None
    progress: bool | None = None
    track: bool | None = None
    keep_identifiers: bool = False

    def __post_init__(self) -> None:
        if self.metric is not None:
            grader(self.metric)
        check_limits(self.concurrency, self.max_calls, self.max_cost, self.max_seconds)
        if self.confirm_rows is not None:
            check_count("confirm_rows", self.confirm_rows, self._fewest_confirm_rows)
        if self.auto is not None:
            check_choice("auto", self.auto, AUTO_SCALES)
            if self.max_calls is not None:
                raise InputError("auto and max_calls both set the budget. Give only one of them.")
        if not (isinstance(self.significance, float) and 0 < self.significance <= 0.5):
            raise InputError(f"significance must be above 0 and at most 0.5; got {self.significance!r}.")
        self.reflection_model = as_lm(self.reflection_model)

    def plan(
        self,
        student: dspy.Module,
        *,
        trainset: Iterable[dspy.Example],
        valset: Iterable[dspy.Example] | None = None,
        challenger: dspy.Module | None = None,
        teacher: Teacher | None = None,
    ) -> Plan:
        """What `compile` would spend its budget on, without sending a request. It refuses what `compile` would."""
        job = self._job(student, trainset, valset, challenger, teacher)
        plan, splits = self._plan(job, random.Random(self.seed))
        if job.teacher is None:
            self._goal(job.team, splits)
        warn_of_real_tools(job.teams, job.rows[0])
        return plan

    def compile(
        self,
        student: dspy.Module,
        *,
        trainset: Iterable[dspy.Example],
        valset: Iterable[dspy.Example] | None = None,
        challenger: dspy.Module | None = None,
        teacher: Teacher | None = None,
        incumbent: dspy.Module | None = None,
    ) -> dspy.Module:
        """Return a better copy of `student`, or a plain copy if no gain is confirmed. Its `report` says which.

        Args:
            student: The seed: a team, or any DSPy module. It is left unchanged.
            trainset: The rows. Some are kept back from the search, to confirm its winner.
            valset: Rows to choose candidates by. The default is to cut them from `trainset` too.
            challenger: The `report.challenger` of a promising run on `student`. There is then no search: its test
                goes on, with the rows that it has not met.
            teacher: A stronger team, or a stronger model for the student's own agents. It labels the rows that have no
                label, and its runs are shown to the reflector and become demonstrations.
            incumbent: The team that the result would replace, on its own models. It is run on the report's rows:
                `report.incumbent` is its score, and `report.beats_incumbent` the outcome.
        """
        job = self._job(student, trainset, valset, challenger, teacher, incumbent)
        with self._started(job) as run:
            record = Record(job, run, self._settings, self.reflection_model)
            with record.tracked(self.track, self.keep_identifiers):
                result = self._search_and_confirm(job, run)
                self._compare_models(job, run, result)
                record.finish(result)
        return result

    def _job(
        self,
        student: dspy.Module,
        trainset: Iterable[dspy.Example],
        valset: Iterable[dspy.Example] | None,
        challenger: dspy.Module | None,
        teacher: Teacher | None,
        incumbent: dspy.Module | None = None,
    ) -> Job:
        """Check the arguments of `compile`."""
        team = self._working_copy(student)
        if teacher is not None and (self._teacher_margin is None or challenger is not None):
            raise InputError("Only a search for prompts takes a teacher. Leave it out, or name another optimiser.")
        teaching_team = None if teacher is None else as_teacher(teacher, team)
        rows = as_examples(trainset, "trainset")
        given = [] if valset is None else as_examples(valset, "valset")
        metric, signature = self.metric or metric_for(rows), getattr(team, "signature", None)
        rows = checked_rows(signature, rows, metric)
        given = given and checked_rows(signature, given, metric)
        return Job(student, team, rows, given, metric, challenger, teaching_team, incumbent)

    @contextmanager
    def _started(self, job: Job) -> Iterator[OptimizationRun]:
        """Plan a run, open its checkpoint, and make sure that its models answer."""
        team, rng, shown = job.team, random.Random(self.seed), is_wanted(self.progress)
        plan, splits = self._plan(job, rng)
        goal = self._goal(team, splits) if job.teacher is None else None  # A teacher's labels come first.
        others = {name: each for name, each in {"challenger": job.challenger, "teacher": job.teacher}.items() if each}
        path = None if self.checkpoint is None else Path(self.checkpoint).expanduser()
        rows = job.rows + job.valset
        stand_ins = (
            None if self.keep_identifiers else stand_ins_for(prompt_texts(team), rows, outputs_of(team, job.rows))
        )
        with (
            STAND_INS.set(stand_ins, lm=getattr(team, "default_model", dspy.settings.lm)),
            beside(agent.own_model or dspy.settings.lm for agent in agents_of(team).values()),
            checkpoint.opened(path, team, rows, as_first_released(self._settings) | others) as saved,
        ):
            if shown:
                say(str(plan))
            warn_of_real_tools(job.teams, rows[0])
            warm_up(*job.teams, announce=shown)
            ceilings: dict[str, Any] = {"max_cost": self.max_cost, "max_seconds": self.max_seconds}
            limits = Gate(concurrency=self.concurrency, max_calls=plan.max_calls, **ceilings)
            run = OptimizationRun(plan, splits, job.metric, limits, saved, rng, shown)
            run.evaluator.goal = goal
            check_models([*models_of(*job.teams), self.reflection_model, *models_of_metric(job.metric)], limits)
            if plan.is_guess:
                self._plan_again(job, run)
            yield run

    def _plan_again(self, job: Job, run: OptimizationRun) -> None:
        """Measure the calls that a row takes, and share out the rows and the budget by those."""
        undeclared = undeclared_calls(job.team, run.splits.validation or run.splits.train, run.evaluator.gate)
        rng = random.Random(self.seed)
        plan, splits = self._plan(job, rng, undeclared)
        if plan.calls_per_row != run.plan.calls_per_row:
            run.evaluator.note(f"measured a row's calls, and planned again:\n{plan}")
        run.adopt(plan, splits, rng)

    def _search_and_confirm(self, job: Job, run: OptimizationRun) -> dspy.Module:
        """Return the better team, with its report."""
        if job.teacher is not None:
            teach(run, job.teacher, job.team)
            run.evaluator.goal = self._goal(job.team, run.splits)
        if job.challenger is None:
            chosen, report = self._run(job.team, run)
        else:
            chosen, report = retest(run, job.team, copy_of(job.challenger))
        if not report.accepted:
            run.raise_if_starved()
        if job.teacher is not None:
            with run.afterwards("the teacher"):
                report.teacher = against_teacher(run, chosen, self._teacher_margin or 0)
        if stand_ins := STAND_INS.get():
            report.show_stand_ins(stand_ins)
        remember(run, job.team, chosen, report)
        result = copy_of(chosen)
        result.report = report
        return result

    def _compare_models(self, job: Job, run: OptimizationRun, result: dspy.Module) -> None:
        """Say whether the models have changed, and compare the result with the team on the old ones."""
        if change := change_of_model(job.student if job.incumbent is None else job.incumbent, job.team):
            result.report.notes += (change,)
        if job.incumbent is not None and (result.report.accepted or run.stop_reason != "interrupted"):
            run.limits.max_calls = self.max_calls  # The default budget does not allow for it, and so gives way.
            compare_with_incumbent(run, job.incumbent, result.report)

    @property
    def _teacher_margin(self) -> float | None:
        """How far a student may be behind its teacher. None for an optimiser that takes no teacher."""
        return None

    @property
    def _settings(self) -> dict[str, Any]:
        """The options that name the automatic checkpoint, and that MLflow is told."""
        named = {option.name: getattr(self, option.name) for option in fields(self) if option.name not in _NOT_SETTINGS}
        return named | {"optimizer": type(self).__name__}

    @property
    def _budget_scale(self) -> int:
        return AUTO_SCALES[self.auto or "light"]

    @property
    def _fewest_confirm_rows(self) -> int:
        return MIN_HOLDOUT

    def _allocate_budget(self, team: dspy.Module, available: AvailableRows, metric_calls: int) -> Plan:
        """The plan for these rows. `metric_calls` are all of a row's calls that the team does not declare."""
        raise NotImplementedError

    def _run(self, team: dspy.Module, run: OptimizationRun) -> tuple[dspy.Module, Optimization]:
        """The team to return, and the report."""
        raise NotImplementedError

    def _goal(self, team: dspy.Module, splits: Splits) -> Goal | None:
        """The objective and the guards, where there are any."""
        return None

    def _check(self, team: dspy.Module) -> None:
        """Refuse a team that this optimiser cannot work on."""

    def _working_copy(self, student: dspy.Module) -> dspy.Module:
        if not isinstance(student, dspy.Module):
            raise InputError(f"student must be a team or another dspy.Module; got {type(student).__name__}.")
        team = copy_of(student)
        set_compiled(team, False)
        team.report = None
        if dspy.settings.lm is not None and isinstance(team, Team):
            team.default_model = ungated(dspy.settings.lm)
        self._check(team)
        return team

    def _call_prices(self, teams: Iterable[dspy.Module], rows: list[dspy.Example]) -> tuple[float, float] | None:
        teams, metric = list(teams), self.metric or metric_for(rows)
        calls = max(map(calls_per_query, teams))
        return blended(call_prices(teams, rows), calls, rows, metric, as_lm(self.reflection_model))

    def _plan(self, job: Job, rng: random.Random, undeclared: int | None = None) -> tuple[Plan, Splits]:
        """Share out the rows and the calls.

        Args:
            undeclared: How many more calls a row takes than the team declares, once that has been measured.
        """
        team, rows = job.team, job.rows
        if job.teacher is not None:
            return self._plan_with_teacher(job, job.teacher, rng, undeclared)
        if job.challenger is not None:
            ceilings = {"max_calls": self.max_calls, "max_cost": self.max_cost}
            prices = self._call_prices([team], rows)
            return plan_retest(
                team, job.challenger, rows, job.metric, self._budget_scale, call_prices=prices, **ceilings
            )
        available = available_rows(team, rows, job.valset, rng)
        is_guess = undeclared is None and needs_pilot(team, rows[0])
        if undeclared is None:  # A guess sizes the default budget, but is no reason to refuse the user's.
            undeclared = 0 if self.max_calls else expected_calls(team, rows) - calls_per_query(team)
        plan = replace(self._allocate_budget(team, available, calls_of(job.metric) + undeclared), is_guess=is_guess)
        return plan, make_splits(team, available, plan.train_rows, plan.validation_rows, plan.holdout_rows, rng)

    def _plan_with_teacher(
        self, job: Job, teacher: dspy.Module, rng: random.Random, undeclared: int | None
    ) -> tuple[Plan, Splits]:
        """Give the teacher its calls, and plan for the student with the rest."""
        if any(map(customer_of, job.rows)):
            raise InputError("A teacher labels single replies, and these rows are conversations. Leave it out.")
        calls = calls_per_query(teacher) + calls_of(job.metric)
        most = min(rows_to_teach(self.max_calls, self._budget_scale, calls), len(job.rows) + len(job.valset))
        rest = replace(self, max_calls=self.max_calls - most * calls) if self.max_calls else self
        plan, splits = rest._plan(replace(job, teacher=None), rng, undeclared)
        plan, splits = with_teacher(plan, splits, outputs_of(job.team, job.rows), most, calls)
        return with_teacher_paid(plan, self.max_calls, call_prices([teacher], job.rows)), splits
