"""Progress on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from hmaw._util.text import printable

LOG_EVERY_SECONDS = 30


def is_wanted(progress: bool | None) -> bool:
    """Whether to show progress. The default is to show it only in a terminal or a notebook."""
    if progress is not None:
        return progress
    console = Console(stderr=True)
    return console.is_terminal or console.is_jupyter


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"


@contextmanager
def counter(title: str, total: int, shown: bool) -> Iterator[Callable[[], None]]:
    """Yield a function to call as each of `total` steps ends. A terminal gets a bar, and others a line at times."""
    if not shown:
        yield lambda: None
        return
    console = Console(stderr=True)
    live = console.is_terminal and not console.is_jupyter  # A notebook would need ipywidgets.
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task = bar.add_task(title, total=total)
    started = logged = time.monotonic()

    def advance() -> None:
        nonlocal logged
        bar.advance(task)
        now, done = time.monotonic(), bar.tasks[0].completed
        if not live and done < total and now - logged > LOG_EVERY_SECONDS:
            logged = now
            # Steps run side by side, so the first few say little about the pace.
            left = f", about {duration((now - started) / done * (total - done))} left" if done >= 16 else ""
            say(f"{title}: {done:.0f} of {total}{left}")

    if live:
        with bar:
            yield advance
    else:
        yield advance
