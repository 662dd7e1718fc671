"""A student beside its teacher, on rows that the search never saw: how close it came, and what it saves."""

import math
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from hmaw.evals.reports.comparison import Comparison
from hmaw.evals.reports.evaluation import groups_of
from hmaw.evals.reports.render.page import section
from hmaw.evals.reports.scores import gain_text, per_query, score_text, scores_table
from hmaw.stats import loss_p_value
from hmaw.usage import Usage, dollars

MARGIN = 0.05


@dataclass(frozen=True)
class Distillation:
    """The team that an optimiser returned, against its teacher.

    Attributes:
        comparison: Its `team` is the student, and it is `against` the teacher.
        is_agreement: Whether labels were the teacher's own answers, so that a score is agreement, and no accuracy.
        spent: What the optimisation cost, the teacher's part included.
    """

    comparison: Comparison
    is_agreement: bool
    margin: float
    significance: float
    spent: Usage

    @property
    def p_value(self) -> float:
        """The p-value of the test that the student loses less than the margin."""
        ours, theirs = self.comparison.team.rows, self.comparison.against.rows
        gains = [(student.score or 0) - (teacher.score or 0) for student, teacher in zip(ours, theirs, strict=True)]
        return loss_p_value(gains, self.margin, groups_of(ours))

    @property
    def verdict(self) -> str:
        """Whether the student is "no_worse" than the margin allows, is "worse", or is "unsettled" on so few rows."""
        if self.p_value <= self.significance:
            return "no_worse"
        return "worse" if self.comparison.gain_ci[1] < -self.margin else "unsettled"

    @property
    def costs(self) -> dict[str, dict[str, Any]]:
        """The `calls`, `tokens` and `cost` of one query, for the student and for the teacher."""
        return {"student": per_query(self.comparison.team.rows), "teacher": per_query(self.comparison.against.rows)}

    @property
    def unit(self) -> str:
        """What the saving is counted in: "cost" where the prices are known, and otherwise "calls"."""
        student, teacher = self.costs.values()
        return "cost" if self.spent.cost and teacher["cost"] and student["cost"] is not None else "calls"

    @property
    def queries_to_pay_back(self) -> int | None:
        """The queries after which the student has saved what the optimisation cost. None if it saves nothing."""
        student, teacher = self.costs.values()
        saving = teacher[self.unit] - student[self.unit]
        return math.ceil(round(getattr(self.spent, self.unit) / saving, 6)) if saving > 0 else None

    def to_dict(self) -> dict[str, Any]:
        names = ("is_agreement", "margin", "p_value", "verdict", "costs", "unit", "queries_to_pay_back")
        return {name: getattr(self, name) for name in names} | {"comparison": self.comparison.to_dict()}

    def to_html(self) -> Markup:
        found = self.comparison
        table = scores_table({"The teacher": found.against, "The student": found.team}, found.gain, found.gain_ci)
        return section("Student and teacher", table.to_html())

    def __str__(self) -> str:
        found, points = self.comparison, f"{100 * self.margin:g} points"
        if self.is_agreement:
            result = (
                f"The student agrees with its teacher on {score_text(found.team)} of {found.n} untouched rows. "
                "Every score here is such agreement, which does not show that either of them is right."
            )
        else:
            result = (
                f"On {found.n} untouched rows the student scores {score_text(found.team)}, and its teacher "
                f"{score_text(found.against)}: {gain_text(found.gain, found.gain_ci)}."
            )
        verdicts = {
            "no_worse": f"It is no more than {points} behind the teacher.",
            "worse": f"It is over {points} behind the teacher.",
            "unsettled": f"These rows do not settle whether it is within {points} of the teacher.",
        }
        student, teacher = map(_cost_text, self.costs.values())
        saving = f"A query takes the student {student}, and the teacher {teacher}."
        if queries := self.queries_to_pay_back:
            unit = "dollars" if self.unit == "cost" else "calls"
            saving += f" In {unit}, the optimisation has paid for itself after {queries:,} queries."
        return "\n".join([result, verdicts[self.verdict], saving])


def _cost_text(query: dict[str, Any]) -> str:
    price = f" ({dollars(query['cost'])})" if query["cost"] else ""
    return f"{query['calls']:.3g} call{'' if query['calls'] == 1 else 's'} and {query['tokens']:,.0f} tokens{price}"
