"""The reports' charts. They are Matplotlib figures, made without pyplot, so they open no window."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from hmaw._util.text import clip, printable
from hmaw.stats import Interval

BLUE, GREY, ORANGE = "#2563a8", "#9aa5b1", "#d9730d"
_LOOKS = {"recommended": ORANGE, "optimised": ORANGE, "fewer rows": GREY}
_STYLE: Any = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
MOST_LABELS = 12


class Point(NamedTuple):
    """Points of one `kind` share a colour."""

    name: str
    x: float
    y: float
    ci: Interval
    kind: str = ""


def score_against_cost(points: Sequence[Point], unit: str) -> Figure:
    """The first points are numbered, and named beside the plot, where names cannot overlap."""
    with _axes(height=4.2, width=9) as axes:
        for number, point in reversed(list(enumerate(points, 1))):
            colour, x = _LOOKS.get(point.kind, BLUE), point.x * (1 + 0.03 * _rank_at_cost(points, number - 1))
            axes.errorbar(x, point.y, _errors(point), fmt="o", color=colour, elinewidth=1, alpha=0.9, markersize=5)
            if number <= MOST_LABELS:
                axes.annotate(str(number), (x, point.y), (4, 3), textcoords="offset points", color="#1c2530")
                note = f", {point.kind}" if point.kind in _LOOKS else ""
                label = f"{number}. {_label(point.name)}{note}"
                place = 1.03, 1.04 - number / (MOST_LABELS + 1)
                axes.text(*place, label, transform=axes.transAxes, color=colour if colour != GREY else "#66717e")
        if points and 0 < 8 * min(point.x for point in points) <= max(point.x for point in points):
            axes.set_xscale("log")
            axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
        else:
            axes.set_xlim(left=0)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.set(xlabel=f"{unit} for one query", ylabel="Score, with its 95% interval")
        return axes.figure


def gains_by(points: Sequence[Point], factor: str) -> Figure:
    """A point's `name` is the factor's value, and its `kind` is its series."""
    values, kinds = (list(dict.fromkeys(getattr(point, key) for point in points)) for key in ("name", "kind"))
    with _axes(height=3, width=6) as axes:
        for place, kind in enumerate(kinds):
            own, shift = [point for point in points if point.kind == kind], 0.08 * (place - (len(kinds) - 1) / 2)
            errors = [[100 * _errors(point)[side][0] for point in own] for side in (0, 1)]
            xs = [values.index(point.name) + shift for point in own]
            axes.errorbar(xs, [100 * point.y for point in own], errors, fmt="o-", label=_label(kind), linewidth=1)
        axes.axhline(0, color=GREY, linewidth=1)
        axes.set_xticks(range(len(values)), map(_label, values))
        axes.set(xlabel=factor.capitalize(), ylabel="Mean gain, in points", xlim=(-0.5, len(values) - 0.5))
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
        return axes.figure


def heat_map(gains: Mapping[tuple[str, str], tuple[float, bool]]) -> Figure:
    """Each gain by its row and column, and whether noise explains it. Those it does stand in brackets."""
    rows, columns = (list(dict.fromkeys(key[side] for key in gains)) for side in (0, 1))
    grid = [[100 * gains.get((row, column), (float("nan"),))[0] for column in columns] for row in rows]
    limit = max(10.0, *(abs(100 * gain) for gain, _ in gains.values()))
    with _axes(height=1.2 + 0.32 * len(rows), width=min(10, 4.5 + 0.9 * len(columns))) as axes:
        image = axes.imshow(grid, cmap="RdBu", vmin=-limit, vmax=limit, aspect="auto", interpolation="none")
        for (row, column), (gain, is_noise) in gains.items():
            text, colour = f"{100 * gain:+.1f}", "white" if abs(100 * gain) > 0.6 * limit else "black"
            words = {"ha": "center", "va": "center", "color": colour, "weight": "normal" if is_noise else "bold"}
            axes.text(columns.index(column), rows.index(row), f"({text})" if is_noise else text, **words)
        axes.set_xticks(range(len(columns)), map(_label, columns), rotation=20 * (len(columns) > 4))
        axes.set_yticks(range(len(rows)), map(_label, rows))
        axes.figure.colorbar(image, label="Gain, in points", aspect=max(6, 1.5 * len(rows)))
        return axes.figure


def curves(series: Mapping[str, Sequence[Sequence[float]]], others: Sequence[Sequence[float]] = ()) -> Figure:
    """Each search's best validation score by its calls, and the scores of any `others` that it tried."""
    with _axes(height=3, width=6 + 3 * (len(series) > 1)) as axes:
        for place, (name, curve) in enumerate(series.items()):
            label = _label(name) if place < MOST_LABELS else None
            axes.step(*zip(*curve, strict=True), "o-", where="post", label=label, markersize=4, linewidth=1.2)
        if others:
            axes.plot(*zip(*others, strict=True), "o", color=GREY, markersize=4, label="other candidates")
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.set(xlabel="Calls", ylabel="Score on the validation rows")
        axes.set_xlim(left=0)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
        return axes.figure


@contextmanager
def _axes(height: float, width: float) -> Iterator[Any]:
    with matplotlib.rc_context(_STYLE):
        yield Figure((width, height), layout="constrained").subplots()


def _errors(point: Point) -> list[list[float]]:
    return [[max(0.0, point.y - point.ci[0])], [max(0.0, point.ci[1] - point.y)]]


def _rank_at_cost(points: Sequence[Point], place: int) -> int:
    """Points at one cost are set a little apart."""
    return sum(point.x == points[place].x for point in points[:place])


def _label(text: str) -> str:
    return clip(printable(" ".join(str(text).split())), 60).lstrip("_")  # Matplotlib hides a label that begins so.
