"""Run a team on every row of a source, a few rows at a time."""

import json
from collections.abc import Callable, Iterator
from itertools import islice, takewhile
from typing import Any

import dspy

from hmaw.errors import InputError, RunError
from hmaw.evals.batch.output import Output
from hmaw.evals.batch.source import Source, Task
from hmaw.evals.data.readers import Entry, Record
from hmaw.evals.rows.examples import inputs_for
from hmaw.evals.running.outcome import Outcome
from hmaw.evals.running.runner import Runner
from hmaw.models.limits.gate import Gate
from hmaw.team import Team

WAVES = 4  # A chunk of rows, which is written together, is this many times the concurrency.
HOPELESS = 100  # A run stops if this many of its first rows all fail. Repeating the command goes past them.
CUT_OFF = "The reply was cut off at its token limit. Raise --max-tokens."


class Job:
    """Answers a source's rows. It adds columns for the team's outputs and `error`, renamed if the user has those."""

    def __init__(self, team: Team, source: Source) -> None:
        self._team, self._source = team, source
        self._names: dict[str, str] = {}
        for output in team.signature.output_fields:
            self._names[output] = self._unused(output, "predicted")
        self._error = self._unused("error", "run")
        self.added_columns = [*self._names.values(), self._error]

    def run(self, output: Output, gate: Gate, advance: Callable[[], None]) -> None:
        """Go on from where `output` ends, then ask again for the rows that failed in an earlier run.

        An outage or a spent budget raises, once the rows that were answered have been written.
        """
        progress, failed_earlier = output.progress, output.failed_rows()
        runner = Runner(lambda example, prediction: 1, gate, proven=progress.rows > progress.failed, is_batch=True)
        size = WAVES * (gate.concurrency or 1)
        tasks: Iterator[Task] = islice(self._source.tasks(), progress.rows, None)
        while chunk := list(islice(tasks, size)):
            self._extend(output, chunk, runner, advance)
        if not failed_earlier:
            return
        tasks = (task for task in self._source.tasks() if task.number in failed_earlier)
        records: dict[int, Record] = {}
        try:
            while chunk := list(islice(tasks, size)):
                self._answer(chunk, runner, records, advance)
        finally:
            output.amend(records.copy())

    def fault_in(self, row: dspy.Example | str) -> str | None:
        if isinstance(row, str):
            return row
        try:
            json.dumps(inputs_for(self._team, row), ensure_ascii=False, default=id).encode()
        except InputError as error:
            return str(error)
        except UnicodeEncodeError:
            return "Its input holds half of a character, such as an emoji that was cut in two."
        return None

    def _extend(self, output: Output, chunk: list[Task], runner: Runner, advance: Callable[[], None]) -> None:
        """Answer a chunk, and write its rows up to the first that did not finish."""
        progress, records = output.progress, dict[int, Record]()
        try:
            self._answer(chunk, runner, records, advance)
        finally:
            ended = [records[task.number] for task in takewhile(lambda task: task.number in records, chunk)]
            # An outage from the first row on leaves no file.
            if len(ended) == len(chunk) or progress.rows or any(record[self._error] is None for record in ended):
                output.add(ended)
        if progress.rows - len(chunk) < HOPELESS <= progress.rows == progress.failed < self._source.count:
            raise RunError(f"The first {progress.rows} rows all failed. The last says: {ended[-1][self._error]}")

    def _answer(
        self, chunk: list[Task], runner: Runner, records: dict[int, Record], advance: Callable[[], None]
    ) -> None:
        """Put each row in `records` as it ends, under its number."""
        entries, runnable = {task.number: task.entry for task in chunk}, []
        for number, entry, row in chunk:
            if fault := _fault_of(entry) or self.fault_in(row):
                records[number] = entry.cells | self._added_cells(None, fault)
                advance()
            elif not isinstance(row, str):
                runnable.append(row)

        def keep(outcome: Outcome) -> None:
            number = vars(outcome.example)["_number"]
            records[number] = entries[number].cells | self._added_cells(outcome.prediction, _error_of(outcome))

        with dspy.context(disable_history=True):
            (outcomes,) = runner.run([self._team], runnable, advance, keep)
        if len(outcomes) < len(runnable):
            raise runner.why_nothing_finished()

    def _added_cells(self, prediction: dspy.Prediction | None, error: str | None) -> dict[str, Any]:
        outputs = {} if prediction is None else prediction
        return {column: outputs.get(name) for name, column in self._names.items()} | {self._error: error}

    def _unused(self, name: str, prefix: str) -> str:
        taken = {column.strip().casefold() for column in (*self._source.columns, *self._names.values())}
        while name.casefold() in taken:
            name = f"{prefix}_{name}"
        return name


def _fault_of(entry: Entry) -> str | None:
    return f"{entry.fault} It holds: {entry.rest}" if entry.rest else entry.fault


def _error_of(outcome: Outcome) -> str | None:
    return outcome.error or (CUT_OFF if any(turn.truncated for turn in outcome.transcript.final) else None)
