"""The calls that were made for each row, and their outcomes, in SQLite."""

import math
import sqlite3
import threading
import time
import warnings
import weakref
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from hmaw._util.concurrency import Stopped, raise_if_stopped, sleep
from hmaw._util.files import data_dir
from hmaw._util.text import clip
from hmaw.errors import RunError, ToolsUnavailable

VERSION = 1
PATIENCE = 60  # Seconds to wait for another process that is writing to a shared file.
_TABLES = f"""
    CREATE TABLE IF NOT EXISTS calls (place INTEGER PRIMARY KEY, row TEXT NOT NULL, call TEXT NOT NULL, outcome TEXT);
    CREATE INDEX IF NOT EXISTS calls_by_row ON calls (row);
    PRAGMA user_version = {VERSION};
"""


class UnknownOutcome(RunError):
    """A call for this row began and never ended, so it may or may not have acted."""


class CallLog:
    """Calls and their outcomes, in memory or in a file that is made at the first call.

    Args:
        is_shared: Whether other processes may use the file meanwhile. Their unfinished calls count as lost.
    """

    def __init__(self, path: Path | None = None, *, is_shared: bool = False) -> None:
        self._path, self._is_shared, self._is_closed = path, is_shared, False
        self._inherited = 0  # The place of an earlier run's last call. It is 0 once the user is warned.
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.RLock()
        self._running: dict[int, float] = {}  # Each call's deadline, by its place.

    def claim(self, row: str, call: str, used: Collection[int], latest: int, seconds: float) -> tuple[int, bool]:
        """Return a call's place in the log, and whether it is new. A new call must `end` within `seconds`.

        An earlier run's identical call is reused unless its place is in `used`. The first after `latest` is preferred.
        """
        with self._transaction():
            calls = self._execute("SELECT place, call, outcome IS NULL FROM calls WHERE row = ?", row).fetchall()
            if same := [place for place, made, _ in calls if made == call and place not in used]:
                self._warn_if_inherited(min(same))
                return min(same, key=lambda place: (place < latest, place)), False
            if lost := [made for place, made, is_open in calls if is_open and not self._is_running(place)]:
                raise self._unknown(lost[0])  # The lost call may be this one, worded differently.
            raise_if_stopped()
            place = self._execute("INSERT INTO calls (row, call) VALUES (?, ?)", row, call).lastrowid or 0
            self._running[place] = time.monotonic() + seconds
            return place, True

    def end(self, place: int, outcome: str | None) -> None:
        """Record a call's outcome. With None, it stays unknown."""
        try:
            if outcome is not None:
                self._execute("UPDATE calls SET outcome = ? WHERE place = ?", outcome, place)
        finally:
            self._running.pop(place, None)

    def outcome_of(self, place: int) -> str:
        """Wait for a call that another run is making."""
        while self._is_running(place):
            sleep(0.005)
        with self._lock:
            call, outcome = self._execute("SELECT call, outcome FROM calls WHERE place = ?", place).fetchone()
        if outcome is None:
            raise self._unknown(call)
        return outcome

    def close(self, is_finished: bool = False) -> None:
        """Close the file. The calls of a job that `is_finished` move from it to `history_path()`."""
        with self._lock:
            if self._connection and is_finished:
                self._move_to_history()
            self._is_closed = True
            if self._connection:
                self._connection.close()
            if self._path and is_finished:
                self._delete(self._path)

    def _move_to_history(self) -> None:
        calls = self._execute("SELECT row, call, outcome FROM calls ORDER BY place").fetchall()
        try:
            with closing(CallLog(history_path(), is_shared=True)) as history, history._transaction():
                query = "SELECT 1 FROM calls WHERE row = ? AND call = ?"
                for call in [call for call in calls if not history._execute(query, *call[:2]).fetchone()]:
                    history._execute("INSERT INTO calls (row, call, outcome) VALUES (?, ?, ?)", *call)
        except ToolsUnavailable as error:
            warnings.warn(str(error), stacklevel=1)

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._lock:
            self._execute("BEGIN IMMEDIATE")
            try:
                yield
            finally:
                self._execute("COMMIT")

    def _warn_if_inherited(self, place: int) -> None:
        if place <= self._inherited:
            self._inherited = 0
            message = f"The tool calls of an earlier run are not repeated. To repeat them, delete {self._path}."
            warnings.warn(message, stacklevel=1)

    def _is_running(self, place: int) -> bool:
        return self._running.get(place, -math.inf) > time.monotonic()

    def _unknown(self, call: str) -> UnknownOutcome:
        error = UnknownOutcome(
            f"The call {clip(call, 200)} never ended, so it is unknown whether it acted. It was not repeated: check it."
        )
        warnings.warn(str(error), stacklevel=1)  # A search's report does not list its lost rows.
        return error

    def _execute(self, statement: str, *values: Any) -> sqlite3.Cursor:
        with self._lock:
            if self._is_closed:
                raise Stopped
            try:
                self._connection = self._connection or self._connect()
                return self._connection.execute(statement, values)
            except (OSError, sqlite3.Error) as error:
                remedy = "Mend that, or delete the file to make its calls again."
                raise ToolsUnavailable(f"Tool calls cannot be recorded in {self._path}: {error}. {remedy}") from error

    def _connect(self) -> sqlite3.Connection:
        if self._path:
            try:
                return self._open(self._path)
            except (OSError, sqlite3.OperationalError) as error:
                is_busy = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
                if not is_busy and self._path.exists():
                    raise
                cause = "another run is using it" if is_busy else error
                message = (
                    f"If this run is killed, its tool calls will be repeated. {self._path} cannot be used: {cause}."
                )
                warnings.warn(message, stacklevel=1)
                self._path = None
        connection = self._connection_to(":memory:")
        connection.executescript(_TABLES)
        return connection

    def _open(self, path: Path) -> sqlite3.Connection:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(mode=0o600)
        connection = self._connection_to(path)
        if not self._is_shared:
            connection.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;")
        if connection.execute("PRAGMA user_version").fetchone()[0] > VERSION:
            raise ToolsUnavailable(f"{path} is from a newer hmaw. Upgrade, or delete it to make its tool calls again.")
        connection.executescript(_TABLES)
        self._inherited = connection.execute("SELECT max(place) FROM calls").fetchone()[0] or 0
        return connection

    def _connection_to(self, database: Path | str) -> sqlite3.Connection:
        timeout = PATIENCE if self._is_shared else 0
        connection = sqlite3.connect(database, timeout=timeout, isolation_level=None, check_same_thread=False)
        weakref.finalize(self, connection.close).atexit = False
        return connection

    @staticmethod
    def _delete(path: Path) -> None:
        with suppress(OSError):
            for name in (path.name, f"{path.name}-wal"):
                path.with_name(name).unlink(missing_ok=True)


def history_path() -> Path:
    """Return the log that all searches share. It also gets the calls of finished evaluations."""
    return data_dir() / "checkpoints" / "history.calls"
