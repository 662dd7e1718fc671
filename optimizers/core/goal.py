"""What a run maximises, where that is not the metric's mean, and the floors that it must keep."""

import random
from collections.abc import Mapping, Sequence
from itertools import zip_longest

import dspy

from hmaw.errors import InputError
from hmaw.evals.analysis.objectives import MeanScore, Objective, OwnObjective, objective_for
from hmaw.evals.rows.examples import labels_for
from hmaw.evals.rows.sampling import by_class, class_of
from hmaw.evals.running.outcome import Outcome

RIGHT_ROWS = 20  # About so many right answers, some of each class, are added to those, because a class may be missing.
TRIAL_MISTAKES = 100
TIE_BREAK = 0.001  # The weight of a mistake that the objective does not mind.

Guards = Mapping[str | OwnObjective, float]


class Goal:
    """An objective and its guards, for a team with these `outputs`.

    A search compares candidates on a few rows at a time, where a figure such as macro-F1 means little. So it weighs
    each mistake by what one more like it would cost the objective, among the best candidate's own answers.
    """

    def __init__(
        self,
        objective: str | OwnObjective | None,
        guards: Guards,
        outputs: Sequence[str],
        rows: Sequence[dspy.Example],
        holdout: Sequence[dspy.Example],
    ) -> None:
        self.objective = objective_for(objective or "score", outputs, [*rows, *holdout])
        self.guards = {objective_for(name, outputs, [*rows, *holdout]): floor for name, floor in guards.items()}
        self._outputs = outputs
        self._background: list[object] = []
        self._right: list[object] = []
        self._mistakes: list[Outcome] = []
        self._worst_loss = 0.0
        if rows and not isinstance(self.objective, MeanScore):
            self._prepare(rows)
            self.calibrate([])

    def calibrate(self, outcomes: Sequence[Outcome]) -> None:
        """Weigh mistakes from here on among these answers."""
        self._background = self._right + [self.objective.read(each) for each in outcomes if each.score is not None]
        self._worst_loss = max([0.0, *map(self._loss, self._mistakes)])

    def merit(self, outcome: Outcome) -> float | None:
        """The score that a search compares: 1 for a right answer, and 0 for the costliest kind of mistake."""
        if outcome.score is None or not self._worst_loss:
            return outcome.score
        loss = min(1.0, self._loss(outcome) / self._worst_loss)
        return 1 - (1 - TIE_BREAK) * loss - TIE_BREAK * (1 - outcome.score)

    def broken(self, rows: Sequence[Outcome]) -> list[Objective]:
        """The guards that these rows fall below."""
        return [guard for guard, floor in self.guards.items() if round(guard.of(rows), 9) < floor]

    def described(self, after: Sequence[Outcome], before: Sequence[Outcome]) -> tuple[str, ...]:
        """Sentences for a report, on the objective and on each guard."""

        def change(figure: Objective) -> str:
            return f"went from {figure.of(before):.1%} to {figure.of(after):.1%}"

        lines = [
            f"The guard on {guard.name}, at {floor:.0%}: it {change(guard)}." for guard, floor in self.guards.items()
        ]
        if not isinstance(self.objective, MeanScore):
            lines.insert(0, f"The scores are {self.objective.name}. The metric's mean {change(MeanScore())}.")
        return tuple(lines)

    def allows(self, after: Sequence[Outcome], before: Sequence[Outcome]) -> bool:
        """Whether a change lowers neither the objective, nor a guard that it leaves below its floor."""
        return not after or all(each.of(after) >= each.of(before) for each in (self.objective, *self.broken(after)))

    def _prepare(self, rows: Sequence[dspy.Example]) -> None:
        if not labels_for(self._outputs, rows[0]):
            raise InputError("An objective needs labelled rows. Without labels, write what you want as the metric.")
        classes = by_class(rows, lambda row: class_of(self._outputs, row), random.Random(0))
        share = min(1.0, RIGHT_ROWS / len(rows))
        kept = [row for members in classes for row in members[: max(1, round(share * len(members)))]]
        self._right = [self.objective.read(self._answered(row, row)) for row in kept]
        mixed = [row for layer in zip_longest(*classes) for row in layer if row is not None][:TRIAL_MISTAKES]
        self._mistakes = [self._answered(row, other) for row, other in zip(mixed, mixed[1:] + mixed[:1], strict=True)]

    def _answered(self, row: dspy.Example, like: dspy.Example) -> Outcome:
        """Return the outcome of answering `row` with the labels of `like`."""
        answer = labels_for(self._outputs, like)
        return Outcome(row, dspy.Prediction(answer), float(answer == labels_for(self._outputs, row)))

    def _loss(self, outcome: Outcome) -> float:
        right = self._answered(outcome.example, outcome.example)
        best, reached = (
            self.objective.value([*self._background, self.objective.read(each)]) for each in (right, outcome)
        )
        return best - reached
