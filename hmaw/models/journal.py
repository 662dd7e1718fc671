"""A long run's own record of what it sent and received, from which a killed run resumes without paying again."""

import json
import threading
import warnings
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any, BinaryIO

from hmaw import _context
from hmaw.models.cache import Reply
from hmaw.usage import Usage


class Journal:
    """Replies by key, and a ledger. Each entry is a line of JSON, in `file` before the run goes on.

    Attributes:
        spent: What the `earlier` lines say was sent.
        faulty: The keys of bad replies. A killed run needs them, to take the same path again.
    """

    def __init__(self, file: BinaryIO | None = None, earlier: Iterable[bytes] = ()) -> None:
        self.spent = Usage()
        self._file, self._lock = file, threading.Lock()
        self._replies: dict[str, Reply | None] = {}
        self.faulty: set[str] = set()
        for line in earlier:
            try:
                entry = json.loads(line)
                self.spent += Usage(**entry.get("usage", {}))
                self._replies |= entry.get("replies", {})
            except (AttributeError, TypeError, ValueError):
                continue  # The process died while it wrote this line.

    def __len__(self) -> int:
        return len(self._replies)

    def applied(self) -> AbstractContextManager[None]:
        return _context.JOURNAL.set(self)

    def get(self, key: str) -> Reply | None:
        return self._replies.get(key)

    def put(self, key: str, reply: Reply) -> None:
        self._replies[key] = reply
        self._write({"replies": {key: reply}})

    def charge(self, usage: Usage) -> None:
        if not usage.cache_hits:
            self._write({"usage": vars(usage)})

    def erase_faulty(self) -> None:
        """After a run has failed, perhaps because of them."""
        self._write({"replies": dict.fromkeys(self.faulty.copy())})

    def close(self) -> None:
        """Stop writing. A request that was abandoned may yet return."""
        with self._lock:
            self._file = None

    def _write(self, entry: dict[str, Any]) -> None:
        with self._lock:
            try:
                if self._file:
                    self._file.write(b"\n" + json.dumps(entry).encode())
            except OSError as error:
                self._file = None
                warnings.warn(f"The run goes on, but cannot be resumed from here: {error.strerror}.", stacklevel=2)


def current() -> Journal | None:
    return _context.JOURNAL.get()
