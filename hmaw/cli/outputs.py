"""The files that commands write. A run that fell short never replaces the file of an earlier one."""

import shutil
from collections.abc import Callable, Iterable
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hmaw._util.files import write_atomically
from hmaw._util.progress import say

if TYPE_CHECKING:
    from hmaw.evals import Comparison, Evaluation
    from hmaw.evals.reports.render.page import Page


class Shortfall(NamedTuple):
    """Why a run's files may be worse than an earlier run's, and the word that marks them in their names."""

    reason: str
    mark: str = "partial"


def shortfall_of(report: "Evaluation | Comparison") -> Shortfall | None:
    from hmaw.evals.reports.base import why_incomplete
    from hmaw.evals.reports.evaluation import Evaluation

    if reason := why_incomplete(report):
        return Shortfall(reason)
    side = report if isinstance(report, Evaluation) else report.team
    if side.unreadable == side.n and not side.score:
        return Shortfall("no row had a readable answer")
    return None


def shortfall_from_losses(lost: int, rows: int) -> Shortfall | None:
    from hmaw.evals.reports.base import too_many_lost

    reason = too_many_lost(lost, rows)
    return Shortfall(reason) if reason else None


def is_taken(path: Path) -> bool:
    """Whether there is a file at `path` that holds something to lose."""
    return path.is_file() and path.stat().st_size > 0


def write(writer: Callable[[Path], None], path: Path, shortfall: Shortfall | None) -> Path:
    """Write to `path`, or to a free name beside it if it is taken and this run fell short."""
    path = path.expanduser()
    if shortfall and is_taken(path):
        say(f"Left {path} as it was, because {shortfall.reason}.")
        path = path.with_stem(f"{path.stem}.{shortfall.mark}")
        if is_taken(path):
            path = _numbered(path, first=2)
    writer(path)
    say(f"Wrote {path}.")
    return path


def write_reports(report: "Page", paths: Iterable[Path] | None, shortfall: Shortfall | None = None) -> None:
    for path in paths or ():
        write(report.write, path, shortfall)


def set_aside(path: Path, stem: str) -> None:
    """Rename an earlier run's file to `stem` and the first free number, so that it cannot pass for this run's."""
    free = _numbered(path.with_stem(stem), first=1)
    path.rename(free)
    say(f"Moved an earlier run's {path} to {free}.")


def replace_keeping_copy(path: Path, text: str) -> None:
    """Write `text`, after copying any different file at `path`. It is not moved, as a server may be reading it."""
    if is_taken(path) and path.read_bytes() != text.encode():
        free = _numbered(path.with_stem(f"{path.stem}.replaced"), first=1)
        shutil.copy2(path, free)
        say(f"Kept the earlier {path} as {free}.")
    write_atomically(path, text)


def _numbered(path: Path, first: int) -> Path:
    names = (path.with_stem(f"{path.stem}-{number}") for number in count(first))
    return next(name for name in names if not name.exists())
