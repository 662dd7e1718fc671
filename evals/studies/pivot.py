"""The table of a paper: some factors down the side, others across the top, and a mean."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from hmaw.errors import InputError, check_choice
from hmaw.evals.reports.render.page import Page, paragraph
from hmaw.evals.reports.render.table import Table, flat
from hmaw.evals.studies.grid import CellKey, words_for
from hmaw.evals.studies.results import LEVEL, CellResult, Pair, References, Summary, mark_noise, measures_of
from hmaw.stats import Interval

if TYPE_CHECKING:
    import pandas

Factors = str | Sequence[str]
Label = tuple[Any, ...]  # The value of each factor on an axis.

HEADINGS = dict(
    zip(CellKey._fields, ("Benchmark", "Team", "Protocol", "Size", "Optimiser", "Model", "Seed"), strict=True)
)
COST_COLUMNS = (("Calls", "calls", ".1f"), ("Tokens", "tokens", ",.0f"), ("Dollars", "cost", ".3g"))
_NUMBERS = ("score", "ci_low", "ci_high", "gain", "gain_ci_low", "gain_ci_high", "p_value", "is_noise")


class Pivot(Page):
    """A study's cells, pooled by row and column. `StudyReport.pivot` makes one, and describes the arguments."""

    def __init__(
        self,
        cells: Sequence[CellResult],
        default_baseline: str,
        rows: Factors | None,
        columns: Factors,
        baseline: str | Mapping[str, Any] | None,
        where: Mapping[str, Any] | None,
        intervals: bool = True,
    ) -> None:
        self.cells = selected(cells, where)
        self.columns = _factors("columns", columns)
        others = [factor for factor in varied(self.cells) if factor not in (*self.columns, "seed")]
        self.rows = others or ["team"] if rows is None else _factors("rows", rows)
        if rows is not None and (both := set(self.rows) & set(self.columns)):
            raise InputError(f"{both.pop()} cannot be in both rows and columns. Leave it out of one.")
        self._averaged = [factor for factor in others if factor not in self.rows]
        self._default_baseline, self._intervals = default_baseline, intervals
        self._baseline = None if baseline is None else _baseline_factors(cells, baseline)
        self._pairs = {cell.place: cell.pairs[0] for cell in cells if cell.pairs}
        if self._baseline is not None:
            references = References({cell.place: cell.record or "" for cell in cells}, self._baseline)
            self._pairs = {cell.place: references.pair(cell.place, cell.record) for cell in cells if cell.record}
        self.scaled = {cell.place.benchmark for cell in self.cells if not cell.is_share}
        if "benchmark" in self._averaged and self.scaled:
            raise InputError(
                f"Scores on {min(self.scaled)} are not from 0 to 1, and cannot be averaged with others. "
                'Put "benchmark" on an axis, or pick one with where={"benchmark": ...}.'
            )

    @cached_property
    def entries(self) -> dict[tuple[Label, Label], Summary]:
        """The result in each row and column."""
        found = defaultdict(list)
        for cell in self.cells:
            found[cell.place.at(self.rows), cell.place.at(self.columns)].append(cell)
        return {place: self._summary_of(cells) for place, cells in found.items()}

    @cached_property
    def means(self) -> dict[Label, Summary]:
        """Each row's result over all its columns."""
        found = defaultdict(list)
        for cell in self.cells:
            found[cell.place.at(self.rows)].append(cell)
        return {row: self._summary_of(cells) for row, cells in found.items()}

    @cached_property
    def table(self) -> Table:
        """A line of scores for each row, and under it a line of its gains."""
        columns, costs = self._shown, self._costs
        headings = [*(HEADINGS[factor] for factor in self.rows), "", *(heading for heading, _ in columns)]
        lines = []
        for row, mean in self.means.items():
            labels = self._labels(row)
            results = [column.get(row) for _, column in columns]
            spent = [text_of(getattr(mean, name), form) for _, name, form in costs]
            lines.append([*labels, "score", *map(self._score_text, results), *spent])
            if any(gains := list(map(self._gain_text, results))):
                lines.append([*[""] * len(labels), "gain", *gains, *[""] * len(costs)])
        return Table.of_lines([*headings, *(heading for heading, _, _ in costs)], lines, self._records)

    @property
    def notes(self) -> str:
        """How to read the table, for its caption."""
        seeds = sorted({entry.seeds for entry in self.entries.values() if entry.seeds}) or [0]
        counts = " to ".join(map(str, dict.fromkeys([seeds[0], seeds[-1]])))
        source = f"the test rows and {counts} seeds" if seeds[-1] > 1 else "the test rows, for one seed"
        lines = [f"Brackets hold 95% intervals over {source}."] if self._intervals else []
        scaled = f", except on {', '.join(sorted(self.scaled))}" if self.scaled else ""
        lines.append(f"Scores are percentages{scaled}. Calls, tokens and dollars are for one query.")
        if self._averaged:
            lines.append(f"Each entry is a mean over {', '.join(HEADINGS[each].lower() for each in self._averaged)}.")
        if any(entry.gain is not None for entry in self.entries.values()):
            lines.append(f"{self._gain_note} * marks one that noise does not explain (two-sided, Holm at {LEVEL}).")
        return "\n".join(lines)

    def to_dataframe(self) -> "pandas.DataFrame":
        """The same table as numbers. Under each column stand its score and gain, their intervals, and the test."""
        import pandas

        names, lines = [(heading, name) for heading, _ in self._shown for name in _NUMBERS], []
        for row, mean in self.means.items():
            records = [flat(column[row].to_dict()) if row in column else {} for _, column in self._shown]
            numbers = [record.get(name) for record in records for name in _NUMBERS]
            lines.append([*numbers, *(getattr(mean, name) for _, name, _ in COST_COLUMNS)])
        names += [("Per query", name) for _, name, _ in COST_COLUMNS]
        index = pandas.MultiIndex.from_tuples([self._labels(row) for row in self.means], names=self.rows)
        frame = pandas.DataFrame(lines, index, pandas.MultiIndex.from_tuples(names))
        return frame if len(self.rows) > 1 else frame.set_axis(index.get_level_values(0))

    def __str__(self) -> str:
        return f"{self.table}\n\n{self.notes}"

    def _summary(self) -> Iterator[Markup]:
        yield from (self.table.to_html(), paragraph(self.notes))

    def _labels(self, row: Label) -> Label:
        blanks = ("none" if factor == "optimizer" else "" for factor in self.rows)
        return tuple(blank if value is None else value for value, blank in zip(row, blanks, strict=True))

    def _summary_of(self, cells: Sequence[CellResult]) -> Summary:
        """Pool cells. Give no mean if a method failed, and no gain unless every method has one."""
        values = zip(*(cell.place for cell in cells), strict=True)
        place = CellKey._make(each[0] if len(set(each)) == 1 else None for each in values)
        pairs = [self._pairs[cell.place] for cell in cells if cell.place in self._pairs]
        if _methods(pairs) != _methods(cells):
            return Summary(place=place, error=next(cell.error for cell in cells if cell.error))
        if _methods(pairs) != _methods([pair for pair in pairs if pair.reference]):
            pairs = [pair._replace(reference=None) for pair in pairs]
        return Summary(place=place, **measures_of(pairs))

    @cached_property
    def _shown(self) -> list[tuple[str, Mapping[Label, Summary]]]:
        """Each column's heading, and its tested results by row. The means get their own Holm correction."""
        mark_noise(self.entries.values())
        columns: dict[Label, dict[Label, Summary]] = defaultdict(dict)
        for (row, column), entry in self.entries.items():
            columns[column][row] = entry
        shown: list[tuple[str, Mapping[Label, Summary]]] = [
            (label_of(self.columns, column), results) for column, results in columns.items()
        ]
        if len(columns) > 1 and not ("benchmark" in self.columns and self.scaled):
            mark_noise(self.means.values())
            shown.append(("Mean", self.means))
        return shown

    @property
    def _costs(self) -> list[tuple[str, str, str]]:
        return [column for column in COST_COLUMNS if any(getattr(mean, column[1]) for mean in self.means.values())]

    @property
    def _records(self) -> list[dict[str, Any]]:
        return [{"column": heading} | each.to_dict() for heading, column in self._shown for each in column.values()]

    @property
    def _gain_note(self) -> str:
        if self._baseline is not None:
            return f"A gain is over {label_of(list(self._baseline), tuple(self._baseline.values()))}."
        if not any(cell.place.optimizer for cell in self.cells):
            return f"A gain is over {self._default_baseline}."
        plain = f", and any other over {self._default_baseline}" * any(not c.place.optimizer for c in self.cells)
        return f"An optimiser's gain is over the team that it was given{plain}."

    def _score_text(self, result: Summary | None) -> str:
        if result is None or result.score is None or result.ci is None:
            return "failed" if result else ""
        return self._number(result, result.score, result.ci, "")

    def _gain_text(self, result: Summary | None) -> str:
        if result is None or result.gain is None or result.gain_ci is None:
            return ""
        return self._number(result, result.gain, result.gain_ci, "+", "" if result.is_noise else "*")

    def _number(self, result: Summary, value: float, interval: Interval, sign: str, mark: str = "") -> str:
        scale, form = (1, f"{sign}z.4g") if result.place.benchmark in self.scaled else (100, f"{sign}z.1f")
        middle, low, high = (format(scale * each, form) for each in (value, *interval))
        return f"{middle}{mark} ({low}, {high})" if self._intervals else f"{middle}{mark}"


def varied(cells: Sequence[Summary]) -> list[str]:
    """List the factors that have several values among these cells."""
    return [factor for factor in HEADINGS if len({getattr(cell.place, factor) for cell in cells}) > 1]


def selected(cells: Sequence[CellResult], where: Mapping[str, Any] | None) -> list[CellResult]:
    """Keep the cells that have, for each factor in `where`, its value or one of its values."""
    chosen = list(cells)
    for factor, given in (where or {}).items():
        values = [_known(cells, factor, each) for each in (given if isinstance(given, list | tuple | set) else [given])]
        chosen = [cell for cell in chosen if getattr(cell.place, factor) in values]
    if not chosen:
        raise InputError(f"No cell has all of {where}. Leave one out.")
    return chosen


def label_of(factors: Sequence[str], values: Label) -> str:
    """Name a row or a column."""
    named = dict(zip(factors, values, strict=True))
    return words_for(named) or ", ".join("no optimiser" if each == "optimizer" else f"own {each}" for each in factors)


def text_of(value: Any, form: str = "") -> str:
    return "" if value is None else format(value, form)


def _methods(placed: Sequence[Pair] | Sequence[CellResult]) -> set[CellKey]:
    return {each.place._replace(seed=None) for each in placed}


def _factors(name: str, given: Factors) -> list[str]:
    factors = [given] if isinstance(given, str) else list(given)
    for factor in factors or [""]:
        check_choice(f"A factor in {name}", factor, HEADINGS)
    return factors


def _known(cells: Sequence[CellResult], factor: str, value: Any) -> Any:
    """Check a factor's value. Every study has measured its teams with no optimiser, which is None or "none"."""
    check_choice("A factor", factor, HEADINGS)
    values = list(dict.fromkeys(getattr(cell.place, factor) for cell in cells))
    if factor == "optimizer" and value in (None, "none") and value not in values:
        return None
    if value not in values:
        raise InputError(f"No cell has the {factor} {value!r}. Use one of: {', '.join(map(repr, values))}.")
    return value


def _baseline_factors(cells: Sequence[CellResult], baseline: str | Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(baseline, Mapping):
        factors = ("team", "optimizer", "model", "protocol", "size")
        holders = [factor for factor in factors if any(getattr(cell.place, factor) == baseline for cell in cells)]
        baseline = {holders[0] if holders else "optimizer" if baseline == "none" else "team": baseline}
    if not baseline or baseline.keys() & {"benchmark", "seed"}:
        raise InputError(f"baseline names a team, protocol, size, optimizer or model; got {baseline!r}.")
    return {factor: _known(cells, factor, value) for factor, value in baseline.items()}
