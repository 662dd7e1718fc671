"""What an optimisation found."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import dspy
from markupsafe import Markup

from hmaw._util.text import clip
from hmaw.evals.reports.breakdown import breakdown_sections
from hmaw.evals.reports.evaluation import Evaluation
from hmaw.evals.reports.render.page import Page, diff, paragraph, picture, section, verbatim
from hmaw.evals.reports.render.table import Table, inert
from hmaw.evals.reports.scores import gain_text, score_text, scores_table
from hmaw.evals.reports.sections import failure_sections, moved_rows
from hmaw.members.provenance import Origin, provenance_of
from hmaw.optimizers.reports.attempts import Attempt, Change, Credit
from hmaw.optimizers.reports.distillation import Distillation
from hmaw.optimizers.reports.lessons import Lesson, demonstrations_section, lessons_section
from hmaw.optimizers.reports.markdown import changes_as_markdown, origin_table
from hmaw.optimizers.reports.wording import NEXT_STEPS, REMEDIES, STOP_REASONS, VERDICTS, replaced_text
from hmaw.privacy.stand_ins import StandIns
from hmaw.stats import Interval
from hmaw.usage import Usage

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REMOVALS_SHOWN = 10  # In a terminal.
LESSON_SHOWN = 120  # Characters, in the lineage.


@dataclass(kw_only=True)
class Optimization(Page):
    """The report on a compiled team. The challenger is the search's best candidate, if that beat the seed there.

    Attributes:
        accepted: Whether the returned team is the challenger. Otherwise it is a copy of the seed.
        verdict: A key of `VERDICTS`.
        gain: The challenger's gain on rows that the search never saw, kept or not. 0 where none was measured.
        gain_ci: Its paired 95% interval.
        p_value: The one-sided paired test that decided. None where no gain was measured.
        rows_needed: For a promising challenger, about how many untouched rows in all would confirm such a gain.
        before: The seed on those rows. Where no gain was measured, on the validation rows if it ran there in full.
        after: The challenger on those rows, or None.
        changes: What differs in the challenger, by agent.
        stop_reason: Why the search ended: a key of `STOP_REASONS`.
        usage: The whole cost: search, proposals and confirmation, and that of any run that this one resumed.
        candidates: Every one that was run.
        credit: Each agent's part. Replicas that the search left out have none.
        rejected: The proposals that were never run, by their flaw.
        challenger: The challenger, kept or not.
        run_id: The MLflow run, if one was recorded.
        notes: What the search had to leave out, such as evidence too long for the model that writes instructions.
        teacher: The returned team beside its teacher, where there was one.
        beats_incumbent: Whether the returned team beats `compile`'s `incumbent`. None where that was not asked.
        incumbent: That team's score on the same rows, on its own models. None where it has none.
        incumbent_failed: Whether that is because its model no longer answers.
        models: The names of those of the `team`, `reflector`, `judge`, `teacher`, `incumbent` and `embedder`.
        origin: What the team's file says of this run.
        replaced: How many different identifiers of each kind got stand-ins. None where they were kept.
    """

    accepted: bool
    verdict: str
    gain: float
    gain_ci: Interval
    p_value: float | None
    rows_needed: int | None
    before: Evaluation | None
    after: Evaluation | None
    changes: dict[str, Change]
    stop_reason: str
    usage: Usage
    seconds: float
    candidates: list[Attempt] = field(repr=False)
    credit: dict[str, Credit]
    rejected: dict[str, int]
    challenger: dspy.Module | None = field(repr=False)
    run_id: str | None = None
    notes: tuple[str, ...] = ()
    teacher: Distillation | None = field(default=None, repr=False)
    replaced: dict[str, int] | None = None
    beats_incumbent: bool | None = None
    incumbent: Evaluation | None = field(default=None, repr=False)
    incumbent_failed: bool = False
    models: dict[str, list[str]] | None = None
    origin: Origin | None = field(default=None, repr=False)

    def show_stand_ins(self, stand_ins: StandIns) -> None:
        """Count the search's stand-ins, and give the lessons the words that the prompts have."""
        self.replaced = stand_ins.counts
        for place, attempt in enumerate(self.candidates):
            lessons = tuple(replace(each, text=stand_ins.replace(each.text)) for each in attempt.lessons)
            self.candidates[place] = replace(attempt, lessons=lessons)

    @property
    def kept(self) -> Evaluation | None:
        """The score of the team that was returned, if it has one."""
        return self.after if self.accepted else self.before

    @property
    def matches_incumbent(self) -> bool:
        """Whether the returned team scores as well as `compile`'s `incumbent`, or that team's model is gone."""
        if self.kept is None:
            return False
        return self.incumbent_failed or (self.incumbent is not None and self.kept.score >= self.incumbent.score)

    @property
    def curve(self) -> list[tuple[int, float]]:
        """The calls spent and the score, for each candidate that ran on the whole validation set."""
        return [(each.calls, each.score) for each in self.candidates if each.score is not None]

    @property
    def best_curve(self) -> list[tuple[int, float]]:
        """The points of `curve` at which a candidate became the best."""
        return [(each.calls, each.score) for each in self.candidates if each.improved and each.score is not None]

    def plot(self) -> "Figure":
        """Draw the best validation score by calls, and the other candidates, as a Matplotlib figure."""
        from hmaw.evals.reports.render.charts import curves

        best = self.best_curve
        return curves({"the best so far": best}, [point for point in self.curve if point not in best])

    @property
    def removals(self) -> list[str]:
        """A line for each sentence of the seed's that the challenger lacks."""
        return [f"Removed from {name}: {text}" for name, change in self.changes.items() for text in change.removed]

    @property
    def lessons(self) -> list[Lesson]:
        """The lessons that led to the challenger, oldest first, each with the cases that taught it."""
        if self.challenger is None:
            return []
        found: list[Lesson] = []
        attempt = next((each for each in reversed(self.candidates) if each.improved), None)
        while attempt is not None:
            found[:0] = attempt.lessons
            attempt = None if attempt.parent is None else self.candidates[attempt.parent]
        return found

    @property
    def never_ran(self) -> list[str]:
        """The agents that took no turn, and so could not be improved."""
        return [name for name, credit in self.credit.items() if not credit.turns]

    @property
    def lineage(self) -> str:
        """The candidates as a list, each under the one that it came from."""

        def lines(parent: int | None, depth: int) -> Iterator[str]:
            for each in (each for each in self.candidates if each.parent == parent):
                yield "  " * depth + str(each)
                yield from ("  " * depth + f"   “{clip(lesson.text, LESSON_SHOWN)}”" for lesson in each.lessons)
                yield from lines(each.number, depth + 1)

        return "\n".join(lines(None, 0))

    def to_dict(self) -> dict[str, Any]:
        summary = {name: value for name, value in vars(self).items() if name != "challenger"}
        return summary | {
            "before": self.before and self.before.to_dict(),
            "after": self.after and self.after.to_dict(),
            "incumbent": self.incumbent and self.incumbent.to_dict(),
            "origin": self.origin and asdict(self.origin),
            "changes": {name: asdict(change) | {"removed": change.removed} for name, change in self.changes.items()},
            "usage": self.usage.to_dict(),
            "candidates": [asdict(each) for each in self.candidates],
            "credit": {name: asdict(credit) for name, credit in self.credit.items()},
            "teacher": self.teacher and self.teacher.to_dict(),
            "curve": self.curve,
            "lessons": [asdict(each) for each in self.lessons],
            "never_ran": self.never_ran,
            "next_step": self.next_step,
        }

    @property
    def conclusion(self) -> str:
        """The verdict, the rows that it rests on, why the search stopped, and what to do next."""
        verdict = VERDICTS[self.verdict]
        if self.after:
            verdict += f" Scored on {self.after.n} rows that the search never saw (one-sided p = {self.p_value:.2g})."
        elif self.before:
            verdict += f" Scored on {self.before.n} validation rows."
        lines = [verdict, f"The search stopped because {STOP_REASONS[self.stop_reason]}."]
        if self.rows_needed:
            lines.insert(1, f"Such a result would take about {self.rows_needed:,} untouched rows in all to confirm.")
        if self.never_ran:
            lines.append(f"Never ran: {', '.join(self.never_ran)}.")
        if self.changes and self.replaced is not None:
            lines.append(replaced_text(self.replaced))
        return "\n".join([*lines, *self.notes, *map(str, filter(None, [self.teacher])), self.next_step])

    @property
    def next_step(self) -> str:
        step = NEXT_STEPS[self.verdict]
        if self.beats_incumbent is False:
            step = "keep the team that you have, on its own model"
            if self.matches_incumbent:
                step = (
                    "use the new model"
                    if self.incumbent_failed
                    else "choose by cost, since neither is shown to be better"
                )
        elif self.challenger is not None and provenance_of(self.challenger).open_test:
            step = (
                "keep the seed for now. To go on with the test, optimise again with more rows or calls, "
                "and give this challenger as --challenger, or challenger="
            )
        elif self.verdict in ("no_gain", "never_searched") and self.stop_reason in REMEDIES:
            step += f"; {REMEDIES[self.stop_reason]}"
        return f"Next: {step}."

    @property
    def table(self) -> Table:
        return self._scores

    @property
    def _scores(self) -> Table:
        named = {"Before": self.before, "After": self.after}
        if self.beats_incumbent is not None:
            named = {"Old model": self.incumbent, "New model": self.before, "New model, tuned": self.after}
        sides = {name: side for name, side in named.items() if side}
        return scores_table(sides, self.gain, self.gain_ci if self.after else None)

    _title = "Optimisation"

    def to_markdown(self) -> str:
        """Write the verdict, the scores, the changes, the models and the cost, for a pull request."""
        verdict, *remarks = map(inert, self.conclusion.splitlines())
        parts = [f"## {self._title}", f"**{verdict}**"]
        parts += [self._scores.to_markdown(), "Brackets hold 95% intervals."] if self.before else []
        parts += [self.table.to_markdown()] if self.table.cells and self.table != self._scores else []
        parts.append("\n".join(f"- {line}" for line in [*remarks, inert(f"Spent {self.usage}.")]))
        if self.changes:
            parts += [f"### {self._changes_heading}", *changes_as_markdown(self.changes)]
        parts += [origin_table(self.origin).to_markdown()] if self.origin else []
        return "\n\n".join(part.rstrip() for part in parts) + "\n"

    @property
    def _changes_heading(self) -> str:
        return "What changed" if self.accepted else "What the challenger changed"

    def _summary(self) -> Iterator[Markup]:
        yield paragraph(self.conclusion)
        yield from [self._scores.to_html()] if self.before else []
        yield paragraph(f"Brackets hold 95% intervals. Spent {self.usage}.")
        changes = (diff(f"{name}: {change}", change.diff) for name, change in self.changes.items())
        yield section(self._changes_heading, *changes)
        yield from [origin_table(self.origin).to_html()] if self.origin else []

    def _details(self) -> Iterator[Markup]:
        if self.teacher and not self.teacher.is_agreement:
            yield self.teacher.to_html()
        yield lessons_section(self.lessons)
        if self.challenger is not None:
            yield demonstrations_section(self.challenger)
        if len(self.candidates) > 1:
            note = "These scores chose the candidates, so they overstate. The rows change, so a new best may be lower."
            yield section(
                "The search", picture(self.plot(), "Validation score by calls"), paragraph(note), verbatim(self.lineage)
            )
        columns: dict[str, Callable[[str], Any]] = {
            "Agent": str,
            "Turns": lambda name: self.credit[name].turns,
            "Blame": lambda name: f"{self.credit[name].blame:.0%}",
            "Candidates": lambda name: self.credit[name].tried,
            "Became the best": lambda name: self.credit[name].improved,
        }
        yield from [section("Credit", Table.of(self.credit, columns).to_html())] if self.credit else []
        if self.before and self.after:
            yield from breakdown_sections({"Before": self.before.breakdown, "After": self.after.breakdown})
            yield moved_rows(self.before, self.after)
        if kept := self.after if self.accepted and self.after else self.before:
            yield from failure_sections(
                kept, "Why the new team still fails" if kept is self.after else "Why the seed fails"
            )

    def __str__(self) -> str:
        scores = [f"{score_text(self.before)} before."] if self.before else []
        if self.before and self.after:
            gain = gain_text(self.gain, self.gain_ci)
            scores = [f"{score_text(self.before)} before, {score_text(self.after)} after: {gain}."]
        changes = [f"{name}: {change}." for name, change in self.changes.items()]
        return "\n".join([*scores, self.conclusion, *changes, *self._first_removals(), f"Spent {self.usage}."])

    def _first_removals(self) -> list[str]:
        shown = self.removals[:REMOVALS_SHOWN]
        if more := len(self.removals) - len(shown):
            shown.append(f"{more} more sentences were removed. The report's page shows them all.")
        return shown

    def __getstate__(self) -> dict[str, Any]:
        """Leave the rows out of a pickle, because a program's report is pickled with it."""
        attempts = [
            replace(each, lessons=tuple(replace(lesson, cases=()) for lesson in each.lessons))
            for each in self.candidates
        ]
        return vars(self) | {"before": None, "after": None, "incumbent": None, "teacher": None, "candidates": attempts}

    def __deepcopy__(self, memo: dict[int, Any]) -> "Optimization":
        return self  # It holds every row's transcript, and copies of a team have no need of their own.
