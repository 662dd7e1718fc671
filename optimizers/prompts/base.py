"""The base of every optimiser that changes prompts, hmaw's own and anyone else's."""

import random
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import dspy

from hmaw._util.text import clip, to_text
from hmaw.chat.media import without_media
from hmaw.errors import InputError, check_count
from hmaw.evals.analysis.objectives import OwnObjective
from hmaw.evals.rows.examples import inputs_for, labels_for
from hmaw.models.factory import as_lm
from hmaw.optimizers.base.optimizer import TeamOptimizer, check_margin
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.evaluator import CandidateEvaluator
from hmaw.optimizers.core.goal import Goal, Guards
from hmaw.optimizers.core.plan import Plan
from hmaw.optimizers.core.run import OptimizationRun
from hmaw.optimizers.core.splits import AvailableRows, Splits, outputs_of
from hmaw.optimizers.prompts.conclusion import conclude
from hmaw.optimizers.prompts.procedure import Procedure
from hmaw.optimizers.reports.distillation import MARGIN
from hmaw.optimizers.reports.optimization import Optimization
from hmaw.optimizers.reports.wording import STOP_REASONS
from hmaw.optimizers.search.interface import Search
from hmaw.optimizers.search.kinds import KINDS
from hmaw.optimizers.search.reflector import Reflector, ReflectorDown
from hmaw.optimizers.search.screening import Screen
from hmaw.optimizers.search.state import SearchState
from hmaw.programs.predictors import agents_of, calls_per_query

HARD_TO_CONFIRM = 0.6  # A plan that could confirm only a larger gain is warned of before anything is spent.


@dataclass(eq=False, kw_only=True)
class PromptOptimizer(TeamOptimizer):
    """Subclass this and write `search`, to get hmaw's budget, resuming, confirmation, report and tracking.

    It also takes `TeamOptimizer`'s options.

    Args:
        guidance: What the model that writes instructions should know or respect, in your own words.
        max_words: The most words that an agent's instructions may grow to. The default is no limit.
        locked: Passages of the instructions that no edit may change.
        objective: What to maximise in place of the metric's mean: "macro-f1", "recall:CLASS", "precision:CLASS",
            "f1:CLASS", or a function of all the examples and their predictions.
        guard: Floors for other such figures, or for "score", which a challenger must keep.
        margin: How far, from 0 to 1, a student may be behind its teacher and count as no worse. The default is 0.05.
    """

    guidance: str = ""
    max_words: int | None = None
    locked: Sequence[str] = ()
    objective: str | OwnObjective | None = None
    guard: Guards | None = None
    margin: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.guidance, str):
            raise InputError(f"guidance must be text; got {self.guidance!r}.")
        if self.margin is not None:
            check_margin(self.margin)
        if self.max_words is not None:
            check_count("max_words", self.max_words)
        if not (isinstance(self.locked, list | tuple) and all(isinstance(each, str) and each for each in self.locked)):
            raise InputError(f"locked must be a list of passages from the instructions; got {self.locked!r}.")
        floors = self.guard.values() if isinstance(self.guard, Mapping) else [None]
        if self.guard is not None and not all(isinstance(each, int | float) and 0 <= each <= 1 for each in floors):
            raise InputError(
                f'guard must map figures to floors from 0 to 1, as in {{"score": 0.8}}; got {self.guard!r}.'
            )

    def search(self, search: Search) -> str | None:
        """Try candidates, by `search.race` or `search.validate`. The seed has been scored already.

        It may return a key of `STOP_REASONS`. Once the budget is spent, `BudgetExceeded` ends it, and the best
        candidate so far is confirmed all the same.
        """
        raise NotImplementedError

    @property
    def _procedure(self) -> Procedure:
        return Procedure()

    @property
    def _teacher_margin(self) -> float:
        return MARGIN if self.margin is None else self.margin

    @property
    def _fewest_confirm_rows(self) -> int:
        return self._procedure.fewest_confirm_rows

    def _check(self, team: dspy.Module) -> None:
        seed = Candidate.of(team)
        if not seed:
            raise InputError("This team has no agent to optimise: it has no predictor, or they are all frozen.")
        has_model = dspy.settings.lm or getattr(team, "default_model", None) or self.reflection_model
        if not (has_model or all(agent.own_model for agent in agents_of(team).values())):
            raise InputError("No model is configured to write instructions. Configure one, or give reflection_model.")
        for passage in self.locked:
            if not any(passage in agent.instructions for agent in agents_of(team).values()):
                raise InputError(f"No agent's instructions hold the locked {clip(passage, 80)!r}. Copy it exactly.")

    def _goal(self, team: dspy.Module, splits: Splits) -> Goal | None:
        if not (self.objective or self.guard):
            return None
        searched = splits.train + splits.validation
        outputs = outputs_of(team, searched or splits.holdout)
        return Goal(self.objective, self.guard or {}, outputs, searched, splits.holdout)

    def _allocate_budget(self, team: dspy.Module, available: AvailableRows, metric_calls: int) -> Plan:
        blank = Plan(
            max_calls=self.max_calls or 0,
            calls_per_row=calls_per_query(team) + metric_calls,
            search_calls_per_row=calls_per_query(self._procedure.proxy_team(team)) + metric_calls,
            train_rows=0,
            validation_rows=0,
            holdout_rows=0,
            significance=self.significance,
            max_cost=self.max_cost,
            call_prices=self._call_prices([team], available.rows),
            rows_per_group=available.rows_per_group,
        )
        return self._procedure.allocate_budget(blank, available, self.confirm_rows, self._budget_scale)

    def _run(self, team: dspy.Module, run: OptimizationRun) -> tuple[dspy.Module, Optimization]:
        if (run.plan.detectable_gain or 0) > HARD_TO_CONFIRM:
            warnings.warn(run.plan.shortfall, stacklevel=2)
        search = self._new_search(team, run.evaluator, run.splits, run.rng)
        run.search(partial(self._start_and_search, run, search))
        report = conclude(run, search, self._procedure)
        return report.challenger if report.accepted else team, report

    def _new_search(
        self, team: dspy.Module, evaluator: CandidateEvaluator, splits: Splits, rng: random.Random
    ) -> SearchState:
        seed = Candidate.of(team, KINDS).on(self._procedure.proxy_team(team))
        own_models = [agent.own_model for agent in agents_of(team).values() if agent.own_model]
        model = as_lm(self.reflection_model) or dspy.settings.lm or own_models[-1]
        rows = splits.train + splits.validation if self._procedure.refuses_copies else []
        outputs = outputs_of(team, splits.train)
        inputs = [to_text(without_media(value, {})) for row in rows for value in inputs_for(team, row).values()]
        labels = [to_text(value) for row in rows for value in labels_for(outputs, row).values()]
        screen = Screen(inputs, labels, self.locked, self.max_words, seed.deleted)
        return SearchState(team, seed, evaluator, splits, rng, Reflector(model, evaluator, self.guidance), screen)

    def _start_and_search(self, run: OptimizationRun, search: SearchState) -> str:
        search.start()
        spared = calls_per_query(search.team) - calls_per_query(search.seed.team)
        run.replan(run.evaluator.calls_per_row(search.seed) + spared)
        run.say_pace()
        search.on_new_best = lambda: run.expect(search.gains)
        search.release_reserve = lambda: run.release_if_unconfirmable(search.gains)
        return self._search_until_outage(search)

    def _search_until_outage(self, search: SearchState) -> str:
        """Run the search. A dead reflector is an error, unless a better candidate has been paid for already."""
        try:
            reason = self.search(Search(search)) or "finished"
        except ReflectorDown as outage:
            if search.has_improved:
                return "outage"
            raise outage.failure from None
        if reason not in STOP_REASONS:
            raise InputError(f"search must return None, or one of {', '.join(STOP_REASONS)}; got {reason!r}.")
        return reason
