"""The report of an evaluation."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from markupsafe import Markup

from hmaw import stats
from hmaw.evals.reports.base import Measurement
from hmaw.evals.reports.breakdown import Breakdown, breakdown_sections
from hmaw.evals.reports.export import row_record
from hmaw.evals.reports.render.page import paragraph
from hmaw.evals.reports.render.table import Table
from hmaw.evals.reports.scores import score_text, scores_table, share_text
from hmaw.evals.reports.sections import failure_sections, failures_of
from hmaw.evals.reports.wording import footnote, rows_text, seen_text
from hmaw.evals.rows.identity import group_hash
from hmaw.evals.running.outcome import Outcome
from hmaw.evals.running.unreadable import is_unread, unreadable_text
from hmaw.transcript import Transcript
from hmaw.usage import Usage


@dataclass(kw_only=True)
class Evaluation(Measurement):
    """One team's score. `Measurement` describes its counts of rows.

    Attributes:
        score: The mean over the `n` rows that finished.
        ci: Its 95% interval.
        unreadable: Rows among the `n` where the team or its metric found no answer in a reply, or a prompt did not fit.
        details: The mean of each further measure that the metric gave, such as a judge's `agreement`.
        parse_rate: The share of semi-structured and structured messages that were well formed, if there were any.
        rows: Each row's `example`, `prediction`, `score`, `feedback`, `error`, `transcript` and `usage`.
    """

    score: float
    ci: stats.Interval
    unreadable: int
    details: dict[str, float] = field(default_factory=dict)
    parse_rate: float | None = None
    rows: list[Outcome] = field(repr=False)

    @classmethod
    def of(cls, rows: Sequence[Outcome]) -> "Evaluation":
        scores = [row.score for row in rows if row.score is not None]
        measures = dict.fromkeys(name for row in rows for name in row.details)
        return cls(
            score=fmean(scores),
            ci=stats.mean_interval(scores, groups_of(rows)),
            n=len(scores),
            errors=(errors := sum(row.is_lost for row in rows)),
            unreadable_verdicts=len(rows) - len(scores) - errors,
            partial=sum(row.is_partial for row in rows),
            details={name: fmean(row.details[name] for row in rows if name in row.details) for name in measures},
            unreadable=sum(map(is_unread, rows)),
            parse_rate=Transcript(turn for row in rows for turn in row.transcript).parse_rate,
            usage=sum((row.usage for row in rows), Usage()),
            rows=list(rows),
        )

    @property
    def score_range(self) -> stats.Interval:
        """The lowest and the highest score of any row."""
        scores = [row.score for row in self.rows if row.score is not None]
        return min(scores, default=self.score), max(scores, default=self.score)

    @property
    def is_share(self) -> bool:
        """Whether every score is from 0 to 1, so that their mean can be shown as a percentage."""
        return stats.are_shares(self.score_range)

    @property
    def top(self) -> float:
        """The score that counts as a pass: 1, or on another scale the highest that any row got."""
        return 1 if self.is_share else self.score_range[1]

    @property
    def failures(self) -> list[Outcome]:
        """The finished rows below the `top` score."""
        top = self.top
        return [row for row in self.rows if row.score is not None and row.score < top]

    @property
    def breakdown(self) -> Breakdown:
        """Its `classes`, `macro_f1` and `fields`, where the labels have those."""
        return Breakdown(self.rows)

    @property
    def flaky(self) -> list[Outcome]:
        """The repeated rows whose runs got different scores."""
        return [row for row in self.rows if len(set(row.scores)) > 1]

    @property
    def broken(self) -> list[Outcome]:
        """The repeated rows that failed with the same score in every run."""
        return [row for row in self.failures if len(set(row.scores)) == 1]

    @property
    def pass_k(self) -> dict[int, tuple[float, stats.Interval]]:
        """pass^k and its interval, for each k up to the repeats: the chance that k tries of a row all get a full score.

        It is over the rows that have at least k finished runs, and is empty for scores that are no shares.
        """
        runs = [(row, row.scores or (row.score,)) for row in self.rows if row.score is not None and self.is_share]
        found = {}
        for k in range(1, max((len(scores) for _, scores in runs), default=0) + 1):
            tried = [(row, scores) for row, scores in runs if len(scores) >= k]
            chances = [math.comb(scores.count(1), k) / math.comb(len(scores), k) for _, scores in tried]
            found[k] = fmean(chances), stats.mean_interval(chances, groups_of([row for row, _ in tried]))
        return found

    def to_dict(self) -> dict[str, Any]:
        summary = {name: value for name, value in vars(self).items() if name not in ("ci", "rows", "rescorer")}
        if any(row.scores for row in self.rows):
            summary |= {"flaky": len(self.flaky), "broken": len(self.broken)}
            summary["pass_k"] = {str(k): {"score": score, "ci": list(ci)} for k, (score, ci) in self.pass_k.items()}
        summary["unseen"] = self.unseen and self.unseen.to_dict()
        summary["unreadable_example"] = unreadable_text(self.rows) or None
        summary["usage"] = self.usage.to_dict()
        return {"score": self.score, "ci": list(self.ci)} | summary | self.breakdown.to_dict()

    def to_records(self) -> list[dict[str, Any]]:
        """Return each row's id, inputs, label, prediction, score, feedback, usage and transcript."""
        return [row_record(row, place) for place, row in enumerate(self.rows)]

    @property
    def table(self) -> Table:
        return scores_table({"The team": self})

    _title = "Evaluation"

    def _result_text(self) -> str:
        return score_text(self)

    def _summary(self) -> Iterator[Markup]:
        failures = failures_of(self)
        yield paragraph(f"{len(failures.failed)} of {self.n} rows failed. {failures.next_step}")
        yield from (self.table.to_html(), paragraph(footnote(self, details_text(self))))
        if failures.failed:
            yield paragraph(str(failures))
        if unreadable := unreadable_text(self.rows):
            yield paragraph(unreadable)

    def _details(self) -> Iterator[Markup]:
        yield from breakdown_sections({"Score": self.breakdown})
        yield from failure_sections(self)

    def __str__(self) -> str:
        parts = [f"{score_text(self)} on {rows_text(self)}", details_text(self), str(self.usage)]
        lines = ["; ".join(filter(None, parts)), seen_text(self), unreadable_text(self.rows), *self.notes]
        return "\n".join(filter(None, lines))


def details_text(evaluation: Evaluation) -> str:
    forms = {
        "agreement": "the judge's two orders agree on {1:.0%}",
        "length_difference": "{1:+,.0f} characters against the baseline",
    }
    parts = [forms.get(name, "mean {} {:.3g}").format(name, mean) for name, mean in evaluation.details.items()]
    if not evaluation.is_share:
        parts.append(
            "the metric's scores range from {:g} to {:g}, and are not percentages".format(*evaluation.score_range)
        )
    if any(row.scores for row in evaluation.rows):
        for k, chance in list(evaluation.pass_k.items())[-1:]:
            parts.append(f"pass^{k} {share_text(*chance)}")
        parts.append(f"{len(evaluation.flaky)} flaky rows, and {len(evaluation.broken)} that fail in every run")
    if evaluation.parse_rate is not None:
        parts.append(f"{evaluation.parse_rate:.0%} of messages well formed")
    return ", ".join(parts)


def groups_of(rows: Sequence[Outcome]) -> list[str]:
    """Return the group of each row that has a score."""
    return [group_hash(row.example) for row in rows if row.score is not None]
