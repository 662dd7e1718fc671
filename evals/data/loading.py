"""Turn a user's records into `dspy.Example`s: which columns are inputs, and which are labels."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dspy

from hmaw.answers.values import allows_none
from hmaw.errors import InputError
from hmaw.evals.data.columns import IDS, INPUTS, LABELS, field_name
from hmaw.evals.data.groups import groups_in, named_key
from hmaw.evals.data.layouts import choices, nested
from hmaw.evals.data.layouts.table import DataTable
from hmaw.evals.data.readers import Record
from hmaw.evals.data.roles import choose_columns, inputs_of, leave_out_leaks, read_layouts
from hmaw.evals.data.sources import SAMPLE, folder_of, holds_nulls, read_origin
from hmaw.evals.data.traces import as_table, is_traces, read_traces
from hmaw.evals.rows.cells import is_blank
from hmaw.evals.rows.examples import Row
from hmaw.evals.rows.odd_rows import counting, note_left_out
from hmaw.evals.rows.ratings import COMMENT, LOGGED, RATING
from hmaw.signatures import Signature, as_signature

Names = str | Sequence[str] | None


def load(
    source: Any,
    *,
    inputs: Names = None,
    label: Names = None,
    group: str | None = None,
    part: str | None = None,
    encoding: str | None = None,
    signature: str | Signature | None = None,
    unlabelled: bool = False,
) -> list[dspy.Example]:
    """Read your own rows as examples.

    Fields are named after the columns, in lower case with underscores. Each example holds its inputs, then its
    labels, then any other columns. Rows with no input or no label are left out, with a warning.

    Args:
        source: A CSV, TSV, JSON, JSON Lines, Parquet or Excel file; a DataFrame, a `datasets.Dataset` or a list of
            dictionaries; a hub id, as "owner/name" or "owner/name:config"; an MLflow experiment's
            "traces:/EXPERIMENT"; or the built-in "sample".
        inputs: The columns that the team reads, or dotted paths into them. Needed only where that is not obvious.
        label: The column or columns with the right answer, likewise.
        group: A column whose value marks rows that belong together, such as a conversation's id. They stay on one
            side of every split, and intervals allow for their likeness. The default is a column that is named like
            a key, and whose values recur. "none" groups by no column.
        part: A workbook's sheet, one of a JSON object's lists, or a data set's split, where the default is "train".
        encoding: A text file's, such as "cp1250". The default is Unicode, or else a guess that a warning names.
        signature: The team's. Columns of its fields' names are read, and an optional output's blank label is None.
        unlabelled: Whether to keep the rows that have no label, for a teacher to label. They come last.
    """
    given = None if signature is None else as_signature(signature)
    with counting() as unread_rows:
        if is_traces(source):
            records, asked, expected = as_table(read_traces(source))
            origin, inputs, label = source, inputs or asked, label or expected
        else:
            records, origin = read_origin(source, part, encoding)
    table, folder = DataTable.of(records, origin), folder_of(source)
    if LOGGED in table.headings:
        table.used += [LOGGED, RATING, COMMENT]
    if not (inputs or label or (given and inputs_of(given, table))) and _is_data(records):
        raise InputError(f"{origin} seems to have no header. Add a first line that names the columns, or use --input.")
    read_layouts(table, _listed(inputs), _listed(label), given)
    are_inputs_named = bool(inputs or (given and inputs_of(given, table)))
    if group and (key := named_key(table, group)):
        table.used.append(key)
    choose_columns(table, folder, is_sample=isinstance(source, str) and source == SAMPLE)
    nested.accepted_texts(table)
    choices.number(table)
    leave_out_leaks(table, may_drop=not are_inputs_named)
    groups = groups_in(table, group)
    unread = [name for name in table.headings if name not in (*table.inputs, *table.labels, *table.used, *IDS)]
    if unread and not are_inputs_named:
        warnings.warn(
            f"The team reads {', '.join(table.inputs)}, and not {', '.join(unread)}. Choose with --input, or inputs=.",
            stacklevel=2,
        )
    keeps_nulls = given is None and not unlabelled and holds_nulls(source)
    examples, skipped = _examples(table, groups, given, folder, unlabelled, keeps_nulls)
    note_left_out(examples, unread_rows.total + skipped)
    return examples


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _optional_labels(table: DataTable, signature: Signature | None) -> list[str]:
    """List the columns whose output is optional, so that a missing value is a right answer."""
    if signature is None:
        return []
    fields = {field_name(name): field for name, field in signature.output_fields.items()}
    if len(table.labels) == 1:
        fields.setdefault(table.labels[0], list(fields.values())[-1])
    return [name for name, field in fields.items() if name in table.headings and allows_none(field.annotation)]


def _examples(
    table: DataTable,
    groups: list[str | None],
    signature: Signature | None,
    folder: Path | None,
    unlabelled: bool,
    keeps_nulls: bool,
) -> tuple[list[dspy.Example], int]:
    """Return the examples, and the number of rows left out, not counting wholly blank ones.

    With `keeps_nulls`, a null label stays, and is scored only for a team whose output is optional.
    """
    optional = _optional_labels(table, signature)
    order = dict.fromkeys([*table.inputs, *table.labels, *table.headings], "")
    label = table.labels[0] if len(table.labels) == 1 else tuple(table.labels) or None
    notes = {"_label": label, "_folder": folder} | ({"_metric": table.metric} if table.metric else {})
    examples, bare, skipped = [], [], []
    for number, (cells, group) in enumerate(zip(table.rows, groups, strict=True), 1):
        row = order | cells
        absent = [name for name in optional if _is_empty(row[name]) or _is_null(row[name])]
        nulls = [name for name in table.labels if keeps_nulls and row[name] is None]
        row |= dict.fromkeys(absent)
        has_input = not all(is_blank(row[name]) for name in table.inputs)
        labels = [row[name] for name in table.labels if name not in absent + nulls]
        if has_input and not any(is_blank(cell) or _is_null(cell) for cell in labels):
            example = dspy.Example(row).with_inputs(*table.inputs)
            examples.append(Row.of(example, _number=number, _group=group, _has_null=bool(nulls), **notes))
        elif has_input and unlabelled:
            example = dspy.Example(row).with_inputs(*table.inputs).without(*table.labels)
            bare.append(Row.of(example, _number=number, _group=group, _is_checked=True, **notes | {"_label": None}))
        else:
            skipped.append(number)
    lacking = f"no {' or no '.join([', '.join(table.inputs), *table.labels])}"
    has_nulls = any(_is_null(table.rows[number - 1].get(name, "")) for number in skipped for name in table.labels)
    hint = " Where null is a right answer, give a signature whose output is optional." if has_nulls else ""
    if not (examples or bare):
        raise InputError(f"Every row of {table.origin} has {lacking}. Fill them in, or name other columns.{hint}")
    if skipped and examples:
        warnings.warn(
            f"Left out {len(skipped)} row(s) of {table.origin} with {lacking}; the first is row {skipped[0]}.{hint}",
            stacklevel=3,
        )
    return examples + bare, sum(not all(map(is_blank, table.rows[number - 1].values())) for number in skipped)


def _is_null(cell: Any) -> bool:
    """Tell whether a cell is null, as JSON or a database export writes it."""
    return cell is None or (isinstance(cell, str) and cell in ("null", "NULL", "\\N"))


def _is_empty(cell: Any) -> bool:
    """Tell whether a cell is blank. A spreadsheet error such as #N/A is not."""
    return is_blank(cell) and not str(cell).startswith("#")


def _is_data(records: list[Record]) -> bool:
    """Tell whether the header is really a row: it holds a sentence, a number, or a value that recurs below."""
    names = list(records[0])
    if any(field_name(name).rstrip("_") in INPUTS + LABELS for name in names):
        return False
    is_cell = re.compile(r"-?[\d.,]+|.* .*[.?!]|(?:\S+ ){5}.*|.*[\u3002\uff1f\uff01]", re.DOTALL).fullmatch
    return any(is_cell(name) or any(record.get(name) == name for record in records) for name in names)
