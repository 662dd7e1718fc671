"""A user's records under their fields' names, and what is known so far of each column's use."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from hmaw.errors import InputError
from hmaw.evals.data.columns import field_name
from hmaw.evals.data.readers import Record
from hmaw.evals.metrics import Metric
from hmaw.evals.rows.cells import is_blank, structured

_ABSENT = object()


@dataclass
class DataTable:
    """A user's rows while they are read. Layouts set `inputs` and `labels` only if the user named none.

    Attributes:
        headings: Each field's column as the file spells it.
        used: The columns that the team does not read, and that need no warning.
        metric: The metric that the layout calls for, if any.
    """

    rows: list[Record]
    headings: dict[str, str]
    origin: str
    inputs: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    used: list[str] = field(default_factory=list)
    metric: Metric | None = None

    @classmethod
    def of(cls, records: list[Record], origin: str) -> "DataTable":
        columns = dict.fromkeys(column for record in records for column in record)
        fields = {column: field_name(column) for column in columns}
        rows = [{fields[column]: cell for column, cell in record.items()} for record in records]
        for record, row in zip(records, rows, strict=True):
            if len(row) < len(record):
                raise InputError(f"{origin} has columns that differ only in case or punctuation: {', '.join(record)}.")
        return cls(rows, {name: column for column, name in fields.items()}, origin)

    def values(self, name: str) -> list[Any]:
        """Return a column's cells that are not blank, with lists and objects decoded."""
        return [structured(row[name]) for row in self.rows if not is_blank(row.get(name))]

    def add(self, heading: str, cells: Iterable[Any], *names: str) -> str:
        """Add a column under the first of `names` that is free, and return that name."""
        name = next((each for each in map(field_name, names) if each not in self.headings), field_name(heading))
        self.headings[name] = heading
        for row, cell in zip(self.rows, cells, strict=True):
            if cell is not _ABSENT:
                row[name] = cell
        return name

    def remove(self, name: str) -> None:
        del self.headings[name]
        for row in self.rows:
            row.pop(name, None)

    def find(self, heading: str) -> str:
        """Return a column's field name. A dotted path, such as turns.0.text, is first added as a column."""
        wanted = field_name(heading)
        for name, known in self.headings.items():
            if wanted in (name, field_name(known)):
                return name
        column, *steps = heading.split(".")
        cells = [follow(row.get(field_name(column)), steps) for row in self.rows] if steps else []
        if all(cell is _ABSENT for cell in cells):
            listed = ", ".join(self.headings.values())
            raise InputError(f"{self.origin} has no column {heading!r}. Its columns are: {listed}.")
        return self.add(heading, cells, next(step for step in reversed([column, *steps]) if not _is_index(step)))


def follow(cell: Any, steps: Iterable[str]) -> Any:
    """Follow keys, ignoring case, and indices into a cell. `DataTable.add` skips the marker for a missing value."""
    for step in steps:
        cell = structured(cell)
        if isinstance(cell, dict):
            alike = (value for key, value in cell.items() if str(key).casefold() == step.casefold())
            cell = cell[step] if step in cell else next(alike, _ABSENT)
        elif isinstance(cell, list) and _is_index(step) and -len(cell) <= int(step) < len(cell):
            cell = cell[int(step)]
        else:
            return _ABSENT
    return cell


def _is_index(step: str) -> bool:
    return step.removeprefix("-").isdecimal()
