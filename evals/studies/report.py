"""What a study found."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from hmaw.errors import InputError
from hmaw.evals.reports.render.page import Page, diff, folded, paragraph, picture, section
from hmaw.evals.reports.render.rows import moved
from hmaw.evals.reports.render.table import Table
from hmaw.evals.reports.scores import gain_text
from hmaw.evals.studies.cell import Record
from hmaw.evals.studies.grid import SHAPES, CellKey
from hmaw.evals.studies.pivot import COST_COLUMNS, HEADINGS, Factors, Pivot, label_of, selected, text_of, varied
from hmaw.evals.studies.results import LEVEL, CellResult, Summary, comparisons_in, missing_in, results_of
from hmaw.evals.studies.store import DAMAGE, read_study
from hmaw.stats import Interval
from hmaw.usage import Usage

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOVES_SHOWN = 3  # Of each kind, in each cell.
Where = Mapping[str, Any] | None


@dataclass
class StudyReport(Page):
    """The results of a study's cells.

    Attributes:
        cells: Every cell's result, in the grid's order.
        baseline: The team that cells with no optimiser gain over.
        usage: What this run sent. Cells that an earlier run finished add nothing.
        run_id: The MLflow run, if one was recorded.
        path: The index in the store from which `load` reads this very study.
    """

    title: str
    cells: list[CellResult] = field(repr=False)
    baseline: str
    usage: Usage
    seconds: float
    run_id: str | None = None
    path: Path | None = field(default=None, repr=False)

    @classmethod
    def load(cls, source: str | os.PathLike[str] | None = None, *, title: str | None = None) -> "StudyReport":
        """Read a finished study as it was measured. This needs no model, no data and none of your code.

        Args:
            source: A store, a report's `path`, or one cell's file. The default is hmaw's own store.
            title: Which study in a store to take the latest run of. The default is the latest of any.
        """
        try:
            index, records = read_study(None if source is None else Path(source).expanduser(), title)
            cells, usage = results_of(records, index["baseline"]), Usage(**index["usage"])
            where = index.get("run_id"), index.get("path")
            return cls(index["title"], cells, index["baseline"], usage, index["seconds"], *where)
        except InputError:
            raise
        except (OSError, *DAMAGE) as error:
            raise InputError(f"Cannot read the study in {source or 'the store'}: {error!r}. Run it again.") from error

    @cached_property
    def results(self) -> list[Summary]:
        """Each method's result on each benchmark, over all its seeds."""
        return list({cell.pooled.place: cell.pooled for cell in self.cells}.values())

    @property
    def failures(self) -> list[CellResult]:
        """The cells with no result."""
        return [cell for cell in self.cells if cell.error]

    def pivot(
        self,
        rows: Factors | None = None,
        columns: Factors = "benchmark",
        *,
        baseline: str | Mapping[str, Any] | None = None,
        where: Where = None,
        intervals: bool = True,
    ) -> Pivot:
        """Make the table of a paper, which has `to_dataframe`, `to_markdown`, `to_latex` and `write`.

        Factors are "benchmark", "team", "protocol", "size", "optimizer", "model" and "seed". Any on neither axis is
        averaged over.

        Args:
            rows: The factors down the side. The default is all others that vary, apart from the seed.
            columns: The factors across the top.
            baseline: What to gain over: a label such as a team's, or values such as {"team": "single", "optimizer":
                None}. Other factors are held equal. The default is as in the report's own table.
            where: The cells to show, by a value or a list of values for any factor.
            intervals: Whether to print the intervals.
        """
        return Pivot(self.cells, self.baseline, rows, columns, baseline, where, intervals)

    def plot_cost(self, unit: str | None = None, *, where: Where = None) -> "Figure":
        """Draw each method's mean score against its "cost", "calls", "tokens" or "seconds" for one query."""
        from hmaw.evals.studies import figures

        return figures.score_against_cost(self.pivot(where=where), unit)

    def plot_gain(
        self,
        by: str = "size",
        *,
        series: Factors | None = None,
        baseline: str | Mapping[str, Any] | None = None,
        where: Where = None,
    ) -> "Figure":
        """Draw the gain against a factor. `series` are the factors to draw apart: by default, all but the benchmark."""
        from hmaw.evals.studies import figures

        apart = [each for each in varied(selected(self.cells, where)) if each not in (by, "benchmark", "seed")]
        rows = series or apart or ["model" if by == "team" else "team"]
        return figures.gains_by(self.pivot(rows, by, baseline=baseline, where=where))

    def plot_curves(self, *, where: Where = None) -> "Figure":
        """Draw each optimiser's best validation score against its calls, with a line for each seed."""
        from hmaw.evals.studies import figures

        return figures.curves(selected(self.cells, where))

    def to_latex(self) -> str:
        """The default `pivot`, as a `tabular` for the booktabs package."""
        return self.pivot().to_latex()

    def to_dict(self) -> dict[str, Any]:
        summary = {name: getattr(self, name) for name in ("title", "baseline", "seconds", "run_id")}
        summary |= {name: [each.to_dict() for each in getattr(self, name)] for name in ("cells", "results")}
        where = self.path and str(self.path)
        return summary | {"usage": self.usage.to_dict(), "failed": len(self.failures), "path": where}

    def to_index(self) -> Record:
        """Return the index that the store keeps, by which `load` finds the cells."""
        cells = [
            {"place": cell.place._asdict(), "key": Path(cell.record.get("file", "")).stem, "error": cell.error}
            for cell in self.cells
        ]
        summary = {name: getattr(self, name) for name in ("title", "baseline", "seconds", "run_id")}
        return summary | {"usage": self.usage.to_dict(), "cells": cells}

    @property
    def table(self) -> Table:
        """A row for each of the `results`. Factors with one value are left to the `notes`."""
        is_optimised = any(cell.place.optimizer for cell in self.cells)
        columns: dict[str, Callable[[Summary], Any]] = {
            HEADINGS[name]: partial(_value, name) for name in self._varied or ["team"]
        }
        if len(self.results) < len(self.cells):
            columns["Seeds"] = lambda result: result.seeds
        if is_optimised:
            columns["Before"] = lambda result: self._score(result, result.before, result.before_ci)
        columns["After" if is_optimised else "Score"] = lambda result: (
            "failed" if result.error else self._score(result, result.score, result.ci)
        )
        columns["Gain" if self._scaled else "Gain, in points"] = self._gain
        for heading, name, form in (*COST_COLUMNS, ("Seconds", "seconds", ".1f")):
            if any(getattr(result, name) for result in self.results):
                columns[heading] = partial(_measure, name, form)
        return Table.of(self.results, columns, [result.to_dict() for result in self.results])

    @property
    def notes(self) -> str:
        """How to read the table, and the cells that failed."""
        fixed = [
            f"{heading.lower()} {value}"
            for name, heading in HEADINGS.items()
            if name not in varied(self.cells) and (value := getattr(self.cells[0].place, name)) is not None
        ]
        counts = sorted({cell.n for cell in self._done})
        rows = [f"{' to '.join(map(str, dict.fromkeys([counts[0], counts[-1]])))} test rows"] if counts else []
        lines = [f"Every cell has {', '.join(fixed + rows)}."] if fixed or rows else []
        covered = "the rows and the seeds" if len(self.results) < len(self.cells) else "the rows, for this one seed"
        lines.append(
            f"Brackets hold 95% intervals over {covered}. Calls, tokens, dollars and seconds are for one query."
        )
        if self._scaled:
            names = ", ".join(sorted(self._scaled))
            lines.append(
                f"Scores on {names} are not from 0 to 1. They are not percentages, and are left out of the charts."
            )
        if any(cell.gain is not None and not cell.place.optimizer for cell in self.cells):
            lines.append(f"With no optimiser, a gain is over {self.baseline}.")
        if tested := len(comparisons_in(self.results)):
            allowing = f", allowing for {tested} comparisons (Holm, at {LEVEL})" if tested > 1 else f" (at {LEVEL})"
            lines.append(f"A gain marked ~ is one that noise explains{allowing}.")
        if lost := sum(len(missing_in(cell.pairs[0].own)) for cell in self._done):
            lines.append(
                f"In all cells, {lost} rows were lost or lost a member. A test counts them against its result."
            )
        if old := sum("scorer" not in cell.record for cell in self._done):
            lines.append(f"An older hmaw scored {old} of the cells, and kept no outputs. --rescore runs them again.")
        causes: dict[str | None, list[CellKey]] = {}
        for cell in self.failures:
            causes.setdefault(cell.error, []).append(cell.place)
        for cause, (first, *others) in causes.items():
            lines.append(f"No result for {first}{f' and {len(others)} more' if others else ''}: {cause}")
        return "\n".join([*lines, f"This run spent {self.usage}."])

    def __str__(self) -> str:
        return f"{self.table}\n\n{self.notes}"

    @property
    def _title(self) -> str:  # type: ignore[override]
        return self.title

    @property
    def _done(self) -> list[CellResult]:
        return [cell for cell in self.cells if not cell.error]

    @cached_property
    def _scaled(self) -> set[str]:
        """The benchmarks whose metric has a scale of its own."""
        return {cell.place.benchmark for cell in self._done if not cell.is_share}

    @cached_property
    def _varied(self) -> list[str]:
        return [factor for factor in varied(self.cells) if factor != "seed"]

    def _score(self, result: Summary, score: float | None, interval: Interval | None) -> str:
        if score is None or not interval:
            return ""
        low, high = interval
        if result.place.benchmark in self._scaled:
            return f"{score:.4g} ({low:.4g} to {high:.4g})"
        return f"{score:.1%} ({100 * low:.0f} to {100 * high:.0f})"

    def _gain(self, result: Summary) -> str:
        if result.gain is None or not result.gain_ci:
            return ""
        text = gain_text(result.gain, result.gain_ci, "", result.place.benchmark not in self._scaled)
        return f"{text} ~" if result.is_noise else text

    def _summary(self) -> Iterator[Markup]:
        from hmaw.evals.studies.figures import heat_map

        yield from (self.table.to_html(), paragraph(self.notes))
        if gains := [
            each for each in self.results if each.gain is not None and each.place.benchmark not in self._scaled
        ]:
            figure = heat_map(gains, [factor for factor in self._varied if factor != "benchmark"] or ["team"])
            yield section(
                "Gains", picture(figure, "Each method's gain"), paragraph("Noise explains those in brackets.")
            )

    def _details(self) -> Iterator[Markup]:
        charted = [cell for cell in self._done if cell.place.benchmark not in self._scaled]
        benchmarks = list(dict.fromkeys(cell.place.benchmark for cell in charted))
        where = {"benchmark": benchmarks}
        if "benchmark" in self._varied:
            yield section("Methods by benchmarks", *self.pivot()._summary())
        for factor in reversed(SHAPES):
            if len({getattr(cell.place, factor) for cell in charted if cell.gain is not None} - {None}) > 1:
                yield from self._gain_section(factor, where)
        for benchmark in benchmarks:
            figure = self.plot_cost(where={"benchmark": benchmark})
            yield section(f"Score against cost: {benchmark}", picture(figure, f"Score against cost on {benchmark}"))
        if any(cell.record.get("curve") for cell in charted):
            note = paragraph("The best candidate so far, on the rows that chose it. These scores overstate.")
            yield section("The searches", picture(self.plot_curves(where=where), "Validation score by calls"), note)
        factors = varied(self.cells) or ["team"]
        compared = [cell for cell in self._done if cell.gain is not None]
        parts = (folded(label_of(factors, cell.place.at(factors)), *_inside(cell)) for cell in compared)
        yield section("Inside each cell", *parts)

    def _gain_section(self, factor: str, where: Where) -> Iterator[Markup]:
        try:
            figure = self.plot_gain(factor, where=where)
        except InputError:  # Every mean lacks a cell that failed.
            return
        note = paragraph("Means over the benchmarks, with 95% intervals.")
        yield section(f"Gain by {factor}", picture(figure, f"Gain by {factor}"), note)


def _inside(cell: CellResult) -> Iterator[Markup]:
    if cell.verdict:
        yield paragraph(f"The optimiser's own verdict: {cell.verdict.replace('_', ' ')}.")
    for name, change in cell.record.get("changes", {}).items():
        yield diff(f"{name}, with {change['demos']} demonstrations" if change["demos"] else name, change["diff"])
    (pair,) = cell.pairs
    before, after = (pair.reference or pair.own)["rows"], pair.own["rows"]

    def records(places: list[int]) -> list[tuple[Record, Record]]:
        return [(before[place], after[place]) for place in places[:MOVES_SHOWN] if place < len(after)]

    yield from moved(pair.differences.values, records)


def _value(factor: str, result: Summary) -> str:
    return text_of(getattr(result.place, factor))


def _measure(name: str, form: str, result: Summary) -> str:
    return text_of(getattr(result, name), form)
