"""The confirmations that failed on the same rows, so that trying again and again cannot buy a false gain.

A first try leaves a tenth of its level unspent, and the later ones share that. Only hashes are stored.
"""

import json
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hmaw._util.files import data_dir

SPARE_SHARE = 0.1
SAME_ROWS = 0.5  # The share of today's rows that an earlier try must have kept back, to count.


class Try(NamedTuple):
    """A failed confirmation: hashes of its two teams, of their scores, and of the rows that it kept back."""

    subject: str
    scores: str
    rows: list[str]


class Tries:
    """Those of one seed, model and metric, which `name` stands for, on these `rows`. With no name, none are counted."""

    def __init__(self, name: str | None, rows: frozenset[str]) -> None:
        self._path = None if name is None else data_dir() / "tries" / f"{name}.jsonl"
        self._rows = rows
        self._earlier = [each for each in _read(self._path) if len(rows & set(each.rows)) >= SAME_ROWS * len(rows)]

    def number(self, subject: str, scores: str | None = None) -> int:
        """Return this try's number, from 1. One that repeats an earlier try, score for score, has that one's.

        Before the `scores` are known, any try of the same teams is taken for such a one.
        """
        for number, each in enumerate(self._earlier, 1):
            if each.subject == subject and scores in (None, each.scores):
                return number
        return len(self._earlier) + 1

    def add(self, subject: str, scores: str) -> None:
        if self._path is None or self.number(subject, scores) <= len(self._earlier):
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a", encoding="utf-8") as file:
                file.write("\n" + json.dumps(Try(subject, scores, sorted(self._rows))))
        except OSError as error:
            warnings.warn(f"Later tries cannot allow for this one: {self._path}: {error.strerror}.", stacklevel=2)


def share_of(number: int) -> float:
    """The share of the level for the try of this number. Those after the first add up to `SPARE_SHARE`."""
    return 1.0 if number == 1 else SPARE_SHARE / (number * (number - 1))


def _read(path: Path | None) -> Iterator[Try]:
    """Read the recorded tries, skipping any line that a killed run left incomplete."""
    with suppress(OSError):
        for line in path.read_bytes().splitlines() if path else ():
            with suppress(TypeError, ValueError):
                yield Try(*json.loads(line))
