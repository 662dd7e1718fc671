"""Leave out faulty rows with a warning. If half of the rows or more are faulty, refuse the file."""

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
    """Warn of faulty rows, or refuse them if they are no fewer than those `kept`. Each fault names its row."""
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
    """Spread the `count` of rows left out over the rows kept, so that any sample carries its share."""
    for row in rows:
        vars(row)["_left_out"] = count / len(rows)


def left_out_beside(rows: Iterable[dspy.Example]) -> int:
    """Count the rows left out on loading that correspond to these rows."""
    return math.ceil(round(math.fsum(vars(row).get("_left_out", 0) for row in rows), 6))
