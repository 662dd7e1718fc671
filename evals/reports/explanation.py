"""What `explain` found."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

from markupsafe import Markup

from hmaw import stats
from hmaw._util.mlflow_store import key_for
from hmaw.evals.blame.causes import Cause
from hmaw.evals.blame.worth import Worth
from hmaw.evals.reports.causes import CauseGroup
from hmaw.evals.reports.evaluation import Evaluation, groups_of
from hmaw.evals.reports.render.page import Page, paragraph, section
from hmaw.evals.reports.render.table import Table
from hmaw.evals.reports.scores import gain_text, score_text, share_text
from hmaw.evals.reports.tracking import evaluation_entry, with_interval
from hmaw.evals.reports.wording import rows_text, seen_text
from hmaw.evals.rows.examples import number_of
from hmaw.tracking.runs import Entry
from hmaw.usage import Usage
from hmaw.views.diagram import Diagram

METHOD = "Failed rows were run again with one turn changed. A failure began at the first agent whose change mends it."
INFERRED = (
    "An inferred row had too few replays of its own for a proof, so those of like rows helped to decide its cause. "
    "A higher --max-calls proves more."
)
BRIDGED = (
    "Another framework runs this team, so hmaw could not change a turn and replay it. The blame is only what the "
    "transcripts show: no mend was tested, and no agent was left out."
)


@dataclass(frozen=True)
class Blame:
    """One agent's part in its team's failures, and in its score.

    Attributes:
        caused: The number of failed rows that began at it. A row that took several agents counts for each.
        inferred: How many of those were inferred with the help of other rows, and not proved by their own replays.
        share: `caused`, as a share of the failed rows. None where none failed.
        worth: The score that the team loses without it, which is below 0 if it does harm. None where it cannot be
            left out (`is_needed`), or was not.
        worth_rows: The number of rows on which that was measured.
    """

    caused: int
    inferred: int
    share: float | None
    share_ci: stats.Interval | None
    worth: float | None
    worth_ci: stats.Interval | None
    worth_rows: int
    is_needed: bool

    @classmethod
    def of(cls, agent: str, causes: Sequence[Cause], worth: Worth) -> "Blame":
        began = [float(agent in cause.agents) for cause in causes]
        if not began:
            return cls(0, 0, None, None, *worth)
        interval = stats.mean_interval(began, groups_of([cause.outcome for cause in causes]))
        inferred = sum(agent in cause.agents and cause.basis == "inferred" for cause in causes)
        return cls(int(sum(began)), inferred, fmean(began), interval, *worth)


@dataclass(kw_only=True)
class Explanation(Page):
    """Which agents a team's failures began at.

    Attributes:
        evaluation: The team's score, and its rows.
        agents: By name, in the order in which they speak.
        causes: One for each failed row, with its `outcome`, `kind`, `agents` and `basis`, and the run that `mended` it.
        was_replayed: False for a team that another framework runs.
        run_id: The MLflow run, if one was recorded.
    """

    evaluation: Evaluation
    agents: dict[str, Blame]
    causes: list[Cause] = field(repr=False)
    was_replayed: bool
    usage: Usage = field(default_factory=Usage)
    seconds: float = 0.0
    run_id: str | None = None

    @classmethod
    def of(
        cls, evaluation: Evaluation, causes: list[Cause], worths: Mapping[str, Worth], was_replayed: bool
    ) -> "Explanation":
        speakers = dict.fromkeys(turn.agent for row in evaluation.rows for turn in row.transcript)
        agents = {name: Blame.of(name, causes, worths.get(name, Worth())) for name in speakers | dict(worths)}
        return cls(evaluation=evaluation, agents=agents, causes=causes, was_replayed=was_replayed)

    @property
    def unclear(self) -> int:
        """The number of failed rows for which every useful replay was run, and singled out no agent."""
        return sum(cause.kind == "unclear" for cause in self.causes)

    @property
    def untested(self) -> int:
        """The number of failed rows that the budget left without an agent."""
        return sum(cause.kind == "untested" for cause in self.causes)

    @property
    def stop_reason(self) -> str:
        """Either "finished", or "budget" if a ceiling left rows unrun or untested."""
        return "budget" if self.untested and self.was_replayed else self.evaluation.stop_reason

    @property
    def next_step(self) -> str:
        if not self.causes:
            return "No row failed. To learn more, add harder rows."
        name = self._most_at_fault
        caused = self.agents[name].caused if name else 0
        steps = [self._remedy_for(name)] if name else []
        harmful = [name for name, blame in self.agents.items() if blame.worth_ci and blame.worth_ci[1] < 0]
        if harmful:
            steps.append(f"The team scores better without {' or '.join(harmful)}: if that lasts, take it out.")
        if self.untested and self.was_replayed:
            steps.append(f"The budget left {self.untested} of the failed rows untested: raise --max-calls.")
        if self.unclear > caused:
            steps.append("Name a stronger --reflection-model, whose corrections may trace the unclear rows.")
        return f"Next: {' '.join(steps) or 'Read the failed rows, since their transcripts single out no agent.'}"

    def _remedy_for(self, name: str) -> str:
        kind, _ = Counter(cause.kind for cause in self.causes if name in cause.agents).most_common(1)[0]
        remedies = {
            "unreadable": "Give it simpler outputs, more tokens or a stronger model",
            "chance": "Lower its temperature, or have several copies of it vote",
        }
        remedy = remedies.get(kind, "Run hmaw optimize on these rows, or edit its instructions")
        return f"Mend {name} first. {remedy}, and then explain again."

    @property
    def table(self) -> Table:
        def caused_text(blame: Blame) -> str:
            return f"{blame.caused}, of which {blame.inferred} inferred" if blame.inferred else str(blame.caused)

        def share_of(blame: Blame) -> str:
            return "" if blame.share is None or not blame.share_ci else share_text(blame.share, blame.share_ci, 0)

        def worth_text(blame: Blame) -> str:
            if blame.worth is None or blame.worth_ci is None:
                return "cannot be left out" if blame.is_needed else "not tested"
            gain = gain_text(blame.worth, blame.worth_ci, is_share=self.evaluation.is_share)
            return f"{gain}, on {blame.worth_rows} row{'s' * (blame.worth_rows > 1)}"

        columns: dict[str, Callable[[str], Any]] = {
            "Agent": str,
            "Failures that began there": lambda name: caused_text(self.agents[name]),
            "Share": lambda name: share_of(self.agents[name]),
            "What it adds to the score": lambda name: worth_text(self.agents[name]),
        }
        return Table.of(self.agents, columns, [{"agent": name, **asdict(each)} for name, each in self.agents.items()])

    @property
    def diagram(self) -> Diagram:
        """Who read whom, with a bar for the failures that began at each agent."""
        transcripts = [row.transcript for row in self.evaluation.rows]
        return Diagram.of_runs(transcripts, {name: blame.caused for name, blame in self.agents.items()})

    def to_dict(self) -> dict[str, Any]:
        evaluation = self.evaluation
        return {
            "score": evaluation.score,
            "ci": list(evaluation.ci),
            "n": evaluation.n,
            "errors": evaluation.errors,
            "failed": len(self.causes),
            "agents": {name: asdict(blame) for name, blame in self.agents.items()},
            **{name: getattr(self, name) for name in ("unclear", "untested", "was_replayed", "stop_reason")},
            "causes": [group.to_dict() for group in self._groups],
            "next_step": self.next_step,
            "usage": self.usage.to_dict(),
            "seconds": self.seconds,
            "run_id": self.run_id,
        }

    _title = "Which agent is at fault"

    @property
    def _groups(self) -> list[CauseGroup]:
        """The causes by their agents and kind: the commonest first, and those with no agent last."""
        groups = defaultdict(list)
        for cause in self.causes:
            groups[cause.agents, cause.kind, cause.each_is_enough].append(cause)
        ordered = sorted(groups.values(), key=lambda causes: (not causes[0].agents, -len(causes)))
        numbers = {id(row): number_of(row.example) or place for place, row in enumerate(self.evaluation.rows, 1)}
        return [CauseGroup(causes, self.evaluation.top, numbers) for causes in ordered]

    @property
    def _headline(self) -> str:
        failed = f"{len(self.causes)} failed" if self.causes else "none failed"
        sentences = [f"The team scores {score_text(self.evaluation)} on {rows_text(self.evaluation)}; {failed}."]
        if name := self._most_at_fault:
            sentences.append(f"Of those, {self.agents[name].caused} began at {name}.")
        return " ".join(sentences)

    @property
    def _has_worth(self) -> bool:
        return any(blame.worth is not None for blame in self.agents.values())

    @property
    def _most_at_fault(self) -> str | None:
        blamed = [name for name, blame in self.agents.items() if blame.caused]
        return max(blamed, key=lambda name: self.agents[name].caused, default=None)

    @property
    def _notes(self) -> str:
        untraced = {"unclear": self.unclear, "untested": self.untested}
        counts = " and ".join(f"{count} {words}" for words, count in untraced.items() if count)
        notes = [
            "Brackets hold 95% intervals.",
            "What an agent adds is the score that the team loses without it." * self._has_worth,
            INFERRED * any(blame.inferred for blame in self.agents.values()),
            counts and f"Failed rows with no agent: {counts}.",
            "A row that took several agents counts for each." * any(cause.agents[1:] for cause in self.causes),
            "" if self.was_replayed else BRIDGED,
            seen_text(self.evaluation),
        ]
        return " ".join(filter(None, [*notes, *self.evaluation.notes]))

    def _summary(self) -> Iterator[Markup]:
        yield paragraph(self._headline + f"\n{METHOD}" * self.was_replayed)
        yield Markup('<div class="scroll">{}</div>').format(Markup(self.diagram.svg()))
        yield from (self.table.to_html(), paragraph(self._notes))
        yield section("Causes", *(group.to_html() for group in self._groups))
        yield section("What to do next", paragraph(self.next_step.removeprefix("Next: ")))
        yield paragraph(f"Spent {self.usage}.")

    def _details(self) -> Iterator[Markup]:
        yield section("The failed rows, with their transcripts", *(group.rows_html() for group in self._groups))

    def __str__(self) -> str:
        parts = [self._headline, self.diagram.text(), f"{self.table}\n{self._notes}", *map(str, self._groups)]
        return "\n\n".join([*parts, self.next_step])


def explanation_entry(report: Explanation) -> Entry:
    """Build the MLflow record of an explanation."""
    evaluated = evaluation_entry(report.evaluation)
    metrics = {
        **evaluated.metrics,
        "failed": len(report.causes),
        "unclear": report.unclear,
        "untested": report.untested,
    }
    for name, blame in report.agents.items():
        metrics[f"caused/{key_for(name)}"] = blame.caused
        if blame.worth is not None and blame.worth_ci:
            metrics |= with_interval(f"worth/{key_for(name)}", blame.worth, blame.worth_ci)
    artifacts = {"report.json": report.to_dict(), "report.html": report.to_html()}
    return Entry("", report.seconds, report.usage, {}, metrics, artifacts, tables=evaluated.tables)
