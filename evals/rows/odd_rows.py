"""A few odd rows cost a warning. Where half or more are odd, the fault is the file's, and it is refused."""

import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import dspy

from hmaw.errors import InputError

NAMED = 3  # The faults that a warning spells out.


@dataclass
class Count:
    """The rows that `leave_out` has left out."""

    total: int = 0


_count: ContextVar[Count | None] = ContextVar("hmaw_left_out", default=None)


def leave_out(faults: Sequence[str], kept: int) -> None:
    """Report the `faults`, each a sentence that names its row, of rows that are left out beside `kept` others."""
    if not faults:
        return
    if len(faults) >= kept:
        raise InputError(faults[0])
    if count := _count.get():
        count.total += len(faults)
    more = f" And so on, for {len(faults) - NAMED} more." if len(faults) > NAMED else ""
    warnings.warn(f"Left out {len(faults)} row(s). {' '.join(faults[:NAMED])}{more}", stacklevel=3)


@contextmanager
def counting() -> Iterator[Count]:
    """Count the rows that are left out within this block."""
    count = Count()
    token = _count.set(count)
    try:
        yield count
    finally:
        _count.reset(token)


def note_left_out(rows: Sequence[dspy.Example], count: int) -> None:
    """Share the `count` of rows that were left out among those that were kept, so that a sample has its part."""
    for row in rows:
        vars(row)["_left_out"] = count / len(rows)


def left_out_beside(rows: Iterable[dspy.Example]) -> int:
    """How many more rows there would be, had none been left out on loading."""
    return math.ceil(round(math.fsum(vars(row).get("_left_out", 0) for row in rows), 6))
