"""What a study found."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from hmaw.evals.reports.render.page import Page, diff, folded, paragraph, picture, section
from hmaw.evals.reports.render.rows import moved
from hmaw.evals.reports.render.table import Table
from hmaw.evals.reports.scores import gain_text
from hmaw.evals.studies.grid import CellKey
from hmaw.evals.studies.results import LEVEL, CellResult, mean_gain
from hmaw.stats import Interval
from hmaw.usage import Usage

if TYPE_CHECKING:
    from hmaw.evals.reports.render.charts import Point

MOVES_SHOWN = 3  # Of each kind, in each cell.
_FACTORS = dict(
    zip(CellKey._fields, ("Benchmark", "Team", "Protocol", "Size", "Optimiser", "Model", "Seed"), strict=True)
)


@dataclass
class StudyReport(Page):
    """The results of a study's cells.

    Attributes:
        cells: Every cell's result, in the grid's order.
        baseline: The team that cells with no optimiser gain over.
        usage: What this run sent. Cells that an earlier run finished add nothing.
        run_id: The MLflow run, if one was recorded.
    """

    title: str
    cells: list[CellResult] = field(repr=False)
    baseline: str
    usage: Usage
    seconds: float
    run_id: str | None = None

    @property
    def failures(self) -> list[CellResult]:
        """The cells with no result."""
        return [cell for cell in self.cells if cell.error]

    def to_dict(self) -> dict[str, Any]:
        cells = [cell.to_dict() for cell in self.cells]
        summary = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return summary | {"cells": cells, "usage": self.usage.to_dict(), "failed": len(self.failures)}

    @property
    def table(self) -> Table:
        """A row for each cell. Factors with one value are left to the `notes`."""
        done, is_optimised = self._done, any(cell.place.optimizer for cell in self.cells)
        columns: dict[str, Callable[[CellResult], Any]] = {
            _FACTORS[name]: lambda cell, name=name: _text(getattr(cell.place, name))  # type: ignore[misc]
            for name in self._varied or ["team"]
        }
        if is_optimised:
            columns["Before"] = lambda cell: self._score(cell, cell.before, cell.before_ci)
        columns["After" if is_optimised else "Score"] = lambda cell: (
            "failed" if cell.error else self._score(cell, cell.score, cell.ci)
        )
        columns["Gain" if self._scaled else "Gain, in points"] = self._gain
        for heading, name, form in (
            ("Calls", "calls", ".1f"),
            ("Tokens", "tokens", ",.0f"),
            ("Dollars", "cost", ".3g"),
            ("Seconds", "seconds", ".1f"),
        ):
            if any(getattr(cell, name) for cell in done):
                columns[heading] = lambda cell, name=name, form=form: _text(getattr(cell, name), form)  # type: ignore[misc]
        return Table.of(self.cells, columns, [cell.to_dict() for cell in self.cells])

    @property
    def notes(self) -> str:
        """How to read the table, and the cells that failed."""
        fixed = [
            f"{heading.lower()} {value}"
            for name, heading in _FACTORS.items()
            if name not in self._varied and (value := getattr(self.cells[0].place, name)) is not None
        ]
        counts = sorted({cell.n for cell in self._done})
        rows = [f"{' to '.join(map(str, dict.fromkeys([counts[0], counts[-1]])))} test rows"] if counts else []
        lines = [f"Every cell has {', '.join(fixed + rows)}."] if fixed or rows else []
        lines.append("Brackets hold 95% intervals. Calls, tokens, dollars and seconds are for one query.")
        if self._scaled:
            names = ", ".join(sorted(self._scaled))
            lines.append(f"Scores on {names} are not from 0 to 1. They are no percentages, and are in no chart.")
        if any(cell.gain is not None and not cell.place.optimizer for cell in self.cells):
            lines.append(f"With no optimiser, a gain is over {self.baseline}.")
        if tested := sum(cell.gain is not None for cell in self.cells):
            allowing = f", allowing for {tested} gains (Holm, at {LEVEL})" if tested > 1 else f" (at {LEVEL})"
            lines.append(f"A gain marked ~ is one that noise explains{allowing}.")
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

    @property
    def _charted(self) -> list[CellResult]:
        return [cell for cell in self._done if cell.place.benchmark not in self._scaled]

    def _score(self, cell: CellResult, score: float | None, interval: Interval | None) -> str:
        if score is None or not interval:
            return ""
        low, high = interval
        if cell.place.benchmark in self._scaled:
            return f"{score:.4g} ({low:.4g} to {high:.4g})"
        return f"{score:.1%} ({100 * low:.0f} to {100 * high:.0f})"

    def _gain(self, cell: CellResult) -> str:
        if cell.gain is None or not cell.gain_ci:
            return ""
        text = gain_text(cell.gain, cell.gain_ci, "", cell.place.benchmark not in self._scaled)
        return f"{text} ~" if cell.is_noise else text

    @property
    def _varied(self) -> list[str]:
        return [name for name in _FACTORS if len({getattr(cell.place, name) for cell in self.cells}) > 1]

    def _summary(self) -> Iterator[Markup]:
        from hmaw.evals.reports.render.charts import heat_map

        yield from (self.table.to_html(), paragraph(self.notes))
        gains = {
            (self._name(cell, "benchmark"), cell.place.benchmark): (cell.gain, bool(cell.is_noise))
            for cell in self._charted
            if cell.gain is not None
        }
        if gains:
            yield section(
                "Gains", picture(heat_map(gains), "Each cell's gain"), paragraph("Noise explains those in brackets.")
            )

    def _details(self) -> Iterator[Markup]:
        from hmaw.evals.reports.render import charts

        for factor in ("size", "protocol"):
            points = self._gains_by(factor)
            if len({point.name for point in points}) > 1:
                note = paragraph("Means over the other factors, with 95% intervals over the test rows.")
                yield section(f"Gain by {factor}", picture(charts.gains_by(points, factor), f"Gain by {factor}"), note)
        for benchmark in dict.fromkeys(cell.place.benchmark for cell in self._charted):
            own = sorted(
                (cell for cell in self._done if cell.place.benchmark == benchmark), key=lambda cell: -(cell.score or 0)
            )
            is_priced = all(cell.cost for cell in own)
            points = [
                charts.Point(
                    self._name(cell, "benchmark"),
                    (cell.cost if is_priced else cell.calls) or 0,
                    cell.score or 0,
                    cell.ci or (0, 0),
                )
                for cell in own
            ]
            figure = charts.score_against_cost(points, "US dollars" if is_priced else "Calls")
            yield section(f"Score against cost: {benchmark}", picture(figure, f"Score against cost on {benchmark}"))
        if curves := {self._name(cell): cell.record["curve"] for cell in self._charted if cell.record.get("curve")}:
            note = paragraph("The best candidate so far, on the rows that chose it. These scores overstate.")
            yield section("The searches", picture(charts.curves(curves), "Validation score by calls"), note)
        yield section(
            "Inside each cell", *(folded(self._name(cell), *_inside(cell)) for cell in self._done if cell.sides)
        )

    def _name(self, cell: CellResult, *without: str) -> str:
        values = {name: getattr(cell.place, name) for name in self._varied if name not in without}
        words = [f"{name} {value}" if isinstance(value, int) else value for name, value in values.items()]
        return ", ".join(filter(None, words)) or cell.place.team

    def _gains_by(self, factor: str) -> "list[Point]":
        from hmaw.evals.reports.render.charts import Point

        groups: dict[tuple[str, str], list[CellResult]] = {}
        for cell in self._charted:
            if cell.gain is not None and (value := getattr(cell.place, factor)) is not None:
                groups.setdefault((str(value), cell.place.optimizer or cell.place.team), []).append(cell)
        return [Point(value, 0, *mean_gain(cells), series) for (value, series), cells in groups.items()]


def _inside(cell: CellResult) -> Iterator[Markup]:
    if cell.verdict:
        yield paragraph(f"The optimiser's own verdict: {cell.verdict.replace('_', ' ')}.")
    for name, change in cell.record.get("changes", {}).items():
        yield diff(f"{name}, with {change['demos']} demonstrations" if change["demos"] else name, change["diff"])
    (before, after), moves = (side["rows"] for side in cell.sides), {}
    for kind, sign in (("fixed", 1), ("broke", -1)):
        rows = [row for row, difference in cell.differences.items() if sign * difference > 0]
        pairs = [(before[row], after[row]) for row in rows[:MOVES_SHOWN] if row < len(after)]
        moves[kind] = {"total": len(rows), "pairs": pairs}
    yield from moved(moves)


def _text(value: Any, form: str = "") -> str:
    return "" if value is None else format(value, form)
