"""The report of a comparison between two teams."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from markupsafe import Markup

from hmaw import stats
from hmaw.evals.reports.base import Measurement
from hmaw.evals.reports.breakdown import breakdown_sections
from hmaw.evals.reports.evaluation import Evaluation, groups_of
from hmaw.evals.reports.render.page import paragraph
from hmaw.evals.reports.render.table import Table
from hmaw.evals.reports.scores import gain_text, score_text, scores_table
from hmaw.evals.reports.sections import failure_sections, moved_rows
from hmaw.evals.reports.wording import footnote, rows_text, seen_text
from hmaw.evals.running.outcome import Outcome
from hmaw.usage import Usage


@dataclass(kw_only=True)
class Comparison(Measurement):
    """Two teams' scores on the `n` rows that both finished. `Measurement` describes its counts of rows.

    Attributes:
        gain: `team.score` less `against.score`.
        gain_ci: Its paired 95% interval.
        p_value: The one-sided chance of such a gain between teams that are equally good.
        unfinished: Both sides' outcomes on the rows that are not among the `n`.
    """

    team: Evaluation
    against: Evaluation
    gain: float
    gain_ci: stats.Interval
    p_value: float
    unfinished: tuple[tuple[Outcome, Outcome], ...] = field(default=(), repr=False)

    @classmethod
    def of(cls, team: Sequence[Outcome], against: Sequence[Outcome]) -> "Comparison | None":
        """Compare two teams' outcomes, row by row. Returns None if no row was finished by both."""
        pairs = [
            (ours, theirs, ours.score - theirs.score)
            for ours, theirs in zip(team, against, strict=True)
            if ours.score is not None and theirs.score is not None
        ]
        if not pairs:
            return None
        errors = sum(ours.is_lost or theirs.is_lost for ours, theirs in zip(team, against, strict=True))
        ours, theirs, differences = zip(*pairs, strict=True)
        groups = groups_of(ours)
        return cls(
            team=Evaluation.of(ours),
            against=Evaluation.of(theirs),
            gain=fmean(differences),
            gain_ci=stats.gain_interval(differences, groups),
            p_value=stats.gain_p_value(differences, groups),
            n=len(pairs),
            errors=errors,
            unreadable_verdicts=len(team) - len(pairs) - errors,
            partial=sum(new.is_partial or old.is_partial for new, old, _ in pairs),
            unfinished=tuple(
                pair for pair in zip(team, against, strict=True) if None in (pair[0].score, pair[1].score)
            ),
            usage=sum((row.usage for row in [*team, *against]), Usage()),
        )

    @property
    def pairs(self) -> list[tuple[Outcome, Outcome]]:
        """The outcomes of `team` and of `against` on every row, finished or not."""
        return [*zip(self.team.rows, self.against.rows, strict=True), *self.unfinished]

    @property
    def is_share(self) -> bool:
        """Whether both teams' scores are all from 0 to 1."""
        return self.team.is_share and self.against.is_share

    def to_dict(self) -> dict[str, Any]:
        nested = {name: getattr(self, name).to_dict() for name in ("team", "against", "usage")}
        nested["unseen"] = self.unseen and self.unseen.to_dict()
        own = {name: value for name, value in vars(self).items() if name not in ("unfinished", "rescorer")}
        return {"score": self.team.score, "ci": list(self.team.ci), **own, **nested}

    def to_records(self) -> list[dict[str, Any]]:
        """Return both teams' records, each with a `side` of "team" or "against"."""
        return [{"side": side} | record for side in ("team", "against") for record in getattr(self, side).to_records()]

    @property
    def table(self) -> Table:
        return scores_table({"Baseline": self.against, "The team": self.team}, self.gain, self.gain_ci)

    _title = "Comparison"

    def _result_text(self) -> str:
        return gain_text(self.gain, self.gain_ci, is_share=self.is_share)

    def _summary(self) -> Iterator[Markup]:
        low, high = self.gain_ci
        noise = "Noise could explain the difference" if low <= 0 <= high else "Noise does not explain the difference"
        yield from (self.table.to_html(), paragraph(footnote(self, noise)))

    def _details(self) -> Iterator[Markup]:
        yield from breakdown_sections({"Baseline": self.against.breakdown, "The team": self.team.breakdown})
        yield moved_rows(self.against, self.team)
        yield from failure_sections(self.team, against=self.against)

    def __str__(self) -> str:
        scores = (
            f"{score_text(self.team, self.is_share)} against {score_text(self.against, self.is_share)}: "
            f"{self._result_text()} on {rows_text(self)}; {self.usage}"
        )
        return "\n".join(filter(None, [scores, seen_text(self), *self.notes]))


def team_side_of(report: Evaluation | Comparison) -> Evaluation:
    """Return the team's own evaluation. For a comparison, it includes rows that only one side finished."""
    if isinstance(report, Evaluation):
        return report
    own = Evaluation.of([ours for ours, _ in report.pairs])
    return replace(own, left_out=report.left_out, judge_fails=report.judge_fails, stop_reason=report.stop_reason)
