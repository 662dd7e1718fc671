"""What an evaluation or a comparison found."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from hmaw import stats
from hmaw.evals.runner import Outcome
from hmaw.usage import Usage


@dataclass(kw_only=True)
class Evaluation:
    """One team's score.

    Attributes:
        score: The mean over the `n` rows that finished.
        ci: Its 95% interval.
        errors: Rows lost to an outage. They count neither for nor against the team.
        unreadable: Rows among the `n` that scored 0 because a reply could not be parsed or a prompt did not fit.
        stop_reason: "finished", or "budget" if a ceiling left rows unrun.
        rows: Each row's `example`, `prediction`, `score`, `feedback`, `error`, `transcript` and `usage`.
        run_id: The MLflow run, if one was recorded.
    """

    score: float
    ci: stats.Interval
    n: int
    errors: int
    unreadable: int
    usage: Usage
    seconds: float = 0.0
    stop_reason: str = "finished"
    rows: list[Outcome] = field(repr=False)
    run_id: str | None = None

    @classmethod
    def of(cls, rows: Sequence[Outcome]) -> "Evaluation":
        scores = [row.score for row in rows if row.score is not None]
        return cls(
            score=fmean(scores),
            ci=stats.mean_interval(scores),
            n=len(scores),
            errors=len(rows) - len(scores),
            unreadable=sum(row.score is not None and row.error is not None for row in rows),
            usage=sum((row.usage for row in rows), Usage()),
            rows=list(rows),
        )

    def to_dict(self) -> dict[str, Any]:
        summary = {name: value for name, value in vars(self).items() if name != "rows"}
        return summary | {"ci": list(self.ci), "usage": self.usage.to_dict()}

    def __str__(self) -> str:
        return f"{score_text(self)} on {rows_text(self)}; {self.usage}"


@dataclass(kw_only=True)
class Comparison:
    """Two teams' scores on the `n` rows that both finished.

    Attributes:
        gain: `team.score` less `against.score`.
        gain_ci: Its paired 95% interval.
        p_value: The one-sided chance of such a gain between teams that are equally good.
        errors: Rows that either side lost to an outage.
    """

    team: Evaluation
    against: Evaluation
    gain: float
    gain_ci: stats.Interval
    p_value: float
    n: int
    errors: int
    usage: Usage
    seconds: float = 0.0
    stop_reason: str = "finished"
    run_id: str | None = None

    @classmethod
    def of(cls, team: Sequence[Outcome], against: Sequence[Outcome]) -> "Comparison | None":
        """None if the two have no finished row in common."""
        pairs = [
            (ours, theirs, ours.score - theirs.score)
            for ours, theirs in zip(team, against, strict=True)
            if ours.score is not None and theirs.score is not None
        ]
        if not pairs:
            return None
        ours, theirs, differences = zip(*pairs, strict=True)
        return cls(
            team=Evaluation.of(ours),
            against=Evaluation.of(theirs),
            gain=fmean(differences),
            gain_ci=stats.gain_interval(differences),
            p_value=stats.gain_p_value(differences),
            n=len(pairs),
            errors=len(team) - len(pairs),
            usage=sum((row.usage for row in [*team, *against]), Usage()),
        )

    def to_dict(self) -> dict[str, Any]:
        nested = {name: getattr(self, name).to_dict() for name in ("team", "against", "usage")}
        return {"score": self.team.score, "ci": list(self.team.ci), **vars(self), **nested}

    def __str__(self) -> str:
        return (
            f"{score_text(self.team)} against {score_text(self.against)}: "
            f"{gain_text(self.gain, self.gain_ci)} on {rows_text(self)}; {self.usage}"
        )


def score_text(evaluation: Evaluation) -> str:
    low, high = evaluation.ci
    return f"{evaluation.score:.1%} ({100 * low:.1f} to {100 * high:.1f})"


def gain_text(gain: float, interval: stats.Interval) -> str:
    return f"{100 * gain:+.1f} points ({100 * interval[0]:+.1f} to {100 * interval[1]:+.1f})"


def rows_text(report: Evaluation | Comparison) -> str:
    notes = [f"{report.n} row{'' if report.n == 1 else 's'}"]
    if isinstance(report, Evaluation) and report.unreadable:
        notes.append(f"{report.unreadable} of them with no readable answer")
    if report.errors:
        notes.append(f"leaving out {report.errors} lost to errors")
    if report.stop_reason == "budget":
        notes.append("where the budget ran out")
    return ", ".join(notes)
