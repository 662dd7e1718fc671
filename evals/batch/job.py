"""Run a team on every row of a source, a few rows at a time, so that memory does not grow with the file."""

import hashlib
import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import dspy

from hmaw.errors import InputError
from hmaw.evals.batch.inputs import InputReader
from hmaw.evals.batch.output import Output
from hmaw.evals.data.readers import Record
from hmaw.evals.data.streaming import Line, RowStream
from hmaw.evals.examples import inputs_for
from hmaw.evals.outcome import Outcome
from hmaw.evals.runner import Runner
from hmaw.models.gate import Gate
from hmaw.signatures import Signature
from hmaw.team import Team

ROWS_SAMPLED = 200  # To tell the inputs by.
WAVES = 4  # Rows are written after this many for each request that may be in flight.


class Source:
    """The rows, read once to count them and to refuse a bad file before anything is paid for."""

    def __init__(self, stream: RowStream, inputs: Sequence[str], signature: Signature | None) -> None:
        self.stream, self.count = stream, 0
        columns: dict[str, None] = {}
        odd, fault, digest = 0, None, hashlib.sha256()
        for line in stream:
            self.count += 1
            columns |= dict.fromkeys(line.record)
            digest.update(json.dumps(line, default=str).encode())
            if line.fault:
                odd += 1
                fault = fault or line.fault
        if odd >= self.count / 2:
            raise InputError(f"{stream.path} cannot be read. {fault[:200]}" if fault else f"{stream.path} has no rows.")
        self.columns, self.digest = list(columns), digest.hexdigest()
        self._reader = InputReader(str(stream.path), stream.folder, inputs, signature)
        self.first = [row for row in self.examples(list(islice(stream, ROWS_SAMPLED))) if row is not None]
        if not self.first:
            raise InputError(f"The first rows of {stream.path} have no input. Name its column with --input.")

    def examples(self, lines: Sequence[Line], first_number: int = 1) -> list[dspy.Example | None]:
        return self._reader.read([dict.fromkeys(self.columns, "") | line.record for line in lines], first_number)


class Job:
    """Its further columns are the team's outputs and `error`, each under another name where the user has that one."""

    def __init__(self, team: Team, source: Source) -> None:
        self._team, self._source = team, source
        self._names: dict[str, str] = {}
        for output in team.signature.output_fields:
            self._names[output] = self._unused(output, "predicted")
        self._error = self._unused("error", "run")
        self.columns = [*source.columns, *self._names.values(), self._error]

    def run(self, output: Output, gate: Gate, advance: Callable[[], None]) -> None:
        """Go on from where `output` ends. An outage or a spent budget raises, with the rows before it written."""
        runner = Runner(lambda example, prediction: 1, gate, proven=bool(output.progress.rows))
        lines = islice(self._source.stream, output.progress.rows, None)
        while chunk := list(islice(lines, WAVES * (gate.concurrency or 1))):
            records = list(self._answered(chunk, output.progress.rows + 1, runner, advance))
            if records:
                output.add(records, failed=sum(record[self._error] is not None for record in records))
            if len(records) < len(chunk):
                raise runner.why_nothing_finished()

    def _answered(
        self, lines: list[Line], number: int, runner: Runner, advance: Callable[[], None]
    ) -> Iterator[Record]:
        """The lines with their outputs, up to the first that the budget did not reach."""
        with warnings.catch_warnings(action="ignore"):  # The first rows gave them already.
            rows = self._source.examples(lines, number)
        faults = [line.fault or self.fault_in(row) for line, row in zip(lines, rows, strict=True)]
        sound = [row for row, fault in zip(rows, faults, strict=True) if row is not None and not fault]
        with dspy.context(disable_history=True):
            outcomes = {id(outcome.example): outcome for outcome in runner.run([self._team], sound, advance)[0]}
        for line, row, fault in zip(lines, rows, faults, strict=True):
            if fault:
                advance()
            elif id(row) not in outcomes:
                return
            yield line.record | self._further_cells(outcomes.get(id(row)), fault)

    def fault_in(self, row: dspy.Example | None) -> str | None:
        if row is None:
            return "The row has no input."
        try:
            inputs_for(self._team, row)
        except InputError as error:
            return str(error)
        return None

    def _further_cells(self, outcome: Outcome | None, fault: str | None) -> dict[str, Any]:
        prediction = {} if outcome is None or outcome.prediction is None else outcome.prediction
        outputs = {column: prediction.get(name) for name, column in self._names.items()}
        return outputs | {self._error: outcome.error if outcome else fault}

    def _unused(self, name: str, prefix: str) -> str:
        taken = {column.casefold() for column in (*self._source.columns, *self._names.values())}
        while name.casefold() in taken:
            name = f"{prefix}_{name}"
        return name
