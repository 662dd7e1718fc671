"""Measure what each agent and round contributes, and drop what does not pay."""

from dataclasses import dataclass

import dspy

from hmaw.errors import InputError
from hmaw.evals.reports.scores import gain_text
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.racing import Results, race
from hmaw.optimizers.core.run import OptimizationRun
from hmaw.optimizers.reports.verdict import verdict_on
from hmaw.optimizers.structure.ablations import ablations_of
from hmaw.optimizers.structure.base import StructureOptimizer, compared, has_run, selection
from hmaw.optimizers.structure.leaderboard import Leaderboard
from hmaw.optimizers.structure.report import Selection
from hmaw.team import Team


@dataclass(eq=False, kw_only=True)
class Pruner(StructureOptimizer):
    """Leaves out each agent and the last round in turn, drops the one missed least, and goes on while one can go.

    The smaller team is returned only if untouched rows show that it loses less than the margin. In the report, a
    design's gain is the negative of what the parts left out contribute. See also `TeamOptimizer`'s options.

    Args:
        margin: The loss in score, from 0 to 1, that must be ruled out. Halving it takes up to four times the rows.
    """

    margin: float = 0.05
    _default_rows = 200

    def _entrants(self, team: dspy.Module) -> dict[str, dspy.Module]:
        if not (isinstance(team, Team) and (cuts := ablations_of(team))):
            raise InputError(f"This {type(team).__name__} has no agent or round that hmaw knows how to leave out.")
        return {"the whole team": team} | {f"without {name}": smaller for name, smaller in cuts.items()}

    def _choose(self, team: dspy.Module, board: Leaderboard, run: OptimizationRun) -> tuple[Candidate, Selection]:
        whole, path = board.baseline, [board.baseline]

        def body() -> str:
            cuts = list(board.names)[1:]
            # The first pass may spend half, and later ones have fewer and smaller teams to run.
            everyone = sum(map(board.evaluator.calls_per_row, board.names))
            rows = max(min(board.rungs[0], board.evaluator.calls // everyone), board.evaluator.calls // (2 * everyone))
            while dropped := self._least_missed(board, cuts, min(rows, len(board.rows))):
                path.append(dropped)
                board.evaluator.note(f"it does as well {board.names[dropped]}")
                smaller = ablations_of(dropped.team).items()
                cuts = [board.enter(f"{board.names[dropped]}, {name}", each) for name, each in smaller]
            return "finished"

        run.search(body)
        if (pruned := path[-1]) == whole:
            verdict = "no_gain" if has_run(board) else "never_searched"
            words = "every part of it pays" if run.stop_reason == "finished" else "the search ended early"
            return whole, selection(run, board, None, verdict, whole, None, f"Keep the whole team: {words}.")
        comparison, name = compared(run, whole, pruned, self.margin), board.names[pruned]
        verdict = verdict_on(comparison, self.significance, self.margin)
        if comparison and verdict == "no_worse":
            saving = f"{board.calls_text(pruned)}, not {board.calls(whole):.3g}"
            words = f"Use it {name}: that takes {saving}, and scores {gain_text(comparison.gain, comparison.gain_ci)}."
            return pruned, selection(run, board, comparison, verdict, pruned, pruned, words)
        words = f"Keep the whole team: {name}, it may lose more than {100 * self.margin:g} points."
        return whole, selection(run, board, comparison, verdict, whole, pruned, words)

    def _least_missed(self, board: Leaderboard, cuts: list[Candidate], rows: int) -> Candidate | None:
        """Return the cut that loses least, if that is at most half the margin. Plainly worse ones stop early."""
        whole = board.baseline

        def survivors(rung: Results) -> list[Candidate]:
            if not board.runs(whole):
                raise board.evaluator.runner.why_nothing_finished()
            close = [each for each in rung if each != whole and board.interval(each, whole)[1] >= -self.margin]
            return [whole, *sorted(close, key=lambda each: -board.gain(each))] if close else []

        rungs = [*(end for end in board.rungs if end < rows), rows]
        alive = race(board.evaluator, [whole, *cuts], board.rows, rungs, survivors)[0] if cuts else []
        gains = {each: board.gain(each) for each in alive[1:] if board.gain(each) >= -self.margin / 2}
        return board.cheapest_within(0, gains) if gains else None
