"""What the commands print. Users' and models' text is never read as markup."""

import json
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hmaw import tracking
from hmaw._util.progress import duration, say
from hmaw._util.text import printable, to_json

if TYPE_CHECKING:
    from hmaw.evals import Comparison, Evaluation


def print_json(result: Any) -> None:
    print(json.dumps(to_json(result), indent=2))


def print_result(result: Any, as_json: bool) -> None:
    if as_json:
        print_json(result.to_dict())
    else:
        print_text(str(result))


def print_text(text: str) -> None:
    """Print a report, with control characters spelled out. A pipe may end in a terminal too, as a CI log does."""
    print(printable(text))


def print_exactly(text: str) -> None:
    """Print an answer or a prompt: exactly into a pipe, and with control characters spelled out in a terminal."""
    print(printable(text) if sys.stdout.isatty() else text)


def print_scores(rows: Iterable[tuple[str, str, str]]) -> None:
    table = Table("", "Score", "95% interval", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column in table.columns[1:]:
        column.justify = "right"
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console().print(table)
    print()


def print_report(report: "Evaluation | Comparison", names: Sequence[str]) -> None:
    from hmaw.evals.reports.comparison import Comparison
    from hmaw.evals.reports.evaluation import details_text
    from hmaw.evals.reports.wording import rows_text, seen_text

    sides = list(zip(names, [report.team, report.against] if isinstance(report, Comparison) else [report], strict=True))
    rows = [score_row(name, side.score, side.ci, report.is_share) for name, side in sides]
    if isinstance(report, Comparison):
        rows.append(gain_row(report.gain, report.gain_ci, report.is_share))
    print_scores(rows)
    for name, side in sides:
        if details := details_text(side):
            print_text(f"{name}: {details}.")
        opening = f"{name}: " if len(sides) > 1 else ""
        if by_class := str(side.breakdown):
            print_text(opening + by_class)
        print_unreadable(side, opening)
    if isinstance(report, Comparison):
        print_failures(report.team, f"{names[0]}: ", report.against)
    else:
        print_failures(report)
    print(f"On {rows_text(report)}. {seen_text(report)}".rstrip())
    for note in report.notes:
        print_text(note)
    print(f"Spent {report.usage}, in {duration(report.seconds)}.")


def print_failures(report: "Evaluation", opening: str = "", against: "Evaluation | None" = None) -> None:
    from hmaw.evals.reports.sections import failures_of

    if text := str(failures_of(report, against)):
        print_text(opening + text)


def print_unreadable(report: "Evaluation", opening: str = "") -> None:
    from hmaw.evals.running.unreadable import unreadable_text

    if text := unreadable_text(report.rows):
        print_text(opening + text)


def score_row(name: str, score: float, interval: tuple[float, float], is_share: bool = True) -> tuple[str, str, str]:
    """Scores from 0 to 1 are shown as percentages, and those on any other scale as they are."""
    form = ".1%" if is_share else ".4g"
    return name, f"{score:{form}}", f"{interval[0]:{form}} to {interval[1]:{form}}"


def gain_row(gain: float, interval: tuple[float, float], is_share: bool = True) -> tuple[str, str, str]:
    if not is_share:
        return "Gain", f"{gain:+.4g}", f"{interval[0]:+.4g} to {interval[1]:+.4g}"
    return "Gain, in points", f"{100 * gain:+.1f}", f"{100 * interval[0]:+.1f} to {100 * interval[1]:+.1f}"


def say_where_tracked(run_id: str | None) -> None:
    if run_id is not None:
        say(f"Recorded as MLflow run {run_id}. Open it {_where_to_look()}")


@contextmanager
def running(traced: bool = False, keep_identifiers: bool = False) -> Iterator[None]:
    """Wrap a team's run. Whatever its tools or its framework print goes to standard error."""
    import dspy

    if traced:
        say(f"Tracing to MLflow. Open it {_where_to_look()}")
    tracing = tracking.trace(keep_identifiers=keep_identifiers) if traced else nullcontext()
    # DSPy's history would keep the last 10,000 requests and their replies, which no command reads.
    with tracing, dspy.context(disable_history=True), redirect_stdout(sys.stderr):
        yield


def _where_to_look() -> str:
    uri = tracking.tracking_uri()
    scheme, _, rest = uri.partition("://")
    if "@" in rest:  # The address holds a password.
        return "in the store that MLFLOW_TRACKING_URI names"
    return f"at {uri}" if scheme in ("http", "https") else f"with: mlflow ui --backend-store-uri {shlex.quote(uri)}"
