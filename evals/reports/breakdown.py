"""An evaluation's figures for each class and for each field, and the tables that show them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from statistics import fmean
from typing import Any

from markupsafe import Markup

from hmaw._util.text import clip, printable
from hmaw.evals.analysis.classes import FIGURES, Choice, ClassScore, choice_of, class_names, class_scores
from hmaw.evals.analysis.objectives import MacroF1
from hmaw.evals.metrics.partial import field_scores
from hmaw.evals.reports.render.page import paragraph, section
from hmaw.evals.reports.render.table import Table
from hmaw.evals.reports.scores import share_text
from hmaw.evals.rows.examples import labels_for
from hmaw.evals.rows.identity import group_hash
from hmaw.evals.running.outcome import Outcome
from hmaw.stats import Interval, are_shares

LINES_SHOWN = 100


class Breakdown:
    """The figures for each class and each field, over the `rows` that finished."""

    def __init__(self, rows: Sequence[Outcome]) -> None:
        self._rows = [row for row in rows if row.score is not None]
        outputs = next((list(row.prediction.keys()) for row in self._rows if row.prediction is not None), [])
        self._labels = [labels_for(outputs, row.example) for row in self._rows]

    @cached_property
    def _names(self) -> dict[str, str]:
        """Each class's spelling in the data. Empty unless the task is classification, scored from 0 to 1."""
        if not are_shares(row.score or 0 for row in self._rows):
            return {}  # On another scale, no score says that an answer is right.
        return class_names(self._labels)

    @cached_property
    def _choices(self) -> tuple[list[Choice], list[str]]:
        (output,) = self._labels[0]
        return [choice_of(row, output) for row in self._rows], [group_hash(row.example) for row in self._rows]

    @cached_property
    def classes(self) -> dict[str, ClassScore]:
        """Each class's precision, recall and F1, with the lowest F1 first."""
        return {self._names[label]: each for label, each in class_scores(*self._choices).items()} if self._names else {}

    @cached_property
    def macro_f1(self) -> tuple[float, Interval] | None:
        if not self._names:
            return None
        objective, (choices, groups) = MacroF1(*self._labels[0]), self._choices
        return objective.value(choices), objective.interval(choices, groups)

    @cached_property
    def fields(self) -> dict[str, float]:
        """Each field's mean score over the rows where the answer or the label has it. Empty for a lone field."""
        scores = defaultdict(list)
        for row, labels in zip(self._rows, self._labels, strict=True):
            for path, part in field_scores(labels, row.prediction).items():
                scores[path].append(part.score)
        return {path: fmean(scores[path]) for path in sorted(scores)} if len(scores) > 1 else {}

    def to_dict(self) -> dict[str, Any]:
        macro_f1, interval = self.macro_f1 or (None, None)
        classes = {name: asdict(each) for name, each in self.classes.items()}
        return {"macro_f1": macro_f1, "macro_f1_ci": interval, "classes": classes, "fields": self.fields}

    def __str__(self) -> str:
        """Give macro-F1 and the class with the lowest recall, or nothing if there are no classes."""
        if self.macro_f1 is None:
            return ""
        name, worst = min(self.classes.items(), key=lambda item: item[1].recall)
        shown = printable(clip(" ".join(name.split()), 70))
        lowest = f" Lowest recall: {shown}, {round(worst.recall * worst.rows)} of {worst.rows}."
        return f"Macro-F1: {share_text(*self.macro_f1, digits=0)}." + (lowest if worst.recall < 1 else "")


def breakdown_sections(sides: Mapping[str, Breakdown]) -> Iterator[Markup]:
    """Render the tables of classes and of fields, in the order of the last of the `sides`."""
    last = list(sides.values())[-1]
    if last.classes and all(side.classes.keys() == last.classes.keys() for side in sides.values()):
        has_titles = len(sides) > 1
        headings = ["Class", *[""] * has_titles, "Rows", "Precision", "Recall", "F1"]
        lines = [
            [name, *[title] * has_titles, last.classes[name].rows, *_class_cells(side.classes[name])]
            for name in list(last.classes)[:LINES_SHOWN]
            for title, side in sides.items()
        ]
        notes = (paragraph(f"{title}: {side}" if has_titles else str(side)) for title, side in sides.items())
        yield section("Each class", *notes, Table.of_lines(headings, lines).to_html())
    if paths := sorted({path for side in sides.values() for path in side.fields}):
        cells = [[path, *(_field_cell(side, path) for side in sides.values())] for path in paths[:LINES_SHOWN]]
        note = paragraph("A field's score is over the rows where the answer or the label has it.")
        yield section("Each field", Table(["Field", *sides], cells, []).to_html(), note)


def _class_cells(scores: ClassScore) -> list[str]:
    return [share_text(getattr(scores, figure), getattr(scores, f"{figure}_ci"), digits=0) for figure in FIGURES]


def _field_cell(side: Breakdown, path: str) -> str:
    return f"{side.fields[path]:.0%}" if path in side.fields else ""
