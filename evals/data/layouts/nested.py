"""Rows that hold their inputs, or their labels, in an object: {"inputs": {"question": …}, "outputs": {"answer": …}}."""

from collections.abc import Collection

from hmaw.evals.data.columns import ALL_LABELS, CONTEXT, IDS, INPUTS, field_name
from hmaw.evals.data.layouts.table import DataTable, follow
from hmaw.evals.rows.cells import structured

_OF_ROWS = ("item", "data", "row", "example", "sample")
_OF_INPUTS = ("inputs", "fields", "vars")
_OF_LABELS = ("expectations", "reference_outputs", "expected_outputs", "outputs")


def unpack(table: DataTable, named: Collection[str]) -> tuple[list[str], list[str]]:
    """Make a column of each key of such an object, unless it is `named` whole. Returns the inputs and the labels."""
    if len(wrappers := [name for name in table.headings if name not in IDS]) == 1 and wrappers[0] in _OF_ROWS:
        _unpacked(table, wrappers, [], (), named)
    inputs = _unpacked(table, _OF_INPUTS, ["input"], INPUTS + CONTEXT, named)
    labels = _unpacked(table, _OF_LABELS, ["expected", "output"], ALL_LABELS, named)
    return inputs, labels


def accepted_texts(table: DataTable) -> None:
    """Turn SQuAD's {"text": […], "answer_start": […]} and TriviaQA's {"value": …, "aliases": […]} into lists."""
    for label in table.labels:
        for row in table.rows:
            cell = structured(row.get(label))
            if isinstance(cell, list) and cell and all(isinstance(one, dict) and "answer_start" in one for one in cell):
                row[label] = [one.get("text") for one in cell]
            elif isinstance(cell, dict) and cell.keys() >= {"text", "answer_start"}:
                row[label] = cell["text"] or ""
            elif isinstance(cell, dict) and "value" in cell and isinstance(cell.get("aliases"), list):
                row[label] = [cell["value"], *cell["aliases"]]


def _unpacked(
    table: DataTable, holders: Collection[str], doubtful: list[str], usual: Collection[str], named: Collection[str]
) -> list[str]:
    """Unpack the first of these columns that holds objects. A `doubtful` one must have only `usual` keys."""
    for holder in [*holders, *doubtful]:
        name = field_name(holder)
        flattened = [each for each, heading in table.headings.items() if heading.lower().startswith(f"{holder}.")]
        if flattened and holder in holders and not any(each in named for each in flattened):  # As pandas saves them.
            return [_renamed(table, each) for each in flattened]
        values = table.values(name) if name not in named else []
        objects = [value for value in values if isinstance(value, dict)]
        keys = list({str(key).casefold(): str(key) for each in objects for key in each}.values())
        is_plain = holder in holders or all(field_name(key).rstrip("_") in usual for key in keys)
        if keys and len(objects) > len(values) / 2 and is_plain:
            heading, cells = table.headings[name], [structured(row.get(name)) for row in table.rows]
            table.remove(name)
            return [table.add(f"{heading}.{key}", [follow(cell, [key]) for cell in cells], key) for key in keys]
    return []


def _renamed(table: DataTable, name: str) -> str:
    heading, cells = table.headings[name], [follow(row, [name]) for row in table.rows]
    table.remove(name)
    return table.add(heading, cells, heading.partition(".")[2])
