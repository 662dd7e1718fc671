"""The reports' charts. They are Matplotlib figures, made without pyplot, so they open no window."""

import io
import math
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, PercentFormatter

from hmaw._util.text import clip, printable
from hmaw.stats import Interval

Curve = Sequence[Sequence[float]]

GREY = "#9aa5b1"
# The counts share no factor, so 104 series each get their own pair. Shapes tell them apart in grey too.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#1c2530")
_MARKERS = ("o", "s", "^", "D", "v", "P", "X", "<", ">", "p", "h", "d", "*")
_STYLE: Any = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_EDITABLE_TEXT: Any = {"svg.fonttype": "none", "pdf.fonttype": 42, "ps.fonttype": 42}
_LEGEND_ROWS = 24  # Before it may take a second column.


class Chart(Figure):
    """A figure whose files keep their text as text, and that a notebook shows without pyplot."""

    def savefig(self, *values: Any, **options: Any) -> None:
        with matplotlib.rc_context(_EDITABLE_TEXT):
            super().savefig(*values, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(drawing := io.BytesIO(), format="png", dpi=110)
        return drawing.getvalue()


class Point(NamedTuple):
    """`kind` is a remark, such as "recommended". Points on "fewer rows" are grey and unnamed."""

    name: str
    x: Any
    y: float
    ci: Interval
    kind: str = ""


def score_against_cost(points: Sequence[Point], unit: str, is_share: bool = True) -> Figure:
    """Plot score against cost, with a distinct marker for each point, and the names in a legend."""
    with _axes() as axes:
        if minor := [point for point in points if point.kind == "fewer rows"]:
            _draw(axes, minor, "tried on fewer rows", {"color": GREY, "marker": "."})
        for place, point in enumerate(point for point in points if point.kind != "fewer rows"):
            is_chosen = point.kind == "recommended"
            look = _look(place) | ({"markerfacecolor": None} if is_chosen else {})
            _draw(axes, [point], point.name + " (recommended)" * is_chosen, look)
        costs = [point.x for point in points]
        if costs and 0 < 8 * min(costs) <= max(costs):
            axes.set_xscale("log")
            steps = (1, 2, 5) if max(costs) < 100 * min(costs) else (1,)
            axes.xaxis.set(major_locator=LogLocator(subs=steps), minor_formatter=NullFormatter())
        else:
            axes.set_xlim(0, 1.08 * max(costs, default=0) or 1)
            axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.set(xlabel=f"{unit} for one query", ylabel="Score, with its 95% interval")
        return _finished(axes, is_share)


def gains_by(points: Sequence[Point], factor: str, is_share: bool = True) -> Figure:
    """Plot gains against a factor, with a series for each name. In a category, the series stand side by side."""
    values, names = (list(dict.fromkeys(getattr(point, key) for point in points)) for key in ("x", "name"))
    is_number, scale = all(isinstance(value, int | float) for value in values), 100 if is_share else 1
    with _axes() as axes:
        for place, name in enumerate(names):
            shift = 0.6 * ((place + 0.5) / len(names) - 0.5)
            own = [
                Point(name, x if is_number else values.index(x) + shift, scale * y, (scale * low, scale * high))
                for series, x, y, (low, high), _ in points
                if series == name
            ]
            own.sort(key=lambda point: point.x)
            _draw(axes, own, name, _look(place) | {"linestyle": "-" if is_number else "none"})
        axes.axhline(0, color=GREY, linewidth=1, zorder=0)
        if not is_number:
            _name_columns(axes, values)
            axes.set_xlim(-0.5, len(values) - 0.5)
        elif (max(values) - min(values)) / 16 <= min((b - a for a in values for b in values if b > a), default=0):
            axes.set_xticks(sorted(values))
        axes.set(xlabel=factor, ylabel=f"Gain{', in points' * is_share}, with its 95% interval")
        return _finished(axes, is_share=False)


def heat_map(gains: Mapping[tuple[str, str], tuple[float, bool]]) -> Figure:
    """Draw gains, given as {(row, column): (gain, is_noise)}. Those that noise explains are in brackets."""
    rows, columns = (
        {name: place for place, name in enumerate(dict.fromkeys(names))} for names in zip(*gains, strict=True)
    )
    grid = [[100 * gains.get((row, column), (math.nan,))[0] for column in columns] for row in rows]
    limit = max(10.0, *(abs(100 * gain) for gain, _ in gains.values()))
    with _axes(width=4.5 + 0.7 * len(columns), height=1.4 + 0.32 * len(rows)) as axes:
        image = axes.imshow(grid, cmap="RdBu", vmin=-limit, vmax=limit, aspect="auto", interpolation="none")
        for (row, column), (gain, is_noise) in gains.items():
            text, colour = f"{100 * gain:+.1f}", "white" if abs(100 * gain) > 0.6 * limit else "black"
            words = {"ha": "center", "va": "center", "color": colour, "weight": "normal" if is_noise else "bold"}
            axes.text(columns[column], rows[row], f"({text})" if is_noise else text, **words)
        _name_columns(axes, list(columns))
        axes.set_yticks(range(len(rows)), [clip(_label(row), 50) for row in rows])
        axes.figure.colorbar(image, label="Gain, in points", aspect=max(6, 1.5 * len(rows)))
        return axes.figure


def curves(
    series: Mapping[str, Curve] | Iterable[tuple[str, Curve]], others: Curve = (), is_share: bool = True
) -> Figure:
    """Plot each search's best validation score against calls, and any `others` tried. A name has one style."""
    places: dict[str, int] = {}
    with _axes() as axes:
        for name, curve in series.items() if isinstance(series, Mapping) else series:
            label = None if name in places else _label(name)
            look = _look(places.setdefault(name, len(places))) | {"markersize": 5}
            axes.step([x for x, _ in curve], [y for _, y in curve], where="post", label=label, linewidth=1.2, **look)
        if others:
            axes.plot(*zip(*others, strict=True), "o", color=GREY, markersize=4, label="other candidates")
        axes.set(xlabel="Calls", ylabel="Score on the validation rows")
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        return _finished(axes, is_share)


@contextmanager
def _axes(width: float = 4.6, height: float = 3.3) -> Iterator[Any]:
    with matplotlib.rc_context(_STYLE):
        yield Chart((width, height), layout="constrained").subplots()


def _look(place: int) -> dict[str, Any]:
    """Return a series' colour and marker. Markers are hollow, so that overlapping points all show."""
    colour, marker = _COLOURS[place % len(_COLOURS)], _MARKERS[place % len(_MARKERS)]
    return {"color": colour, "marker": marker, "markersize": 7, "markerfacecolor": "none", "markeredgewidth": 1.3}


def _draw(axes: Any, points: Sequence[Point], name: str, look: Mapping[str, Any]) -> None:
    errors = [
        [max(0.0, point.y - point.ci[0]) for point in points],
        [max(0.0, point.ci[1] - point.y) for point in points],
    ]
    style = {"linestyle": "none", "linewidth": 1.2, "elinewidth": 0.7, "capsize": 3, **look}
    _, caps, bars = axes.errorbar(
        [each.x for each in points], [each.y for each in points], errors, label=_label(name), **style
    )
    for part in (*caps, *bars):
        part.set_alpha(0.55)


def _name_columns(axes: Any, values: Sequence[Any]) -> None:
    labels = [clip(_label(value), 30) for value in values]
    is_crowded = len(labels) * max(map(len, labels)) > 36
    slant = {"rotation": 35 if len(labels) <= 12 else 90, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(len(labels)), labels, **(slant if is_crowded else {}))


def _finished(axes: Any, is_share: bool) -> Figure:
    """Put the legend beside the plot, and make the figure large enough for both."""
    if is_share:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    handles, labels = axes.get_legend_handles_labels()
    if handles:
        marks = [handle[0] if isinstance(handle, tuple) else handle for handle in handles]  # Without the error bars.
        columns = math.ceil(math.sqrt(len(labels) / _LEGEND_ROWS))
        wrapped = [textwrap.fill(label, 44) for label in labels]
        legend = axes.figure.legend(marks, wrapped, loc="outside right upper", ncols=columns)
        box = legend.get_window_extent().transformed(axes.figure.dpi_scale_trans.inverted())
        width, height = axes.figure.get_size_inches()
        axes.figure.set_size_inches(width + box.width, max(height, box.height + 0.2))
    return axes.figure


def _label(text: Any) -> str:
    return clip(printable(" ".join(str(text).split())), 88).lstrip("_")  # Matplotlib hides a label that begins so.
