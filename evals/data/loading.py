"""Turn a user's records into `dspy.Example`s: which columns are inputs, and which is the label."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import dspy

from hmaw.errors import InputError
from hmaw.evals.data.columns import IDS, INPUTS, LABELS, choose, field_name
from hmaw.evals.data.readers import Record
from hmaw.evals.data.sampling import classes_of
from hmaw.evals.data.sources import read_origin
from hmaw.evals.examples import Row


def load(
    source: Any,
    *,
    inputs: str | Sequence[str] | None = None,
    label: str | None = None,
    part: str | None = None,
    encoding: str | None = None,
) -> list[dspy.Example]:
    """Read your own rows as examples.

    Fields are named after the columns, in lower case with underscores. Each example holds its inputs, then its
    label, then any other columns. Rows with no input or no label are left out, with a warning.

    Args:
        source: A CSV, TSV, JSON, JSON Lines, Parquet or Excel file; a DataFrame, a `datasets.Dataset` or a list of
            dictionaries; a hub id, as "owner/name" or "owner/name:config"; or the built-in "sample".
        inputs: The column or columns that the team reads. Needed only where that is not obvious.
        label: The column with the right answer. Needed only where that is not obvious.
        part: A workbook's sheet, one of a JSON object's lists, or a data set's split, where the default is "train".
        encoding: A text file's, such as "cp1250". The default is Unicode, or else a guess that a warning names.
    """
    return read_examples(source, inputs, label, part, encoding)[0]


def read_examples(
    source: Any,
    inputs: str | Sequence[str] | None,
    label: str | None,
    part: str | None = None,
    encoding: str | None = None,
) -> tuple[list[dspy.Example], str | None]:
    """The examples, and the name of their label's field if they have one."""
    records, origin = read_origin(source, part, encoding)
    fields = {column: field_name(column) for record in records for column in record}
    for record in records:
        if len({fields[column] for column in record}) < len(record):
            raise InputError(f"{origin} has columns that differ only in case or punctuation: {', '.join(record)}.")
    columns = list(dict.fromkeys(fields.values()))

    named = [inputs] if isinstance(inputs, str) else list(inputs or ())
    for column in [*named, *filter(None, [label])]:
        if field_name(column) not in columns:
            raise InputError(f"{origin} has no column {column!r}. Its columns are: {', '.join(fields)}.")
    if not (named or label) and _is_data(records):
        raise InputError(f"{origin} seems to have no header. Add a first line that names the columns, or use --input.")
    is_named = bool(label)
    inputs, label = choose(columns, [field_name(column) for column in named], label and field_name(label), origin)

    if not named and (unread := [name for name in columns if name not in (*inputs, label, *IDS)]):
        warnings.warn(
            f"The team reads {', '.join(inputs)}, and not {', '.join(unread)}. Choose with --input, or inputs=.",
            stacklevel=3,
        )

    order = list(dict.fromkeys([*inputs, *filter(None, [label]), *columns]))
    examples, skipped = [], []
    for number, record in enumerate(records, 1):
        row = dict.fromkeys(order, "") | {fields[column]: value for column, value in record.items()}
        if all(_is_blank(row[name]) for name in inputs) or (label and _is_blank(row[label])):
            skipped.append(number)
        else:
            examples.append(Row.of(dspy.Example(row).with_inputs(*inputs), _label=label))
    lacking = f"no {' or no '.join(filter(None, [', '.join(inputs), label]))}"
    if not examples:
        raise InputError(f"Every row of {origin} has {lacking}. Fill them in, or name other columns.")
    if skipped:
        warnings.warn(
            f"Left out {len(skipped)} row(s) of {origin} with {lacking}; the first is row {skipped[0]}.", stacklevel=3
        )
    if label and not (is_named or label.rstrip("_") in LABELS or classes_of([row[label] for row in examples])):
        warnings.warn(f"Took {label} for the right answer. Say so, or name another, with --label.", stacklevel=3)
    return examples, label


def _is_data(records: list[Record]) -> bool:
    """Whether what was read as the columns' names is a row: a sentence, a number, or a value that recurs below."""
    names = list(records[0])
    if any(field_name(name).rstrip("_") in INPUTS + LABELS for name in names):
        return False
    is_cell = re.compile(r"-?[\d.,]+|.* .*[.?!]|(?:\S+ ){5}.*|.*[\u3002\uff1f\uff01]", re.DOTALL).fullmatch
    return any(is_cell(name) or any(record.get(name) == name for record in records) for name in names)


def _is_blank(value: Any) -> bool:
    return value is None or value != value or (isinstance(value, str) and not value.strip())
