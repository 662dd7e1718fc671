"""Turn a user's records into `dspy.Example`s: which columns are inputs, and which are labels."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dspy

from hmaw.answers.values import allows_none
from hmaw.errors import InputError
from hmaw.evals.data.cells import is_blank
from hmaw.evals.data.columns import IDS, INPUTS, LABELS, field_name
from hmaw.evals.data.groups import groups_in, point_out_keys
from hmaw.evals.data.layouts import choices, nested
from hmaw.evals.data.layouts.table import Table
from hmaw.evals.data.readers import Record
from hmaw.evals.data.roles import choose_columns, inputs_of, leave_out_leaks, read_layouts
from hmaw.evals.data.sources import SAMPLE, folder_of, holds_nulls, read_origin
from hmaw.evals.data.traces import as_table, is_traces, read_traces
from hmaw.evals.examples import Row
from hmaw.evals.ratings import COMMENT, LOGGED, RATING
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
            side of every split, and intervals allow for their likeness.
        part: A workbook's sheet, one of a JSON object's lists, or a data set's split, where the default is "train".
        encoding: A text file's, such as "cp1250". The default is Unicode, or else a guess that a warning names.
        signature: The team's. Columns of its fields' names are read, and an optional output's blank label is None.
        unlabelled: Whether to keep the rows that have no label, for a teacher to label. They come last.
    """
    given = None if signature is None else as_signature(signature)
    if is_traces(source):
        records, asked, expected = as_table(read_traces(source))
        origin, inputs, label = source, inputs or asked, label or expected
    else:
        records, origin = read_origin(source, part, encoding)
    table, folder = Table.of(records, origin), folder_of(source)
    if LOGGED in table.headings:
        table.used += [LOGGED, RATING, COMMENT]
    if not (inputs or label or (given and inputs_of(given, table))) and _is_data(records):
        raise InputError(f"{origin} seems to have no header. Add a first line that names the columns, or use --input.")
    read_layouts(table, _listed(inputs), _listed(label), given)
    are_inputs_named = bool(inputs or (given and inputs_of(given, table)))
    groups = groups_in(table, group)
    choose_columns(table, folder, is_sample=isinstance(source, str) and source == SAMPLE)
    nested.accepted_texts(table)
    choices.number(table)
    leave_out_leaks(table, may_drop=not are_inputs_named)
    unread = [name for name in table.headings if name not in (*table.inputs, *table.labels, *table.used, *IDS)]
    if unread and not are_inputs_named:
        warnings.warn(
            f"The team reads {', '.join(table.inputs)}, and not {', '.join(unread)}. Choose with --input, or inputs=.",
            stacklevel=2,
        )
    if group is None:
        point_out_keys(table)
    return _examples(
        table, groups, _optional_labels(table, given, holds_nulls(source)), given is not None, folder, unlabelled
    )


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _optional_labels(table: Table, signature: Signature | None, has_nulls: bool) -> list[str]:
    """The columns in which a missing value is a right answer: by the signature, or else by JSON's null."""
    if signature is None:
        return [name for name in table.labels if has_nulls and any(row.get(name, "") is None for row in table.rows)]
    fields = {field_name(name): field for name, field in signature.output_fields.items()}
    if len(table.labels) == 1:
        fields.setdefault(table.labels[0], list(fields.values())[-1])
    return [name for name, field in fields.items() if name in table.headings and allows_none(field.annotation)]


def _examples(
    table: Table,
    groups: list[str | None],
    optional: list[str],
    is_blank_none: bool,
    folder: Path | None,
    unlabelled: bool,
) -> list[dspy.Example]:
    order = dict.fromkeys([*table.inputs, *table.labels, *table.headings], "")
    label = table.labels[0] if len(table.labels) == 1 else tuple(table.labels) or None
    notes = {"_label": label, "_folder": folder} | ({"_metric": table.metric} if table.metric else {})
    examples, bare, skipped = [], [], []
    for number, (cells, group) in enumerate(zip(table.rows, groups, strict=True), 1):
        row = order | cells
        absent = [name for name in optional if row[name] is None or (is_blank_none and _is_empty(row[name]))]
        row |= dict.fromkeys(absent)
        has_input = not all(is_blank(row[name]) for name in table.inputs)
        if has_input and not any(is_blank(row[name]) for name in table.labels if name not in absent):
            examples.append(Row.of(dspy.Example(row).with_inputs(*table.inputs), _number=number, _group=group, **notes))
        elif has_input and unlabelled:
            example = dspy.Example(row).with_inputs(*table.inputs).without(*table.labels)
            bare.append(Row.of(example, _number=number, _group=group, _is_checked=True, **notes | {"_label": None}))
        else:
            skipped.append(number)
    if bare and not examples:
        return bare
    lacking = f"no {' or no '.join([', '.join(table.inputs), *table.labels])}"
    nulls = sum(any(row[name] is None for name in table.labels) for row in examples)
    if not examples or (nulls == len(examples) and len(table.labels) == 1 and not is_blank_none):
        raise InputError(f"Every row of {table.origin} has {lacking}. Fill them in, or name other columns.")
    if skipped:
        warnings.warn(
            f"Left out {len(skipped)} row(s) of {table.origin} with {lacking}; the first is row {skipped[0]}.",
            stacklevel=3,
        )
    if nulls and not is_blank_none:
        warnings.warn(
            f"{nulls} row(s) of {table.origin} have a null label, so null is their right answer. "
            "If they are only unlabelled, give a signature whose output is not optional.",
            stacklevel=3,
        )
    return examples + bare


def _is_empty(cell: Any) -> bool:
    """Blank, but no spreadsheet's error, which says nothing of the right answer."""
    return is_blank(cell) and not str(cell).startswith("#")


def _is_data(records: list[Record]) -> bool:
    """Whether what was read as the columns' names is a row: a sentence, a number, or a value that recurs below."""
    names = list(records[0])
    if any(field_name(name).rstrip("_") in INPUTS + LABELS for name in names):
        return False
    is_cell = re.compile(r"-?[\d.,]+|.* .*[.?!]|(?:\S+ ){5}.*|.*[\u3002\uff1f\uff01]", re.DOTALL).fullmatch
    return any(is_cell(name) or any(record.get(name) == name for record in records) for name in names)
