"""Collect the turns of a run, wherever in a team they are taken."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from hmaw._context import Key
from hmaw._util.text import to_text
from hmaw.models.stores.cache import NUMBER_REQUEST
from hmaw.turns.turn import Turn, describe_failure


@dataclass
class Lane:
    """What one parallel branch has seen of a run. It does not depend on how fast the other branches go.

    Attributes:
        turns: The number of turns that each agent has taken.
        twin: Its place among the parallel branches that call the same member.
        latest_call: The place in its row's ledger of the latest tool call.
    """

    turns: Counter[str] = field(default_factory=Counter)
    twin: int = 0
    latest_call: int = 0
    thread: int | None = None

    def on_this_thread(self) -> "Lane":
        """Return this lane, or a new one on a thread that the user started, where the order of turns is unknown."""
        self.thread = self.thread or threading.get_ident()
        if self.thread == threading.get_ident():
            return self
        return Lane(Counter(), self.twin, self.latest_call, threading.get_ident())


# The part of the current run that collects turns.
RECORDING = Key["Recording | None"]("hmaw_recording", None)
# Called with each turn as it ends.
WATCHER = Key["Callable[[Turn], None] | None"]("hmaw_watcher", None)
# The id under which a server will send the reply to this call.
REPLY_ID = Key[str | None]("hmaw_reply_id", None)


@dataclass(frozen=True)
class Recording:
    """Collects the turns of one part of a run: the whole, a nested team's part, or a parallel branch.

    Attributes:
        names: Each agent's name within the outermost program, by the agent's identity or its lineage.
        reads: The ids of the turns whose results were passed to this part.
        briefing: What every agent in this part is told, after its inputs.
    """

    names: Mapping[Hashable, str]
    reads: tuple[str, ...] = ()
    briefing: str = ""
    turns: list[Turn] = field(default_factory=list)
    lane: Lane = field(default_factory=lambda: Lane().on_this_thread())
    _rounds: Counter[Hashable] = field(default_factory=Counter)
    _lock: Any = field(default_factory=threading.Lock)

    def next_round(self, agent: Hashable) -> int:
        with self._lock:
            self._rounds[agent] += 1
            return self._rounds[agent]

    def next_sample(self, agent: str, inputs: Mapping[str, Any]) -> int:
        """Number a turn for the cache. Unlike its round, this does not depend on how parallel branches overlap."""
        self.lane.turns[agent] += 1
        sample, asked = self.lane.turns[agent] + self.lane.twin, hash(to_text(inputs))
        while self.next_round((agent, asked, sample)) > 1:
            sample += 1
        return sample

    def add(self, turn: Turn) -> None:
        self.turns.append(turn)
        if watcher := WATCHER.get():
            watcher(turn)

    def branch(self, reads: tuple[str, ...] = (), briefing: str = "") -> "Recording":
        """Start a part within this one. It has its own list of turns, and inherits this one's briefing."""
        reads = tuple(dict.fromkeys(self.reads + reads)) if self.briefing else reads or self.reads
        briefing = "\n\n".join(filter(None, [self.briefing, briefing]))
        return Recording(self.names, reads, briefing, [], self.lane.on_this_thread(), self._rounds, self._lock)

    def fork(self, twin: int = 0, twins: int = 1) -> "Recording":
        """Start a parallel branch. `twin` is its place among the `twins` branches that call the same member."""
        lane = Lane(self.lane.turns.copy(), self.lane.twin * twins + twin, self.lane.latest_call)
        return replace(self.branch(), lane=lane)

    def join(self, forks: Sequence["Recording"]) -> None:
        """Take in the turns of branches that have ended, in the order given."""
        before = self.lane.turns.copy()
        for fork in forks:
            self.turns.extend(fork.turns)
            self.lane.turns.update(fork.lane.turns - before)
            self.lane.latest_call = max(self.lane.latest_call, fork.lane.latest_call)

    def applied(self) -> AbstractContextManager[None]:
        return RECORDING.set(self, **{NUMBER_REQUEST.name: self.next_round})


def outside_run(**settings: Any) -> AbstractContextManager[None]:
    """Make the calls in a `with` block no part of the current run, under any of DSPy's `settings`."""
    return RECORDING.set(None, **{NUMBER_REQUEST.name: None}, **settings)


@contextmanager
def record(
    names: Callable[[], Mapping[Hashable, str]], reads: tuple[str, ...] = (), briefing: str = ""
) -> Iterator[Recording]:
    """Record a part of the current run, or begin a run whose agents have `names`."""
    outer = RECORDING.get()
    recording = outer.branch(reads, briefing) if outer else Recording(names(), reads, briefing)
    try:
        with recording.applied():
            yield recording
    finally:
        if outer:
            outer.turns.extend(recording.turns)
            outer.lane.latest_call = max(outer.lane.latest_call, recording.lane.latest_call)


@contextmanager
def awaited(member: object, inputs: Any) -> Iterator[None]:
    """Give an async call its lane now, while the event loop still begins calls in order. Threads would not."""
    outer = RECORDING.get()
    if outer is None:
        yield
        return
    twin = outer.next_round((id(member), hash(to_text(inputs)))) - 1
    lane = Lane(twin=outer.lane.twin + twin, latest_call=outer.lane.latest_call)
    try:
        with replace(outer, lane=lane).applied():
            yield
    finally:
        outer.lane.latest_call = max(outer.lane.latest_call, lane.latest_call)


def renumbered(turns: Sequence[Turn]) -> Sequence[Turn]:
    """Renumber each agent's rounds in the order of `turns`. Parallel branches took their numbers as they arrived."""
    rounds = defaultdict[str, list[int]](list)
    for turn in turns:
        rounds[turn.agent].append(turn.round)
    moves = {
        f"{agent}#{old}": (f"{agent}#{new}", new)
        for agent, numbers in rounds.items()
        if len(set(numbers)) == len(numbers)
        for old, new in zip(numbers, sorted(numbers), strict=True)
        if old != new
    }

    def moved(turn: Turn) -> Turn:
        reads = tuple(moves[read][0] if read in moves else read for read in turn.reads)
        return replace(turn, round=moves[turn.id][1] if turn.id in moves else turn.round, reads=reads)

    return list(map(moved, turns)) if moves else turns


@dataclass
class TeamCall:
    """One outermost call of a team. `started` is in seconds since the epoch."""

    team: str
    inputs: dict[str, Any]
    started: float
    turns: list[Turn] = field(default_factory=list)
    outputs: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    seconds: float = 0.0
    reply_id: str | None = field(default_factory=REPLY_ID.get)


observers: dict[str, Callable[[TeamCall], None]] = {}  # Global, so that they see calls on the user's threads too.


@contextmanager
def observed(team: str, inputs: dict[str, Any]) -> Iterator[TeamCall]:
    """Tell the `observers` of this call once it has ended, however it ends, unless it is a part of another."""
    call, is_outermost = TeamCall(team, inputs, time.time()), RECORDING.get() is None
    try:
        yield call
    except BaseException as failure:
        call.error = describe_failure(failure)
        raise
    finally:
        call.seconds = time.time() - call.started
        if is_outermost:
            for observer in list(observers.values()):
                observer(call)


def watch(watcher: Callable[[Turn], None]) -> AbstractContextManager[None]:
    """Call `watcher` with each turn as it ends."""
    return WATCHER.set(watcher)
