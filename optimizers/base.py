"""What every optimiser does around its own search: split, budget, confirm, report, track."""

import random
import time
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any

import dspy
from dspy.teleprompt import Teleprompter

from hmaw.errors import BudgetExceeded, InputError, check_count
from hmaw.evals import records
from hmaw.evals.examples import as_examples
from hmaw.evals.metrics.grading import Metric, calls_of, grader
from hmaw.evals.metrics.labelled import metric_for
from hmaw.evals.reports import Evaluation
from hmaw.evals.runner import CONCURRENCY
from hmaw.models.factory import as_lm
from hmaw.models.gate import Gate, check_limits
from hmaw.models.gated import ungated
from hmaw.optimizers.budget import Budget
from hmaw.optimizers.candidate import Candidate
from hmaw.optimizers.confirmation import confirm, verdict_on
from hmaw.optimizers.proposals import Proposer
from hmaw.optimizers.report import Change, Optimization
from hmaw.optimizers.search import Search
from hmaw.optimizers.splits import HOLDOUT_SHARE, MIN_HOLDOUT, Splits, split
from hmaw.progress import duration, is_wanted
from hmaw.team import Team
from hmaw.tracking.runs import Entry, track
from hmaw.warmup import warm_up


@dataclass(eq=False)
class TeamOptimizer(Teleprompter):
    """The options that every optimiser takes.

    Args:
        metric: A function of (example, prediction) that returns a bool, a number, or a score with feedback.
            1 is a perfect score. The default is the metric of the rows' benchmark, else exact match.
        max_calls: A hard ceiling on requests sent: search, proposals, retries, confirmation and hmaw's judges.
        max_cost: US dollars after which no request is sent. Half is kept for confirmation.
        reflection_model: The model that writes instructions, or its name. The default is the configured model.
        concurrency: The most requests in flight at once.
        confirm_rows: The most rows to keep back for confirmation.
        significance: The level of the one-sided paired test that the winner must pass.
        seed: Fixes the split and the search's choices.
        progress: Whether to show progress. The default is to show it in a terminal or a notebook.
        track: Whether to record an MLflow run. The default is to record one inside an active run.
    """

    metric: Metric | None = None
    _: KW_ONLY
    max_calls: int = 600
    max_cost: float | None = None
    reflection_model: str | dspy.BaseLM | None = None
    concurrency: int = CONCURRENCY
    confirm_rows: int = 100
    significance: float = 0.1
    seed: int = 0
    progress: bool | None = None
    track: bool | None = None

    def __post_init__(self) -> None:
        if self.metric is not None:
            grader(self.metric)
        check_count("max_calls", self.max_calls)
        check_limits(self.concurrency, self.max_calls, self.max_cost)
        check_count("confirm_rows", self.confirm_rows, MIN_HOLDOUT)
        if not (isinstance(self.significance, float) and 0 < self.significance <= 0.5):
            raise InputError(f"significance must be above 0 and at most 0.5; got {self.significance!r}.")
        self.reflection_model = as_lm(self.reflection_model)

    def compile(
        self, student: Team, *, trainset: Iterable[dspy.Example], valset: Iterable[dspy.Example] | None = None
    ) -> Team:
        """Return a better copy of `student`, or a plain copy if no gain is confirmed. Its `report` says which.

        Args:
            student: The seed team. It is left unchanged.
            trainset: The rows. Some are kept back from the search, to confirm its winner.
            valset: Rows to choose candidates by. The default is to cut them from `trainset` too.
        """
        rng, shown = random.Random(self.seed), is_wanted(self.progress)
        rows = as_examples(trainset, "trainset")
        metric = self.metric or metric_for(rows)
        team, splits, budget = self._plan(student, rows, valset, metric, rng)
        warm_up(team, announce=shown)
        started = time.perf_counter()
        limits = Gate(concurrency=self.concurrency, max_calls=self.max_calls, max_cost=self.max_cost)

        with dspy.context(lm=team.default_model):
            search = Search(team, metric, splits, budget, limits, rng, shown)
            proposer = Proposer(search, as_lm(self.reflection_model))
            search.note(
                f"{type(self).__name__}: at most {self.max_calls} calls, {budget.search_calls} of them to search; "
                f"{len(splits.train)} rows to learn from, {len(splits.validation)} to choose by, "
                f"{len(splits.holdout)} kept back"
            )
            search.start()
            if (sent := limits.usage.calls) >= len(splits.validation):
                pace = (time.perf_counter() - started) / sent
                search.note(f"at this pace, the rest takes up to {duration(pace * (self.max_calls - sent))}")
            try:
                stop_reason = "perfect" if search.is_perfect else self._search(search, proposer)
            except BudgetExceeded:
                stop_reason = "budget"
            report = self._conclude(search, splits, limits, stop_reason)
            report.seconds = time.perf_counter() - started
            result = (report.challenger if report.accepted and report.challenger else team).deepcopy()
            result.report = report
            report.run_id = track(lambda: self._entry(team, result, metric, limits), self.track)
        return result

    def _search(self, search: Search, proposer: Proposer) -> str:
        """Add trials to `search`, and return the reason for stopping. `BudgetExceeded` may end it at any step."""
        raise NotImplementedError

    def _plan(
        self, student: Team, rows: list[dspy.Example], valset: Iterable[Any] | None, metric: Metric, rng: random.Random
    ) -> tuple[Team, Splits, Budget]:
        """Check the job, and return a copy of the student to work on, with the rows and the calls shared out."""
        if not isinstance(student, Team):
            raise InputError(f"student must be an hmaw team, such as hmaw.Single(...); got {type(student).__name__}.")
        team = student.deepcopy()
        team.frozen, team.report = False, None
        if not Candidate.of(team):
            raise InputError("This team has no agent to optimise: they are all frozen.")
        if not (dspy.settings.lm or team.default_model or self.reflection_model) and not all(
            agent.own_model for agent in team.agents.values()
        ):
            raise InputError("No model is configured to write instructions. Configure one, or give reflection_model.")
        if dspy.settings.lm is not None:
            team.default_model = ungated(dspy.settings.lm)
        calls_per_row = team.calls_per_query + calls_of(metric)
        budget = Budget(self.max_calls, calls_per_row, min(self.confirm_rows, int(len(rows) * HOLDOUT_SHARE)))
        given = None if valset is None else as_examples(valset, "valset")
        splits = split(team, rows, given, rng, most_validation=budget.validation_rows, most_holdout=self.confirm_rows)
        budget.check()
        return team, splits, replace(budget, holdout_rows=len(splits.holdout))

    def _conclude(self, search: Search, splits: Splits, limits: Gate, stop_reason: str) -> Optimization:
        seed, best = search.seed, search.best.candidate
        challenger = None if best == seed else best.applied_to(search.team)
        comparison = confirm(search, challenger, splits.holdout, search.metric, limits) if challenger else None
        if comparison:
            verdict = verdict_on(comparison, self.significance)
        else:
            verdict = "promising" if challenger else "no_gain" if search.has_tried else "never_searched"
        return Optimization(
            accepted=verdict in ("confirmed", "likely"),
            verdict=verdict,
            gain=comparison.gain if comparison else 0.0,
            gain_ci=comparison.gain_ci if comparison else (0.0, 0.0),
            p_value=comparison.p_value if comparison else None,
            before=comparison.against if comparison else Evaluation.of(search.trials[0].outcomes),
            after=comparison.team if comparison else None,
            changes={
                name: Change(
                    seed[name].instructions, best[name].instructions, len(seed[name].demos), len(best[name].demos)
                )
                for name in best.differences(seed)
            },
            stop_reason=stop_reason,
            usage=limits.usage,
            seconds=0.0,
            curve=[(trial.calls, trial.score) for trial in search.trials],
            challenger=challenger,
        )

    def _entry(self, seed: Team, result: Team, metric: Metric, limits: Gate) -> Entry:
        report: Optimization = result.report
        params = {option.name: getattr(self, option.name) for option in fields(self)}
        params |= records.run_params(metric, limits) | records.team_params("team", seed)
        params |= {"reflection_model": getattr(self.reflection_model, "model", None), "progress": None, "track": None}
        params |= {"optimizer": type(self).__name__, "verdict": report.verdict, "stop_reason": report.stop_reason}
        metrics = records.with_interval("gain", report.gain, report.gain_ci)
        metrics |= records.with_interval("score_before", report.before.score, report.before.ci)
        if report.after:
            metrics |= records.with_interval("score_after", report.after.score, report.after.ci)
        metrics |= {"accepted": float(report.accepted), "p_value": report.p_value}
        artifacts = {"report.json": report.to_dict()}
        artifacts |= records.team_artifacts("seed", seed) | records.team_artifacts("team", result)
        best = [(calls, max(score for at, score in report.curve if at <= calls)) for calls, _ in report.curve]
        curves = {"validation_score": report.curve, "best_validation_score": best}
        return Entry("optimize", report.seconds, report.usage, params, metrics, artifacts, curves)
