"""Fit a cascade's threshold to the user's data."""

from dataclasses import dataclass
from statistics import fmean

import dspy

from hmaw.errors import InputError
from hmaw.evals.reports.scores import gain_text
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.run import OptimizationRun
from hmaw.optimizers.reports.verdict import verdict_on
from hmaw.optimizers.structure.base import StructureOptimizer, compared, has_run, selection
from hmaw.optimizers.structure.leaderboard import FIRST_RUNG, Leaderboard
from hmaw.optimizers.structure.report import Selection
from hmaw.teams import Cascade
from hmaw.teams._parts.voting_team import VotingTeam

MOST_SAMPLES_TRIED = 4  # Each count up to this is tried, and the cascade's own.


@dataclass(eq=False, kw_only=True)
class CascadeFitter(StructureOptimizer):
    """Finds the cheapest `samples` and `threshold` that score nearly as well as the costly member alone.

    Untouched rows then measure the loss. If they show that it passes the margin, the costly member always answers.
    See also `TeamOptimizer`'s options.

    Args:
        margin: The loss in score, from 0 to 1, that a saving may cost.
    """

    _default_rows = 300

    def _entrants(self, team: dspy.Module) -> dict[str, dspy.Module]:
        if not isinstance(team, Cascade):
            raise InputError(f"Only a Cascade has a threshold to fit; got {type(team).__name__}.")
        entrants = {"the costly member alone": team.tuned(samples=0, threshold=1)}
        for samples in sorted({*range(1, min(team.samples, MOST_SAMPLES_TRIED) + 1), max(1, team.samples)}):
            votes = len(team.cheap.weights) if samples == 1 and isinstance(team.cheap, VotingTeam) else samples
            for agreeing in range(votes // 2 + 1, votes + 1):
                name = f"{agreeing} of {votes} must agree" if votes > 1 else "1 sample"
                entrants[name] = team.tuned(samples=samples, threshold=agreeing / votes)
        return entrants

    def _calls_for_all(self, calls: list[int]) -> int:
        return max(calls)  # The others' turns are among those of the costliest.

    def _choose(self, team: dspy.Module, board: Leaderboard, run: OptimizationRun) -> tuple[Candidate, Selection]:
        costly = board.baseline
        run.search(lambda: _run_in_steps(board, run.plan.search_calls_per_row))
        if not has_run(board):
            words, given = "The cascade is unchanged, because the fitting ended too early.", Candidate.of(team)
            return given, selection(run, board, None, "never_searched", given, None, words)
        costs = board.costs(
            [each for each in board.names if each == costly or self._is_safe(board.paired(each, costly))]
        )
        fitted = min(costs, key=lambda each: (costs[each], -board.gain(each)))
        if fitted == costly:
            words = "Use the costly member alone: no threshold saves anything within the margin."
            return costly, selection(run, board, None, "no_gain", costly, None, words)
        comparison = compared(run, costly, fitted, self.margin, most_draws=1)  # A close result is kept in any case.
        verdict = verdict_on(comparison, self.significance, self.margin)
        if comparison and comparison.gain_ci[1] < -self.margin:
            words = "Use the costly member alone: on untouched rows, the fitted cascade lost more than the margin."
            return costly, selection(run, board, comparison, "no_gain", costly, fitted, words)
        if comparison and comparison.objection:
            words = f"Use the costly member alone, unless you have reviewed '{board.names[fitted]}'."
            return costly, selection(run, board, comparison, verdict, costly, fitted, words)
        saving = f"{board.calls_text(fitted)}, not {board.calls(costly):.3g}"
        measured = f", and scores {gain_text(comparison.gain, comparison.gain_ci)}" if comparison else ""
        words = f"Use the cascade with '{board.names[fitted]}': it takes {saving}{measured}."
        verdict = verdict if verdict == "no_worse" else "fitted"
        return fitted, selection(run, board, comparison, verdict, fitted, fitted, words)

    def _is_safe(self, gains: list[float]) -> bool:
        """A few lucky rows can hide a loss. So the loss that was seen is averaged with the loss if the costly member
        won seven in twelve of the rows where the two differ."""
        return bool(gains) and (fmean(map(abs, gains)) / 6 - fmean(gains)) / 2 <= self.margin


def _run_in_steps(board: Leaderboard, calls_per_row: int) -> str:
    """Run every design on the board's rows, in growing steps. The board keeps only the steps that finish.

    A step that a ceiling cuts short would compare the designs on whichever rows happened to end first.
    """
    evaluator, rows = board.evaluator, board.rows
    board.rows = []
    while (done := len(board.rows)) < len(rows):
        affordable = max(1, evaluator.calls_left // calls_per_row)
        step = min(len(rows) - done, done + FIRST_RUNG, affordable)
        evaluator.run(board.names, rows[: done + step], "Fitting", step * calls_per_row)
        board.rows = rows[: done + step]
    if not board.runs(board.baseline):
        raise evaluator.runner.why_nothing_finished()
    return "finished"
