"""Decide which of a table's columns the team reads, and which are labels."""

import re
import warnings
from pathlib import Path
from typing import Any

import dspy

from hmaw.errors import InputError
from hmaw.evals.data import leaks
from hmaw.evals.data.columns import CONTEXT, INPUTS, choose, field_name, guess_labels, is_metadata
from hmaw.evals.data.layouts import chat, choices, nested, promptfoo
from hmaw.evals.data.layouts.table import DataTable
from hmaw.evals.rows.attachments import media_type_of
from hmaw.evals.rows.sampling import classes_of
from hmaw.signatures import Signature, is_required

ROWS_SAMPLED = 20  # To tell whether a column names files.

_STAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*|https?://\S+|[\da-f]{8}-[\da-f-]{27}")  # A time, a link or an id.


def read_layouts(table: DataTable, inputs: list[str], labels: list[str], signature: Signature | None) -> None:
    """Set the inputs and labels: those that the user named, or else the signature's, or else a layout's."""
    named = [field_name(name) for name in (*inputs, *labels, *(signature.fields if signature else ()))]
    inner_inputs, inner_labels = nested.unpack(table, named)
    table.inputs = list(dict.fromkeys(map(table.find, inputs)))
    table.labels = list(dict.fromkeys(map(table.find, labels)))
    if signature is not None:
        table.inputs = table.inputs or [name for name in inputs_of(signature, table) if name not in table.labels]
        last = field_name(list(signature.output_fields)[-1])
        if last in table.headings and last not in table.inputs and (table.inputs or last not in INPUTS):
            table.labels = table.labels or [last]
    table.inputs = table.inputs or [name for name in inner_inputs if name not in table.labels]
    table.labels = table.labels or [name for name in inner_labels if name not in table.inputs]
    promptfoo.read(table)
    choices.gather(table)
    fields = signature.input_fields.values() if signature else ()
    chat.read(table, has_history=any(field.annotation is dspy.History for field in fields))


def inputs_of(signature: Signature, table: DataTable) -> list[str]:
    """Return the signature's inputs that the table has, or none if it lacks a required one."""
    fields = {field_name(name): field for name, field in signature.input_fields.items()}
    is_complete = all(name in table.headings for name, field in fields.items() if is_required(field))
    return [name for name in fields if name in table.headings] if is_complete else []


def choose_usual(table: DataTable, folder: Path | None) -> None:
    first = table.rows[:ROWS_SAMPLED]
    media = [name for name in table.headings if media_type_of([row.get(name) for row in first], folder)]
    table.inputs, table.labels = choose(list(table.headings), table.inputs, table.labels, media, table.origin)


def choose_columns(table: DataTable, folder: Path | None, is_sample: bool) -> None:
    """Guess the inputs and labels that are still unset."""
    is_named = bool(table.inputs)
    choose_usual(table, folder)
    if not is_named and all(is_metadata(name) and _are_classes(table.values(name)) for name in table.inputs):
        raise InputError(f"Cannot tell which column of {table.origin} the team should read. Name it with --input.")
    if table.labels:
        return
    unread = [name for name in table.headings if name not in (*table.inputs, *table.used)]
    rest = [name for name in unread if not _are_stamps(table.values(name))]
    table.labels = guess_labels(rest, lambda name: _are_classes(table.values(name)))
    if table.labels and not is_sample:
        warnings.warn(
            f"Took {' and '.join(table.labels)} for the right answer. Say so, or name another, with --label.",
            stacklevel=3,
        )


def _are_stamps(cells: list[Any]) -> bool:
    return bool(cells) and all(_STAMP.fullmatch(str(cell)) for cell in cells[:ROWS_SAMPLED])


def _are_classes(cells: list[Any]) -> bool:
    """Tell whether cells hold classes. Numbers other than 0 and 1 are more often counts or ids."""
    classes = classes_of(cells) if cells else []
    return bool(classes) and not any(re.fullmatch(r"[\d.]+", each) and each not in ("0", "1") for each in classes)


def leave_out_leaks(table: DataTable, may_drop: bool) -> None:
    """Drop each input that gives the label away, or refuse the table where nothing else could be read.

    Leaks are training texts that end with the reply, as Alpaca's do, and codes such as BILLING-17 in a column that
    the user did not name. A passage that holds the answer to a question is not a leak.
    """
    for column, label in [(column, label) for column in table.inputs for label in table.labels]:
        others = [name for name in table.inputs if name != column]
        if column in (*table.used, *CONTEXT):
            continue
        fault = f"The {column} of {table.origin} holds the {label} in nearly every row"
        is_leak = leaks.ends_with_reply(table.rows, column, label)
        is_leak = is_leak or (may_drop and leaks.encodes_label(table.rows, column, label))
        if may_drop and others:
            holds_label = leaks.holds_label(table.rows, column, label)
            is_copy = any(leaks.repeats(table.rows, column, other) for other in others)
            is_copy = is_copy or leaks.repeats(table.rows, label, column)
            if is_leak or (is_copy and holds_label):
                warnings.warn(f"{fault}, so the team does not read it.", stacklevel=3)
                table.inputs = others
                table.used.append(column)
            elif holds_label and "question" not in others and _are_classes(table.values(label)):
                raise InputError(f"{fault}. Name the columns that the team should read, with --input, or inputs=.")
        elif is_leak:
            raise InputError(f"{fault}: the team would see the answer. Name a column without it, with --input.")
