"""Scores, gains and the cost of a query, as text and as a table."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any, Protocol

from hmaw import stats
from hmaw.evals.reports.render.table import Table
from hmaw.evals.running.outcome import Outcome
from hmaw.usage import Usage, dollars


class Scored(Protocol):
    @property
    def score(self) -> float: ...

    @property
    def ci(self) -> stats.Interval: ...


class Evaluated(Scored, Protocol):
    """What tables and sections read of an `Evaluation`, which is itself built from them."""

    n: int
    rows: list[Outcome]

    @property
    def is_share(self) -> bool: ...

    @property
    def top(self) -> float: ...


def share_text(share: float, interval: stats.Interval, digits: int = 1) -> str:
    """Format a share and its interval, as in "62.5% (48.1 to 75.0)"."""
    return f"{share:.{digits}%} ({100 * interval[0]:.{digits}f} to {100 * interval[1]:.{digits}f})"


def score_text(evaluation: Scored, is_share: bool = True) -> str:
    """Format a score and its interval: as percentages if scores are from 0 to 1, or else as they are."""
    low, high = evaluation.ci
    if not (is_share and getattr(evaluation, "is_share", True)):
        return f"{evaluation.score:.4g} ({low:.4g} to {high:.4g})"
    return share_text(evaluation.score, evaluation.ci)


def gain_text(gain: float, interval: stats.Interval, unit: str = " points", is_share: bool = True) -> str:
    if not is_share:
        return f"{gain:+.4g} ({interval[0]:+.4g} to {interval[1]:+.4g})"
    return f"{100 * gain:+.1f}{unit} ({100 * interval[0]:+.1f} to {100 * interval[1]:+.1f})"


def scores_table(sides: Mapping[str, Evaluated], gain: float = 0.0, gain_ci: stats.Interval | None = None) -> Table:
    """Tabulate each side's score and cost. `gain` is that of the last side over the first."""
    last = list(sides)[-1] if gain_ci else None
    worth = {name: per_query(side.rows) for name, side in sides.items()}
    is_share = all(side.is_share for side in sides.values())
    columns: dict[str, Callable[[str], Any]] = {"": str, "Score": lambda name: score_text(sides[name], is_share)}
    if gain_ci:
        heading = "Gain, in points" if is_share else "Gain"
        columns[heading] = lambda name: gain_text(gain, gain_ci, "", is_share) if name == last else ""
    columns |= {
        "Rows": lambda name: sides[name].n,
        "Calls a query": lambda name: f"{worth[name]['calls']:.1f}",
        "Tokens a query": lambda name: f"{worth[name]['tokens']:,.0f}",
    }
    if any(each["cost"] for each in worth.values()):
        columns["Cost a query"] = lambda name: (
            "unknown" if worth[name]["cost"] is None else dollars(worth[name]["cost"])
        )
    seconds = {name: seconds_per_query(side.rows) for name, side in sides.items()}
    if any(seconds.values()):
        columns["Seconds a query"] = lambda name: "not timed" if seconds[name] is None else f"{seconds[name]:.1f}"
    records = [
        {"name": name, "score": side.score, "ci": side.ci, "n": side.n, **worth[name]}
        | ({"gain": gain, "gain_ci": gain_ci} if name == last else {})
        for name, side in sides.items()
    ]
    return Table.of(sides, columns, records)


def per_query(rows: Sequence[Outcome]) -> dict[str, Any]:
    """Return the mean `calls`, `tokens` and `cost` of a finished row, as they would be with an empty cache."""
    finished = [row.worth for row in rows if not row.is_lost]
    total, count = sum(finished, Usage()), len(finished) or 1
    tokens = total.input_tokens + total.output_tokens
    return {"calls": total.calls / count, "tokens": tokens / count, "cost": total.cost and total.cost / count}


def seconds_per_query(rows: Sequence[Outcome]) -> float | None:
    """Return the mean time of the rows that used no cached reply."""
    timed = [row.transcript for row in rows if row.transcript and not (row.usage.cache_hits or row.is_lost)]
    spans = [max(turn.started + turn.seconds for turn in run) - min(turn.started for turn in run) for run in timed]
    return fmean(spans) if spans else None
