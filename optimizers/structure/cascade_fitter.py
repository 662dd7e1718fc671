"""Fit a cascade's threshold to the user's data."""

from dataclasses import dataclass
from statistics import fmean

import dspy

from hmaw.errors import InputError
from hmaw.evals.reports.results import gain_text
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.run import OptimizationRun
from hmaw.optimizers.core.verdict import verdict_on
from hmaw.optimizers.structure.base import StructureOptimizer, compared, has_run, selection
from hmaw.optimizers.structure.leaderboard import FIRST_LAP, Field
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

    def _choose(self, team: dspy.Module, field: Field, job: OptimizationRun) -> tuple[Candidate, Selection]:
        arena, costly = field.arena, field.baseline

        def body() -> str:
            done = 0
            while done < len(field.rows):  # In steps, because one that a ceiling cuts short counts for nothing.
                step = max(
                    1, min(len(field.rows) - done, done + FIRST_LAP, arena.calls_left // job.plan.search_calls_per_row)
                )
                arena.run(
                    field.names, field.rows[: (done := done + step)], "Fitting", step * job.plan.search_calls_per_row
                )
            if not field.runs(costly):
                raise arena.runner.why_nothing_finished()
            return "finished"

        job.search(body)
        if not has_run(field):
            words, given = "The cascade is unchanged, because the fitting ended too early.", Candidate.of(team)
            return given, selection(job, field, None, "never_searched", given, None, words)
        costs = field.costs(
            [each for each in field.names if each == costly or self._is_safe(field.paired(each, costly))]
        )
        fitted = min(costs, key=lambda each: (costs[each], -field.gain(each)))
        if fitted == costly:
            words = "Use the costly member alone: no threshold saves anything within the margin."
            return costly, selection(job, field, None, "no_gain", costly, None, words)
        comparison = compared(job, costly, fitted, self.margin, most_draws=1)  # A close result is kept in any case.
        verdict = verdict_on(comparison, self.significance, self.margin)
        if comparison and comparison.gain_ci[1] < -self.margin:
            words = "Use the costly member alone: on untouched rows, the fitted cascade lost more than the margin."
            return costly, selection(job, field, comparison, "no_gain", costly, fitted, words, self.margin)
        saving = f"{field.calls_text(fitted)}, not {field.calls(costly):.3g}"
        measured = f", and scores {gain_text(comparison.gain, comparison.gain_ci)}" if comparison else ""
        words = f"Use the cascade with '{field.names[fitted]}': it takes {saving}{measured}."
        verdict = verdict if verdict == "no_worse" else "fitted"
        return fitted, selection(job, field, comparison, verdict, fitted, fitted, words, self.margin)

    def _is_safe(self, gains: list[float]) -> bool:
        """A few lucky rows can hide a loss. So the loss that was seen is averaged with the loss if the costly member
        won seven in twelve of the rows where the two differ."""
        return bool(gains) and (fmean(map(abs, gains)) / 6 - fmean(gains)) / 2 <= self.margin
