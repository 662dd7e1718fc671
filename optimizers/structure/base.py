"""What the optimisers that choose among whole teams have in common."""

from dataclasses import dataclass, replace
from typing import Any

import dspy

from hmaw.evals.reports.evaluation import Evaluation
from hmaw.optimizers.base.optimizer import TeamOptimizer, check_margin
from hmaw.optimizers.confirmation.confirm import Confirmation, confirm
from hmaw.optimizers.confirmation.samples import is_sampled
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.plan import Plan
from hmaw.optimizers.core.run import OptimizationRun
from hmaw.optimizers.core.splits import MIN_VALIDATION, AvailableRows
from hmaw.optimizers.reports.verdict import changes, measures
from hmaw.optimizers.structure.leaderboard import FIRST_RUNG, Leaderboard
from hmaw.optimizers.structure.report import Selection
from hmaw.programs.predictors import calls_per_query

BASELINE_SAMPLES = 5
DEFAULT_CONFIRMED = 400  # The most rows that the default budget allows for confirming on.


@dataclass(frozen=True, kw_only=True)
class DesignPlan(Plan):
    """`calls_per_row` is the costliest design's, and `search_calls_per_row` is that of all the `designs` together."""

    designs: int
    baseline_calls: int

    @property
    def calls_per_pair(self) -> int:
        return self.calls_per_row + max(
            self.baseline_calls, min(BASELINE_SAMPLES * self.baseline_calls, self.calls_per_row // 2)
        )

    @property
    def candidates(self) -> int:
        return self.designs

    def _lines(self) -> list[str]:
        return [
            f"At most {self.max_calls:,} calls.",
            f"Search: {self.search_calls:,} calls, for {self.designs} designs at first, on up to "
            f"{self.validation_rows} rows. One row takes them up to {self.search_calls_per_row} calls.",
        ]


@dataclass(eq=False, kw_only=True)
class StructureOptimizer(TeamOptimizer):
    """An optimiser whose candidates are whole teams.

    Args:
        margin: The loss in score, from 0 to 1, that a saving may cost.
    """

    margin: float = 0.01
    _default_rows = 80  # The default budget would run every design on so many.

    def __post_init__(self) -> None:
        super().__post_init__()
        check_margin(self.margin)

    def _entrants(self, team: dspy.Module) -> dict[str, dspy.Module]:
        """The designs that it begins with, by name, the baseline first."""
        raise NotImplementedError

    def _choose(self, team: dspy.Module, board: Leaderboard, run: OptimizationRun) -> tuple[Candidate, Selection]:
        """The design to return, and the report. The entrants are in the `board`, and have not run."""
        raise NotImplementedError

    def _calls_for_all(self, calls: list[int]) -> int:
        """Return the calls for all the entrants to run one row, given each one's."""
        return sum(calls)

    def _run(self, team: dspy.Module, run: OptimizationRun) -> tuple[dspy.Module, Selection]:
        board = Leaderboard(run.evaluator, run.splits.validation)
        for name, design in self._entrants(team).items():
            board.enter(name, design)
        chosen, report = self._choose(team, board, run)
        return chosen.program, report

    def _allocate_budget(self, team: dspy.Module, available: AvailableRows, metric_calls: int) -> Plan:
        rows, given = available.rows, available.given
        designs = self._entrants(team).values()
        calls = [calls_per_query(design) for design in designs]
        holdout = available.holdout_size(self.confirm_rows, whole=bool(given))
        plan = DesignPlan(
            max_calls=0,
            calls_per_row=max(calls) + metric_calls,
            baseline_calls=calls[0] + metric_calls,
            search_calls_per_row=self._calls_for_all(calls) + metric_calls * len(calls),
            designs=len(calls),
            train_rows=0,
            validation_rows=len(given) or len(rows) - holdout,
            holdout_rows=holdout,
            significance=self.significance,
            max_cost=self.max_cost,
            call_prices=self._call_prices(designs, rows),
            rows_per_group=available.rows_per_group,
        )
        ample = self._default_rows * plan.search_calls_per_row
        confirming = min(holdout, self.confirm_rows or DEFAULT_CONFIRMED) * plan.calls_per_pair
        plan = replace(plan, max_calls=self.max_calls or self._budget_scale * ample + confirming)
        plan.check(
            max(MIN_VALIDATION, min(plan.validation_rows, FIRST_RUNG // 2)) * plan.search_calls_per_row,
            ample + confirming,
        )
        return plan


def compared(
    run: OptimizationRun, baseline: Candidate, challenger: Candidate, margin: float | None, **options: Any
) -> Confirmation | None:
    """Compare two designs on the holdout. A much cheaper baseline is sampled several times, to lessen its noise."""
    cheap, costly = (run.evaluator.calls_per_row(each) for each in (baseline, challenger))
    samples = max(1, min(BASELINE_SAMPLES, costly // (2 * cheap))) if is_sampled(baseline.program) else 1
    teams, calls = (baseline.program, challenger.program), samples * cheap + costly
    return confirm(run, *teams, calls, seed_samples=samples, margin=margin, **options)


def selection(
    run: OptimizationRun,
    board: Leaderboard,
    comparison: Confirmation | None,
    verdict: str,
    chosen: Candidate,
    challenger: Candidate | None,
    recommendation: str,
) -> Selection:
    runs = board.runs(board.baseline)
    return Selection(
        **measures(run, comparison, verdict, Evaluation.of(runs) if runs else None),
        changes=changes(Candidate.of(challenger.team), challenger) if challenger else {},
        candidates=[],
        credit={},
        rejected={},
        challenger=None if challenger is None else challenger.program,
        designs=board.table(chosen),
        recommendation=recommendation,
    )


def has_run(board: Leaderboard) -> bool:
    return any(board.runs(each) for each in board.names if each != board.baseline)
