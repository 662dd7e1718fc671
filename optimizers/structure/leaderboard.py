"""Whole teams that compete on the same rows, on score and on cost."""

from collections.abc import Sequence
from statistics import fmean

import dspy

from hmaw.evals.running.outcome import Outcome
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.evaluator import CandidateEvaluator, Rows, differences
from hmaw.optimizers.structure.report import Design
from hmaw.stats import Interval, gain_interval, mean_interval

FIRST_RUNG = 12


class Leaderboard:
    """The first team to enter is the baseline, which the others' gains are measured from."""

    def __init__(self, evaluator: CandidateEvaluator, rows: Rows) -> None:
        self.evaluator, self.rows = evaluator, rows
        self.names: dict[Candidate, str] = {}
        self._own_rows: dict[Candidate, Rows] = {}

    @property
    def baseline(self) -> Candidate:
        return next(iter(self.names))

    @property
    def rungs(self) -> list[int]:
        """The numbers of rows after which designs are dropped. Each is twice the one before."""
        ends = [FIRST_RUNG << step for step in range(len(self.rows).bit_length())]
        return [*(end for end in ends if 1.5 * end <= len(self.rows)), len(self.rows)]

    def enter(self, name: str, team: dspy.Module | Candidate, rows: Rows = ()) -> Candidate:
        """Add a team. One that has learned from some of the rows is measured only on the others, its `rows`."""
        candidate = team if isinstance(team, Candidate) else Candidate.of(team)
        self.names[candidate] = name
        self._own_rows[candidate] = rows
        return candidate

    def runs(self, candidate: Candidate) -> list[Outcome]:
        """Return the outcomes of the rows that a candidate has finished."""
        found = (self.evaluator.runs_on(row).get(candidate) for row in self._own_rows[candidate] or self.rows)
        return [run for run in found if run and run.score is not None]

    def paired(self, candidate: Candidate, other: Candidate) -> list[float]:
        """The differences in score, on the rows that both have finished."""
        pairs = [
            (run, theirs) for run in self.runs(candidate) if (theirs := self.evaluator.runs_on(run.example).get(other))
        ]
        return differences([ours for ours, _ in pairs], [theirs for _, theirs in pairs])

    def gain(self, candidate: Candidate, other: Candidate | None = None) -> float:
        return round(fmean(self.paired(candidate, self.baseline if other is None else other) or [0.0]), 9)

    def interval(self, candidate: Candidate, other: Candidate) -> Interval:
        return gain_interval(self.paired(candidate, other) or [0.0])

    def calls(self, candidate: Candidate) -> float:
        """Return a candidate's mean calls for one query, with an empty cache."""
        return fmean([run.worth.calls for run in self.runs(candidate)] or [0])

    def calls_text(self, candidate: Candidate) -> str:
        count = f"{self.calls(candidate):.3g}"
        return f"{count} call{'' if count == '1' else 's'} a query"

    def dollars(self, candidate: Candidate) -> float | None:
        costs = [run.worth.cost for run in self.runs(candidate)]
        return None if None in costs or not costs else fmean(cost or 0 for cost in costs)

    def costs(self, candidates: Sequence[Candidate]) -> dict[Candidate, float]:
        """Return each candidate's cost: in dollars where every price is known, and otherwise in calls."""
        priced = {each: self.dollars(each) for each in candidates}
        if None not in priced.values() and any(priced.values()):
            return {each: cost or 0.0 for each, cost in priced.items()}
        return {each: self.calls(each) for each in candidates}

    def cheapest_within(self, margin: float, gains: dict[Candidate, float]) -> Candidate:
        """Return the cheapest candidate whose gain is within `margin` of the highest."""
        costs, floor = self.costs(list(gains)), max(gains.values()) - margin - 1e-9
        return min((each for each in gains if gains[each] >= floor), key=lambda each: (costs[each], -gains[each]))

    def table(self, chosen: Candidate) -> list[Design]:
        """List the designs: the chosen one, then those that lasted longest, the best first."""
        designs = []
        for candidate, name in self.names.items():
            if scores := [run.score or 0.0 for run in self.runs(candidate)]:
                is_baseline = candidate == self.baseline
                designs.append(
                    Design(
                        name=name,
                        score=fmean(scores),
                        ci=mean_interval(scores),
                        n=len(scores),
                        gain=self.gain(candidate),
                        gain_ci=(0.0, 0.0) if is_baseline else self.interval(candidate, self.baseline),
                        calls=self.calls(candidate),
                        cost=self.dollars(candidate),
                        is_baseline=is_baseline,
                        is_recommended=candidate == chosen,
                    )
                )
        return sorted(designs, key=lambda design: (not design.is_recommended, -design.n, -design.score, design.calls))
