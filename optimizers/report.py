"""What an optimisation found."""

from dataclasses import dataclass, field
from typing import Any

from hmaw.evals.reports import Evaluation, gain_text, score_text
from hmaw.stats import Interval
from hmaw.team import Team
from hmaw.usage import Usage

VERDICTS = {
    "confirmed": "Kept: the gain is confirmed.",
    "likely": "Kept: it is likely better, though the 95% interval includes zero.",
    "promising": "Not kept: it is promising, but there were too few rows to tell.",
    "no_gain": "Not kept: no gain was found.",
    "never_searched": "Not kept: no candidate was tried.",
}
STOP_REASONS = {
    "budget": "its share of the budget was spent",
    "perfect": "a team was right on every row that it was shown",
    "stagnation": "its latest attempts brought nothing better",
    "finished": "it ran all its trials",
}


@dataclass(frozen=True)
class Change:
    """One agent's prompt in the seed and in the challenger. Demonstrations are counted."""

    instructions_before: str
    instructions_after: str
    demos_before: int
    demos_after: int

    def __str__(self) -> str:
        parts = ["new instructions"] if self.instructions_after != self.instructions_before else []
        if self.demos_after != self.demos_before or not parts:
            parts.append(f"{self.demos_after} new demonstration{'' if self.demos_after == 1 else 's'}")
        return " and ".join(parts)


@dataclass(kw_only=True)
class Optimization:
    """The report on a compiled team. The challenger is the search's best candidate, if that beat the seed there.

    Attributes:
        accepted: Whether the returned team is the challenger. Otherwise it is a copy of the seed.
        verdict: "confirmed", "likely", "promising", "no_gain" or "never_searched". The first two are accepted.
        gain: The challenger's gain on rows that the search never saw, kept or not. 0 where none was measured.
        gain_ci: Its paired 95% interval.
        p_value: The one-sided paired test that decided. None where no gain was measured.
        before: The seed on those rows. Where no gain was measured, the seed on the validation rows.
        after: The challenger on those rows, or None.
        changes: What differs in the challenger, by agent.
        stop_reason: Why the search ended: "budget", "perfect", "stagnation" or "finished".
        usage: The whole cost: search, proposals and confirmation.
        curve: For each candidate scored on validation, the search's nominal calls until then and that score.
        challenger: The challenger, kept or not.
        run_id: The MLflow run, if one was recorded.
    """

    accepted: bool
    verdict: str
    gain: float
    gain_ci: Interval
    p_value: float | None
    before: Evaluation
    after: Evaluation | None
    changes: dict[str, Change]
    stop_reason: str
    usage: Usage
    seconds: float
    curve: list[tuple[int, float]]
    challenger: Team | None = field(repr=False)
    run_id: str | None = None

    def to_dict(self) -> dict[str, Any]:
        summary = {name: value for name, value in vars(self).items() if name != "challenger"}
        return summary | {
            "before": self.before.to_dict(),
            "after": self.after and self.after.to_dict(),
            "changes": {name: vars(change) for name, change in self.changes.items()},
            "usage": self.usage.to_dict(),
        }

    @property
    def conclusion(self) -> str:
        """The verdict, the rows that it rests on, and why the search stopped."""
        if self.after:
            rows = f"{self.after.n} rows that the search never saw (one-sided p = {self.p_value:.2g})"
        else:
            rows = f"{self.before.n} validation rows"
        return (
            f"{VERDICTS[self.verdict]} Scored on {rows}.\nThe search stopped because {STOP_REASONS[self.stop_reason]}."
        )

    def __str__(self) -> str:
        scores = f"{score_text(self.before)} before"
        if self.after:
            scores += f", {score_text(self.after)} after: {gain_text(self.gain, self.gain_ci)}"
        changes = [f"{name}: {change}." for name, change in self.changes.items()]
        return "\n".join([f"{scores}.", self.conclusion, *changes, f"Spent {self.usage}."])

    def __deepcopy__(self, memo: dict[int, Any]) -> "Optimization":
        return self  # It holds every row's transcript, and copies of a team have no need of their own.
