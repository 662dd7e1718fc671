"""What an evaluation or a comparison found."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from markupsafe import Markup

from hmaw import stats
from hmaw.evals.reports.breakdown import Breakdown, breakdown_sections
from hmaw.evals.reports.export import row_record, write_records
from hmaw.evals.reports.render.page import Page, paragraph
from hmaw.evals.reports.render.table import Table
from hmaw.evals.reports.scores import gain_text, score_text, scores_table
from hmaw.evals.reports.sections import failure_sections, failures_of, moved_rows
from hmaw.evals.reports.source import Source
from hmaw.evals.reports.wording import details_text, footnote, rows_text, seen_text
from hmaw.evals.rows.identity import group_hash
from hmaw.evals.running.outcome import Outcome
from hmaw.evals.running.unreadable import is_unread, unreadable_text
from hmaw.transcript import Transcript
from hmaw.usage import Usage


@dataclass(kw_only=True)
class Evaluation(Page):
    """One team's score.

    Attributes:
        score: The mean over the `n` rows that finished.
        ci: Its 95% interval.
        errors: Rows lost to an outage. They count neither for nor against the team.
        unreadable: Rows among the `n` where the team or its metric found no answer in a reply, or a prompt did not fit.
        unreadable_verdicts: Rows left out because a judge's verdict could not be read.
        partial: Rows among the `n` that the team answered without a member, whose request had failed.
        left_out: Rows that were left out on loading, and so never ran.
        details: The mean of each further measure that the metric gave, such as a judge's `agreement`.
        parse_rate: The share of semi-structured and structured messages that were well formed, if there were any.
        stop_reason: "finished", or "budget" if a ceiling left rows unrun.
        rows: Each row's `example`, `prediction`, `score`, `feedback`, `error`, `transcript` and `usage`.
        run_id: The MLflow run, if one was recorded.
        seen: The rows that an optimiser used on this team. They flatter its score.
        unseen: Where there are such rows, the same report on the others, if there are others.
        corrected: A judged score as people's ratings correct it, with its interval, where there are enough of those.
        notes: Sentences on how far a judge can be trusted.
        judge_fails: Whether the judge failed its check against people's ratings.
    """

    score: float
    ci: stats.Interval
    n: int
    errors: int
    unreadable: int
    unreadable_verdicts: int = 0
    partial: int = 0
    left_out: int = 0
    details: dict[str, float] = field(default_factory=dict)
    parse_rate: float | None = None
    usage: Usage
    seconds: float = 0.0
    stop_reason: str = "finished"
    rows: list[Outcome] = field(repr=False)
    run_id: str | None = None
    seen: int = 0
    unseen: "Evaluation | None" = field(default=None, repr=False)
    corrected: tuple[float, stats.Interval] | None = None
    notes: tuple[str, ...] = ()
    judge_fails: bool = False
    source: Source | None = field(default=None, repr=False, compare=False)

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
        """The score of a row that did not fail: a full one, or on another scale the highest."""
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
        """The repeated rows that fell short alike in every run."""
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
        summary = {name: value for name, value in vars(self).items() if name not in ("rows", "source")}
        if any(row.scores for row in self.rows):
            summary |= {"flaky": len(self.flaky), "broken": len(self.broken)}
            summary["pass_k"] = {str(k): {"score": score, "ci": list(ci)} for k, (score, ci) in self.pass_k.items()}
        summary["unseen"] = self.unseen and self.unseen.to_dict()
        summary["unreadable_example"] = unreadable_text(self.rows) or None
        return summary | self.breakdown.to_dict() | {"ci": list(self.ci), "usage": self.usage.to_dict()}

    def to_records(self) -> list[dict[str, Any]]:
        """Each row's id, inputs, label, prediction, score, feedback, usage and transcript, as plain data."""
        return [row_record(row, place) for place, row in enumerate(self.rows)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `to_records` to a .jsonl or a .csv file."""
        write_records(self.to_records(), path)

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


@dataclass(kw_only=True)
class Comparison(Page):
    """Two teams' scores on the `n` rows that both finished.

    Attributes:
        gain: `team.score` less `against.score`.
        gain_ci: Its paired 95% interval.
        p_value: The one-sided chance of such a gain between teams that are equally good.
        errors: Rows that either side lost to an outage.
        unreadable_verdicts: Further rows left out, because a judge's verdict on either side could not be read.
        partial: Rows among the `n` on which either side lost a member.
        left_out: Rows that were left out on loading, and so never ran.
        unfinished: Both sides' outcomes on the rows that are not among the `n`.
        seen: The rows that an optimiser used on either team.
        unseen: Where there are such rows, the same report on the others, if there are others.
        corrected: A judged gain as people's ratings correct it, with its interval, where there are enough of those.
        notes: Sentences on how far a judge can be trusted.
        judge_fails: Whether the judge failed its check against people's ratings.
    """

    team: Evaluation
    against: Evaluation
    gain: float
    gain_ci: stats.Interval
    p_value: float
    n: int
    errors: int
    unreadable_verdicts: int = 0
    partial: int = 0
    left_out: int = 0
    unfinished: tuple[tuple[Outcome, Outcome], ...] = field(default=(), repr=False)
    usage: Usage
    seconds: float = 0.0
    stop_reason: str = "finished"
    run_id: str | None = None
    seen: int = 0
    unseen: "Comparison | None" = field(default=None, repr=False)
    corrected: tuple[float, stats.Interval] | None = None
    notes: tuple[str, ...] = ()
    judge_fails: bool = False
    source: Source | None = field(default=None, repr=False, compare=False)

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
        own = {name: value for name, value in vars(self).items() if name not in ("unfinished", "source")}
        return {"score": self.team.score, "ci": list(self.team.ci), **own, **nested}

    def to_records(self) -> list[dict[str, Any]]:
        """Both teams' records, with a `side` of "team" or "against"."""
        return [{"side": side} | record for side in ("team", "against") for record in getattr(self, side).to_records()]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `to_records` to a .jsonl or a .csv file."""
        write_records(self.to_records(), path)

    @property
    def table(self) -> Table:
        return scores_table({"Baseline": self.against, "The team": self.team}, self.gain, self.gain_ci)

    _title = "Comparison"

    def _result_text(self) -> str:
        return gain_text(self.gain, self.gain_ci)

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
            f"{gain_text(self.gain, self.gain_ci, is_share=self.is_share)} on {rows_text(self)}; {self.usage}"
        )
        return "\n".join(filter(None, [scores, seen_text(self), *self.notes]))


def team_side_of(report: Evaluation | Comparison) -> Evaluation:
    """The team's own evaluation. Of a comparison, that includes the rows which only one side finished."""
    if isinstance(report, Evaluation):
        return report
    own = Evaluation.of([ours for ours, _ in report.pairs])
    return replace(own, left_out=report.left_out, judge_fails=report.judge_fails, stop_reason=report.stop_reason)


def groups_of(rows: Sequence[Outcome]) -> list[str]:
    """The group of each row that has a score."""
    return [group_hash(row.example) for row in rows if row.score is not None]
