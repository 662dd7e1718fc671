"""The parts of a report that is pasted into a pull request."""

import re
from collections.abc import Iterator, Mapping

from hmaw._util.text import printable
from hmaw.evals.reports.render.table import Table, inert
from hmaw.members.provenance import Origin
from hmaw.optimizers.reports.attempts import Change


def changes_as_markdown(changes: Mapping[str, Change]) -> Iterator[str]:
    """Yield each agent's name and difference, with one line of context."""
    for name, change in changes.items():
        yield f"**{inert(name)}**: {inert(str(change))}."
        lines = [line for line in change.diff.splitlines() if not line.startswith(("--- before", "+++ after", "@@"))]
        near = {place + step for place, line in enumerate(lines) if line[:1] in "+-" for step in (-1, 0, 1)}
        if shown := [printable(f"{line[:1]} {line[1:]}") for place, line in enumerate(lines) if place in near]:
            fence = "`" * max(3, *(len(run) + 1 for line in shown for run in re.findall("`*", line)))
            yield "\n".join([f"{fence}diff", *shown, fence])


def origin_table(origin: Origin) -> Table:
    """Tabulate what a run was made of: its data, its metric and every model."""
    lines = [("Optimiser", origin.optimizer), ("Data", origin.data), ("Metric", origin.metric)]
    lines += [(f"{part.capitalize()}'s model", ", ".join(names)) for part, names in origin.models.items()]
    lines += [("MLflow run", origin.run)] if origin.run else []
    return Table.of_lines(["Of this run", ""], lines)
