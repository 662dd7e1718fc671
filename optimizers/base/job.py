"""What one call of `compile` was given."""

from dataclasses import dataclass

import dspy

from hmaw.evals.metrics.grading import Metric


@dataclass(frozen=True)
class Job:
    """The arguments of `compile`, once they have been checked.

    Attributes:
        student: The user's own team, which is never changed.
        team: The copy of it that is optimised.
        valset: The rows that the user gave to choose by, if any.
    """

    student: dspy.Module
    team: dspy.Module
    rows: list[dspy.Example]
    valset: list[dspy.Example]
    metric: Metric
    challenger: dspy.Module | None
    teacher: dspy.Module | None
    incumbent: dspy.Module | None

    @property
    def teams(self) -> list[dspy.Module]:
        """The teams that run on this job's own models."""
        return [team for team in (self.team, self.challenger, self.teacher) if team is not None]
