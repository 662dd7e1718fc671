"""Collect the turns of a run, wherever in a team they are taken."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

from hmaw import _context
from hmaw.transcript import Turn, describe_failure


@dataclass(frozen=True)
class Recording:
    """One stretch of a run: the whole of it, a nested team's part, or one branch of a fan-out.

    Attributes:
        names: Each agent's name within the outermost program, by the agent's identity or its lineage.
        reads: The turns that were handed to this stretch.
        briefing: What every agent in this stretch is told, after its inputs.
    """

    names: Mapping[Hashable, str]
    reads: tuple[str, ...] = ()
    briefing: str = ""
    turns: list[Turn] = field(default_factory=list)
    _rounds: Counter[str] = field(default_factory=Counter)
    _lock: Any = field(default_factory=threading.Lock)

    def next_round(self, agent: str) -> int:
        with self._lock:
            self._rounds[agent] += 1
            return self._rounds[agent]

    def add(self, turn: Turn) -> None:
        self.turns.append(turn)
        if watcher := _context.WATCHER.get():
            watcher(turn)

    def branch(self, reads: tuple[str, ...] = (), briefing: str = "") -> "Recording":
        """A stretch within this one, with its own list of turns. It hears this one's briefing too."""
        reads = tuple(dict.fromkeys(self.reads + reads)) if self.briefing else reads or self.reads
        briefing = "\n\n".join(filter(None, [self.briefing, briefing]))
        return Recording(self.names, reads, briefing, [], self._rounds, self._lock)

    def applied(self) -> AbstractContextManager[None]:
        return _context.RECORDING.set(self)


@contextmanager
def record(
    names: Callable[[], Mapping[Hashable, str]], reads: tuple[str, ...] = (), briefing: str = ""
) -> Iterator[Recording]:
    """Record a stretch of the current run, or begin a run whose agents have `names`."""
    outer = _context.RECORDING.get()
    recording = outer.branch(reads, briefing) if outer else Recording(names(), reads, briefing)
    try:
        with recording.applied():
            yield recording
    finally:
        if outer:
            outer.turns.extend(recording.turns)


@dataclass
class Call:
    """One call of a team, from outside any other. `started` is in seconds since the epoch."""

    team: str
    inputs: dict[str, Any]
    started: float
    turns: list[Turn] = field(default_factory=list)
    outputs: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    seconds: float = 0.0
    reply_id: str | None = field(default_factory=_context.REPLY_ID.get)


observers: dict[str, Callable[[Call], None]] = {}  # For the whole process, so that they see a plain thread's calls too.


@contextmanager
def observed(team: str, inputs: dict[str, Any]) -> Iterator[Call]:
    """Tell the `observers` of this call once it has ended, however it ends, unless it is a part of another."""
    call, is_outermost = Call(team, inputs, time.time()), _context.RECORDING.get() is None
    try:
        yield call
    except BaseException as failure:
        call.error = describe_failure(failure)
        raise
    finally:
        call.seconds = time.time() - call.started
        for observer in list(observers.values()) if is_outermost else ():
            observer(call)


@contextmanager
def watch(watcher: Callable[[Turn], None]) -> Iterator[None]:
    """Call `watcher` with each turn as it ends."""
    with _context.WATCHER.set(watcher):
        yield
