"""What a study would cost."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from hmaw.errors import InputError
from hmaw.evals.reports.render.table import Table
from hmaw.evals.studies.cell import Cell
from hmaw.evals.studies.grid import CellKey
from hmaw.evals.studies.running import error_text
from hmaw.evals.studies.store import Store
from hmaw.usage import guessed_dollars


class Estimate(NamedTuple):
    place: CellKey
    state: str  # "to run", "to score again", "finished", or why it cannot be run.
    calls: int = 0
    cost: float | None = 0.0


@dataclass(frozen=True)
class StudyPlan:
    """Calls are about the most that the cells take. The cost is a guess from list prices, or None without them."""

    cells: list[Estimate]

    @property
    def calls(self) -> int:
        return sum(cell.calls for cell in self.cells)

    @property
    def cost(self) -> float | None:
        costs = [cell.cost for cell in self.cells]
        return None if None in costs else sum(cost or 0 for cost in costs)

    @property
    def summary(self) -> str:
        waiting = sum(cell.state == "to run" for cell in self.cells)
        cost = "at an unknown price" if self.cost is None else f"for {guessed_dollars(self.cost)}"
        spend = f": up to about {self.calls:,} calls, {cost}" if self.calls else ""
        stale = sum(cell.state == "to score again" for cell in self.cells)
        again = f" and {stale} to score again" if stale else ""
        return f"{len(self.cells)} cells, {waiting} of them to run{again}{spend}."

    def to_dict(self) -> dict[str, Any]:
        cells = [
            cell.place._asdict() | {"state": cell.state, "calls": cell.calls, "cost": cell.cost} for cell in self.cells
        ]
        return {"calls": self.calls, "cost": self.cost, "cells": cells}

    def __str__(self) -> str:
        columns = {
            "Cell": lambda cell: cell.place,
            "Calls": lambda cell: f"{cell.calls:,}",
            "State": lambda cell: cell.state,
        }
        return f"{Table.of(self.cells, columns)}\n\n{self.summary}"


def estimate(cells: Mapping[CellKey, Cell | str], store: Store) -> StudyPlan:
    return StudyPlan([_estimate(place, cell, store) for place, cell in cells.items()])


def _estimate(place: CellKey, cell: Cell | str, store: Store) -> Estimate:
    if isinstance(cell, str) or store.get(cell):
        return Estimate(place, cell if isinstance(cell, str) else "finished")
    try:
        cell = cell.with_outputs(store.outputs_for(cell))
        return Estimate(place, "to score again" if cell.earlier else "to run", *cell.estimate())
    except InputError as error:
        return Estimate(place, error_text(error))
