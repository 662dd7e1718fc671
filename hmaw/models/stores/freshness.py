"""Keep a verdict from resting on replies that were cached before its run: the model behind a name can change.

Each cached reply is stamped with the run that paid for it. A run that is cut short leaves its stamp in a file, so
that it can resume without paying again.
"""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from hmaw._context import Key
from hmaw._util.files import cache_dir

RESUMABLE_SECONDS = 24 * 3600

# Which cached replies this run may use. None allows all.
REPLIES = Key["Replies | None"]("hmaw_replies", None)


@dataclass
class Replies:
    """Which cached replies one run may use.

    Attributes:
        stamp: The mark on the replies that this run paid for.
        is_strict: Whether it may use only those replies.
        note: The file that keeps the stamp until the run finishes.
        has_older: Whether it has used a reply from before it began.
        is_finished: Set this to False where the run ends early with no exception, and should be resumable.
    """

    stamp: str
    is_strict: bool
    note: Path | None
    has_older: bool = False
    is_finished: bool = True
    _is_noted: bool = False

    def admits(self, stamp: str | None) -> bool:
        """Whether a cached reply with this stamp may be used."""
        if stamp == self.stamp:
            return True
        self.has_older = not self.is_strict
        return not self.is_strict

    def next_stamp(self) -> str:
        """Return the stamp for a new reply. The first call also writes it to `note`, so that the run can resume."""
        if self.note and not self._is_noted:
            self._is_noted = True
            with suppress(OSError):
                self.note.parent.mkdir(parents=True, exist_ok=True)
                self.note.write_text(self.stamp, encoding="ascii")
        return self.stamp


def current() -> Replies | None:
    return REPLIES.get()


@contextmanager
def fresh_replies(name: str | None = None, *, stamp: str | None = None, is_strict: bool = True) -> Iterator[Replies]:
    """Use no reply that was cached before this block. A block inside a strict one shares that one's stamp.

    Args:
        name: A file name for the run. For a day, a block of the same name resumes one that did not finish.
        stamp: The stamp of an earlier block, whose replies count as this one's.
        is_strict: If False, older replies are used, and `has_older` says so.
    """
    if (outer := current()) and outer.is_strict:
        yield outer
        return
    note = None if name is None else cache_dir() / "unfinished" / name
    resumed = _stamp_in(note)
    replies = Replies(resumed or stamp or uuid.uuid4().hex, is_strict, note, _is_noted=bool(resumed))
    with REPLIES.set(replies):
        yield replies
    if note and replies.is_finished:
        with suppress(OSError):
            note.unlink()


def _stamp_in(note: Path | None) -> str | None:
    with suppress(OSError, ValueError):
        if note and time.time() - note.stat().st_mtime < RESUMABLE_SECONDS:
            return note.read_text(encoding="ascii")
    return None
