"""Read the inputs of rows that need no label."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

import dspy

from hmaw.errors import InputError
from hmaw.evals.benchmarks.from_logs import inferred_tools, last_request, shared_system
from hmaw.evals.data.columns import ALL_LABELS, field_name
from hmaw.evals.data.layouts import choices
from hmaw.evals.data.layouts.table import DataTable
from hmaw.evals.data.logs import Log, logged_messages
from hmaw.evals.data.readers import Record
from hmaw.evals.data.roles import choose_usual, inputs_of, leave_out_leaks, read_layouts
from hmaw.evals.data.sources import folder_of
from hmaw.evals.rows.cells import is_blank
from hmaw.evals.rows.examples import Row
from hmaw.signatures import Signature, choices_of
from hmaw.teams.assistant import Assistant

NO_INPUT = "The row has no input."


class InputReader:
    """Reads only the inputs of records that come a few at a time. The first few decide which columns those are."""

    def __init__(self, source: str, inputs: Sequence[str], signature: Signature | None) -> None:
        self._origin, self._folder, self._named, self._signature = source, folder_of(source), list(inputs), signature
        self._chosen: list[str] = []

    def read(self, records: list[Record], numbers: Sequence[int]) -> list[dspy.Example | str]:
        """Return an example for each record, or the reason why it has none."""
        table = DataTable.of(records, self._origin)
        try:
            read_layouts(table, self._named, [], self._signature)
        except InputError as error:
            if not self._chosen:
                raise
            return [str(error)] * len(records)  # For example, none of them has the dotted path.
        self._chosen = self._chosen or self._choose(table)
        table.inputs = self._chosen
        if self._signature:
            choices.number_for(table, choices_of(list(self._signature.output_fields.values())[-1]))
        inputs = [{name: row.get(name, "") for name in table.inputs} for row in table.rows]
        return [self._example(cells, number) for cells, number in zip(inputs, numbers, strict=False)]

    def _choose(self, table: DataTable) -> list[str]:
        if self._named or (self._signature and inputs_of(self._signature, table)):
            return table.inputs
        usual = [name for name in table.headings if name.rstrip("_") in ALL_LABELS]
        table.labels = table.labels or [name for name in usual if name not in table.inputs]
        choose_usual(table, self._folder)
        leave_out_leaks(table, may_drop=True)
        return table.inputs

    def _example(self, cells: Record, number: int) -> dspy.Example | str:
        if all(map(is_blank, cells.values())):
            return NO_INPUT
        trimmed = {
            name: cell.strip() if isinstance(cell, str) and "\n" not in cell else cell for name, cell in cells.items()
        }
        return Row.of(dspy.Example(trimmed).with_inputs(*cells), _label=None, _number=number, _folder=self._folder)


class LogReader:
    """Reads logged conversations as an evaluation does, and asks for the last reply of each.

    `records` yields all the records at each call. The tools are inferred from them, and so is a default `assistant`.
    """

    def __init__(self, column: str, assistant: Assistant | None, records: Callable[[], Iterable[Record]]) -> None:
        self._column = column
        self._assistant = assistant or Assistant(shared_system(self._readable_logs(records())))
        self._tools = inferred_tools(self._readable_logs(records()))

    def read(self, records: list[Record], numbers: Sequence[int]) -> list[dspy.Example | str]:
        return [self._example(record, number) for record, number in zip(records, numbers, strict=False)]

    def _example(self, record: Record, number: int) -> dspy.Example | str:
        try:
            inputs = last_request(self._log(record), self._assistant, self._tools)
        except InputError as error:
            return str(error)
        return Row.of(dspy.Example(inputs).with_inputs(*inputs), _label=None, _number=number)

    def _readable_logs(self, records: Iterable[Record]) -> Iterator[Log]:
        for record in records:
            with suppress(InputError):
                yield self._log(record)

    def _log(self, record: Record) -> Log:
        row = {field_name(name): cell for name, cell in record.items()}
        return Log(0, logged_messages(row, self._column), "", row)
