"""A long run's own record of what it sent and received, from which a killed run resumes without paying again."""

import json
import threading
import warnings
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, BinaryIO

from hmaw._context import Key
from hmaw.models.prices import tokens_of
from hmaw.models.stores.cache import Reply, unpack
from hmaw.usage import Usage


class Journal:
    """A run's replies and spending. Each entry is written to `file`, as a line of JSON, before the run goes on.

    Attributes:
        spent: The usage that the `earlier` lines record.
        reused: The part of `spent` whose replies this run has reused. `on_reuse` is told of each addition.
        unanswered: The requests that were sent and got no reply, the earlier ones included.
        failing_streak: The requests that this run has sent since its last reply.
        damaged: How many of the `earlier` lines could not be read, and are left out.
        faulty: The keys of bad replies. A killed run needs them, to take the same path again.
    """

    def __init__(self, file: BinaryIO | None = None, earlier: Iterable[bytes] = ()) -> None:
        self.spent = self.reused = Usage()
        self.on_reuse: Callable[[Usage], None] = lambda _: None
        self.unanswered = self.failing_streak = self.damaged = 0
        self.faulty: set[str] = set()
        self._file = file
        self._lock = threading.Lock()
        self._replies: dict[str, Reply | None] = {}
        for line in earlier:
            try:
                self._read(json.loads(line))
            except json.JSONDecodeError:
                is_torn = line.startswith(b"{") and not line.endswith(b"\n")  # The process died while it wrote this.
                self.damaged += not is_torn
            except (AttributeError, LookupError, TypeError, ValueError):
                self.damaged += 1
        self._unused = set(self._replies)

    def __len__(self) -> int:
        return len(self._replies)

    def applied(self) -> AbstractContextManager[None]:
        return JOURNAL.set(self)

    def get(self, key: str) -> Reply | None:
        reply = self._replies.get(key)
        if key in self._unused:
            self._unused.discard(key)
            if reply is not None:
                self._reuse(replace(tokens_of(*unpack(reply)), calls=1))
        return reply

    def put(self, key: str, reply: Reply) -> None:
        self._replies[key] = reply
        self._write({"replies": {key: reply}})

    def charge(self, usage: Usage) -> None:
        if not usage.cache_hits:
            self._count(usage)
            self.failing_streak = self.failing_streak + usage.calls if usage.calls else 0
            self._write({"usage": vars(usage)})

    def erase_faulty(self) -> None:
        """Erase the bad replies after a run has failed, since they may be why it failed."""
        self._write({"replies": dict.fromkeys(self.faulty.copy())})

    def close(self) -> None:
        """Stop writing. A request that was abandoned may yet return."""
        with self._lock:
            self._file = None

    def _reuse(self, usage: Usage) -> None:
        with self._lock:
            self.reused += usage
        self.on_reuse(usage)

    def _read(self, entry: dict[str, Any]) -> None:
        if not entry.keys() <= {"usage", "replies"}:
            raise ValueError("The entry is of no known kind.")
        if "usage" in entry:
            usage = Usage(**entry["usage"])
            self.spent += usage
            self._count(usage)
        for key, reply in entry.get("replies", {}).items():
            if reply is not None:
                unpack(reply)
            self._replies[key] = reply

    def _count(self, usage: Usage) -> None:
        """A request is charged as one call when it is sent, and as its tokens alone when it is answered."""
        self.unanswered = max(0, self.unanswered + (usage.calls or -1))

    def _write(self, entry: dict[str, Any]) -> None:
        with self._lock:
            try:
                if self._file:
                    self._file.write(b"\n" + json.dumps(entry).encode())
            except OSError as error:
                self._file = None
                warnings.warn(f"The run goes on, but cannot be resumed from here: {error.strerror}.", stacklevel=2)


# The record from which a long run resumes.
JOURNAL = Key["Journal | None"]("hmaw_journal", None)


def current() -> Journal | None:
    return JOURNAL.get()
