"""The record of the tool calls made for each row, so that a row that is run again repeats none.

A call is written down before it is made, and its outcome afterwards. Any tool may change what another returns, so a
recorded result is not reused by a run that has already made a call recorded after it.
"""

import json
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dspy

from hmaw._context import Key
from hmaw._util.text import to_json
from hmaw.chat.media import MEDIA
from hmaw.errors import HmawError
from hmaw.tools.call_log import CallLog
from hmaw.turns.recording import RECORDING

OUT_OF_DATE = (
    "This very call was already made for this request, so it is not made again. "
    "Its result is not shown, because later calls may have changed it."
)
_MEDIA = {kind.__name__: kind for kind in MEDIA}


class ToolFailure(Exception):
    """A tool's error, in the words that its agent is told."""


@dataclass
class _Attempt:
    """One run of one row. `used` holds the log's places of the calls that it has made or reused."""

    ledger: "Ledger"
    row: str
    used: set[int] = field(default_factory=set)
    failure: HmawError | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


_LEDGER = Key["Ledger | None"]("hmaw_ledger", None)
ATTEMPT = Key[_Attempt | None]("hmaw_attempt", None)


class Ledger:
    """Makes each call of a row once, and answers the others from its `log`.

    Attributes:
        is_finished: Whether its job will not be resumed.
    """

    def __init__(self, log: CallLog | None = None) -> None:
        self.is_finished, self._log = False, CallLog() if log is None else log
        self._objects: dict[int, Any] = {}  # The results that JSON cannot hold, by their places.

    def applied(self) -> AbstractContextManager[None]:
        """Record here the calls of the rows that run in this block."""
        return _LEDGER.set(self)

    @contextmanager
    def row(self, key: str) -> Iterator[None]:
        """Run the row with this key. A failure that ends it is raised even if its program caught that."""
        attempt = _Attempt(self, key)
        try:
            with ATTEMPT.set(attempt):
                yield
        except Exception:
            if attempt.failure is None:
                raise
        if attempt.failure:
            raise attempt.failure

    def once(self, attempt: _Attempt, call: str, act: Callable[[], Any], seconds: float) -> Any:
        """Return the result of `call` from an earlier run of the row. If there is none, `act` within `seconds`."""
        run = RECORDING.get()
        latest = run.lane.latest_call if run else max(attempt.used, default=0)
        with attempt.lock:
            place, is_new = self._log.claim(attempt.row, call, attempt.used, latest, seconds)
            attempt.used.add(place)
        if place < latest:
            self._log.outcome_of(place)
            warnings.warn(
                f"An agent was not given the result of {call.partition('(')[0]}, which may be out of date, and which "
                "hmaw may not call twice for a row. Mark the tools that change nothing with @hmaw.tools.read_only.",
                stacklevel=1,
            )
            raise ToolFailure(OUT_OF_DATE)
        if run:
            run.lane.latest_call = place
        return self._recorded(place, act) if is_new else self._recalled(place)

    def close(self) -> None:
        self._log.close(self.is_finished)

    def _recorded(self, place: int, act: Callable[[], Any]) -> Any:
        outcome = None
        try:
            result = act()
        except (HmawError, dspy.LMAuthError):
            raise  # The run ends, with the tool's work half done.
        except Exception as error:
            outcome = json.dumps({"error": failure_text(error)})
            raise
        else:
            outcome = self._packed(place, result)
            return result
        finally:
            self._log.end(place, outcome)

    def _packed(self, place: int, result: Any) -> str:
        def plain(value: Any) -> Any:
            self._objects[place] = result
            kind = next((name for name, kind in _MEDIA.items() if isinstance(value, kind)), None)
            return {"hmaw_media": kind, "fields": dict(value)} if kind else to_json(value)

        try:
            return json.dumps({"result": result}, default=plain)
        except (TypeError, ValueError):  # A key that JSON cannot hold.
            return json.dumps({"result": plain(result)})

    def _recalled(self, place: int) -> Any:
        outcome = json.loads(self._log.outcome_of(place), object_hook=_unpacked)
        if "error" in outcome:
            raise ToolFailure(outcome["error"])
        return self._objects.get(place, outcome["result"])


@contextmanager
def kept_in(path: Path | None, *, is_shared: bool = False) -> Iterator[Ledger]:
    """Record the tool calls of the rows in a `with` block in a file. Within a larger job, use that job's ledger."""
    ledger = Ledger(CallLog(None if current() else path, is_shared=is_shared))
    try:
        with (current() or ledger).applied():
            yield ledger
    finally:
        ledger.close()


def current() -> Ledger | None:
    return _LEDGER.get()


def failure_text(error: Exception) -> str:
    return str(error) if isinstance(error, ToolFailure) else f"{type(error).__name__}: {error}"


def _unpacked(value: Mapping[str, Any]) -> Any:
    kind = value.get("hmaw_media")
    return _MEDIA[kind].model_construct(**value["fields"]) if isinstance(kind, str) and kind in _MEDIA else value
