"""A table of a judge's own inputs, with people's ratings."""

from typing import Any

import dspy

from hmaw._util.text import to_text
from hmaw.evals.data.groups import groups_in
from hmaw.evals.data.layouts.table import DataTable
from hmaw.evals.data.sources import read_origin
from hmaw.evals.data.traces import is_traces
from hmaw.evals.rows.cells import is_blank
from hmaw.evals.rows.examples import Row
from hmaw.evals.rows.ratings import COMMENT, RATING, as_ratings

_INPUTS = ("request", "answer", "baseline")


def load_rated(source: Any, group: str | None, part: str | None, encoding: str | None) -> list[dspy.Example]:
    """Read a table of request, answer and rating, grouped by request. Returns no rows for any other table."""
    if is_traces(source):
        return []
    table = DataTable.of(*read_origin(source, part, encoding))
    if not table.headings.keys() >= {"request", "answer", RATING}:
        return []
    inputs = [name for name in _INPUTS if name in table.headings]
    ratings = as_ratings([row.get(RATING) for row in table.rows])
    rows = []
    for row, rating, key in zip(table.rows, ratings, groups_in(table, group), strict=True):
        texts = {name: "" if is_blank(row.get(name)) else to_text(row[name]) for name in (*inputs, COMMENT)}
        example = dspy.Example(texts | {RATING: rating}).with_inputs(*inputs)
        rows.append(Row.of(example, _label=None, _group=key or texts["request"]))
    return rows
