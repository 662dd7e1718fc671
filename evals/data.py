"""Turn a user's records into `dspy.Example`s: which columns are inputs, and which is the label."""

import keyword
import re
import warnings
from collections.abc import Sequence
from typing import Any

import dspy

from hmaw.errors import InputError
from hmaw.evals.examples import Row
from hmaw.evals.origins import read_origin
from hmaw.signatures import RESERVED_INPUTS, RESERVED_OUTPUTS

_INPUTS = ("question", "query", "input", "prompt", "text", "message", "problem", "instruction", "sentence", "ticket")
_CONTEXT = ("context", "passage", "options", "choices")
_LABELS = ("label", "answer", "category", "intent", "class", "target", "expected", "gold", "output", "response")
_IDS = ("id", "idx", "index", "unnamed_0")


def load(
    source: Any, *, inputs: str | Sequence[str] | None = None, label: str | None = None, part: str | None = None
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
    """
    return read_examples(source, inputs, label, part)[0]


def read_examples(
    source: Any, inputs: str | Sequence[str] | None, label: str | None, part: str | None = None
) -> tuple[list[dspy.Example], str | None]:
    """The examples, and the name of their label's field if they have one."""
    records, origin = read_origin(source, part)
    fields = {column: field_name(column) for record in records for column in record}
    for record in records:
        if len({fields[column] for column in record}) < len(record):
            raise InputError(f"{origin} has columns that differ only in case or punctuation: {', '.join(record)}.")
    columns = list(dict.fromkeys(fields.values()))

    named = [inputs] if isinstance(inputs, str) else list(inputs or ())
    for column in [*named, *filter(None, [label])]:
        if field_name(column) not in columns:
            raise InputError(f"{origin} has no column {column!r}. Its columns are: {', '.join(fields)}.")
    inputs, label = _choose(columns, [field_name(column) for column in named], label and field_name(label), origin)

    if not named and (unread := [name for name in columns if name not in (*inputs, label, *_IDS)]):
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
    return examples, label


def field_name(column: str) -> str:
    """A column's name as a field that DSPy accepts and that hides none of its methods."""
    name = "_".join(re.findall(r"[^\W_]+", column.lower()))
    name = name if name.isidentifier() else f"column_{name}".rstrip("_")
    taken = name in RESERVED_INPUTS + RESERVED_OUTPUTS or hasattr(dspy.Example, name) or hasattr(dspy.Signature, name)
    return f"{name}_" if taken or keyword.iskeyword(name) else name


def _choose(columns: list[str], inputs: list[str], label: str | None, origin: str) -> tuple[list[str], str | None]:
    """Fill in whichever of `inputs` and `label` was not named, where only one reading is plausible."""
    if label in inputs:
        raise InputError(f"{label!r} cannot be both an input and the label: the team would see the answer.")
    free = [name for name in columns if name not in (*_IDS, *inputs, label)]

    def among(known: Sequence[str]) -> list[str]:
        return [name for name in free if name.rstrip("_") in known]

    if not label and len(labels := among(_LABELS)) == 1:
        label = free.pop(free.index(labels[0]))
    elif not label and labels:
        raise InputError(f"The label of {origin} could be {' or '.join(labels)}. Name it with --label, or label=.")
    if not inputs:
        if among(_INPUTS):
            inputs = among(_INPUTS + _CONTEXT)
        elif len(free) == 1 or (len(free) == 2 and not label):
            inputs = free[:1]
        else:
            raise InputError(
                f"Cannot tell which column of {origin} the team should read: {', '.join(columns)}. "
                "Name it with --input, or inputs=."
            )
    rest = [name for name in free if name not in inputs]
    return inputs, label or (rest[0] if len(rest) == 1 else None)


def _is_blank(value: Any) -> bool:
    return value is None or value != value or (isinstance(value, str) and not value.strip())
