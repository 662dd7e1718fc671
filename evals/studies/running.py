"""Run cells in this process."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from hmaw._util.redaction import redact
from hmaw.errors import BudgetExceeded, HmawError
from hmaw.evals.studies.cell import Cell, Record
from hmaw.models.limits.gate import Gate
from hmaw.tools.call_log import CallLog
from hmaw.tools.ledger import Ledger
from hmaw.turns.turn import describe_failure

Ended = tuple[Cell, Record | str]  # Its record, or why it has none.

UNPAID = "The study's budget was spent."


class CallLogs(dict[str, CallLog]):
    """The calls of real tools, by a cell's `tools_key`. Each log is a file in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def __missing__(self, key: str) -> CallLog:
        return self.setdefault(key, CallLog(self._folder / f"{key}.calls", is_shared=True))


def run_here(cells: Iterable[Cell], limits: Gate, folder: Path) -> Iterator[Ended]:
    logs = CallLogs(folder)
    try:
        for cell in cells:
            is_unpaid = limits.has_refused and not cell.earlier
            yield cell, UNPAID if is_unpaid else attempt(cell, limits, logs[cell.tools_key])
    finally:
        for log in logs.values():
            log.close()


def attempt(cell: Cell, limits: Gate, log: CallLog) -> Record | str:
    try:
        with Ledger(log).applied():
            return cell.measure(limits)
    except Exception as error:
        return UNPAID if isinstance(error, BudgetExceeded) and limits.has_refused else error_text(error)


def error_text(error: Exception) -> str:
    return redact(" ".join(str(error).split()) if isinstance(error, HmawError) else describe_failure(error))
