"""Rows, and how their fields match a program's inputs and outputs: by name, or by position if there is only one."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import dspy
from pydantic.fields import FieldInfo

from hmaw._dspy import input_keys
from hmaw._util.text import to_text
from hmaw.answers.values import allows_none, as_type, is_collection
from hmaw.errors import InputError
from hmaw.evals.rows.attachments import attached
from hmaw.evals.rows.cells import structured
from hmaw.evals.rows.customer import Customer
from hmaw.signatures import Signature, bind, description_of

_NOTES: tuple[str, ...] = ("_id", "_label", "_metric", "_tools", "_number", "_folder", "_group", "_kin", "_left_out")
_NOTES += ("_has_null", "_is_checked", "_is_taught")


class Row(dspy.Example):
    """An example with notes that survive copying.

    Attributes:
        _id, _metric, _tools: Its id in its benchmark, and that benchmark's metric and tools.
        _label: The name of its label's field, a tuple of several, or None.
        _number, _folder, _group: Its number in the user's file, that file's folder, and its group's name.
        _kin: The hash that it shares with its near-duplicates.
        _left_out: Its share of the number of rows that were left out on loading.
        _has_null: Whether it has a null label, which only an optional output can match.
        _is_checked, _is_taught: Whether `checked_rows` has seen it, and whether a teacher labelled it.
    """

    @classmethod
    def of(cls, example: dspy.Example, **notes: Any) -> "Row":
        row = cls({name: example[name] for name in example})
        kept = {name: value for name, value in vars(example).items() if name in ("_input_keys", *_NOTES)}
        row.__dict__.update(kept | notes)
        return row

    def copy(self, **fields: Any) -> "Row":
        return Row.of(super().copy(**fields), **{name: vars(self)[name] for name in _NOTES if name in vars(self)})


class Unordered(list[Any]):
    """A label that lists classes, which are right in any order. It is a list, because a set's order varies."""


def make_row(inputs: Mapping[str, Any], /, **hidden: Any) -> Row:
    """Make a benchmark's row. A `hidden` field is a label only if it is named like an output."""
    return Row.of(dspy.Example({**inputs, **hidden}).with_inputs(*inputs), _label=None)


def as_examples(data: Iterable[Any], name: str = "data") -> list[dspy.Example]:
    """Check that `data` holds examples, or dictionaries that can become examples."""
    rows = list(data) if isinstance(data, Iterable) and not isinstance(data, str) else [data]
    if not rows:
        raise InputError(f"{name} holds no rows.")
    if strays := [row for row in rows if not isinstance(row, dspy.Example | dict)]:
        raise InputError(f"{name} must hold dspy.Examples, as hmaw.evals.load returns; got {type(strays[0]).__name__}.")
    return [_with_customer_marked(row if isinstance(row, dspy.Example) else dspy.Example(row)) for row in rows]


def _with_customer_marked(row: dspy.Example) -> dspy.Example:
    """Mark a row's `Customer` as an input. Its other fields are for the metric, and are not labels."""
    customers = [name for name in row if isinstance(row[name], Customer)]
    if len(customers) > 1:
        raise InputError(f"A row holds one Customer; got {', '.join(customers)}.")
    if not customers or "_label" in vars(row):
        return row
    return Row.of(row.with_inputs(*{*customers, *(input_keys(row) or ())}), _label=None)


def inputs_for(program: dspy.Module, example: dspy.Example) -> dict[str, Any]:
    """Return the arguments for `program`. If the example marks its inputs, no other field is ever passed."""
    signature: Signature | None = getattr(program, "signature", None)
    if signature is not None:
        return inputs_in(signature, example)
    if input_keys(example) is None:
        raise InputError("These examples do not mark their inputs. Call .with_inputs(...) on each.")
    return _first_inputs(example)


def inputs_in(signature: Signature, example: dspy.Example) -> dict[str, Any]:
    """Return an example's inputs under the signature's names, with the files that they name attached."""
    folder = vars(example).get("_folder")
    return {name: attached(name, cell, signature, folder) for name, cell in matched_inputs(signature, example).items()}


def matched_inputs(signature: Signature, example: dspy.Example) -> dict[str, Any]:
    wanted, offered = list(signature.input_fields), _first_inputs(example)
    if input_keys(example) is not None and len(wanted) == len(offered) == 1:
        return dict(zip(wanted, offered.values(), strict=True))
    try:
        return bind(signature, (), {name: offered[name] for name in wanted if name in offered})
    except InputError:
        raise InputError(
            f"The team reads {', '.join(wanted)}, but the data's inputs are {', '.join(offered)}. Make the names agree."
        ) from None


def offered_inputs(example: dspy.Example) -> dict[str, Any]:
    """Return the fields that are marked as inputs, or all fields if none is."""
    marked = input_keys(example)
    return {name: example[name] for name in example if marked is None or name in marked}


def _first_inputs(example: dspy.Example) -> dict[str, Any]:
    """Return the offered inputs, with any `Customer` replaced by its first message."""
    offered = offered_inputs(example)
    return {name: value.opening if isinstance(value, Customer) else value for name, value in offered.items()}


def number_of(example: dspy.Example) -> int | None:
    """Return a row's number in the user's data, from 1."""
    return vars(example).get("_number")


def id_of(example: dspy.Example, place: int) -> str:
    """Return a row's `id` field, or else its id in its benchmark, or else `place`."""
    return str(example.get("id", vars(example).get("_id", place)))


def inputs_key(inputs: Mapping[str, Any]) -> str:
    """Return a key that is equal for equal inputs, ignoring spacing."""
    return json.dumps({name: to_text(value).split() for name, value in inputs.items()}, sort_keys=True)


def labels_for(outputs: Iterable[str], example: dspy.Example) -> dict[str, Any]:
    """Return the label of each output that has one. A lone label of another name goes to the last output."""
    outputs, marked = list(outputs), input_keys(example)
    labels = {name: example[name] for name in example if name not in (marked or ())}
    named = {name: labels[name] for name in outputs if name in labels}
    lone = next(iter(labels)) if marked and len(labels) == 1 else None
    label = vars(example).get("_label", lone)
    return named | ({outputs[-1]: labels[label]} if label in labels and outputs and label not in outputs else {})


def label_names(example: dspy.Example) -> list[str]:
    """Name the fields that `load` took for labels."""
    label = vars(example).get("_label")
    return list(label) if isinstance(label, tuple) else [label] if label else []


def accepted_answers(label: Any) -> list[Any]:
    """List the right answers for a single-valued output: the items of a list label, or else the label.

    A table holds such a list as text. There it must list texts, because "[0, 1]" may be one answer.
    """
    if isinstance(label, Unordered):
        return [label]
    items = structured(label)
    kinds = str if isinstance(label, str) else str | int | float
    is_list = isinstance(items, list | tuple) and items and all(isinstance(item, kinds) for item in items)
    return list(items) if is_list else [label]


def right_answer(label: Any, field: FieldInfo) -> Any:
    """Convert a label to the output's type. Raises ValueError if that type cannot hold it."""
    if label is None:
        if allows_none(field.annotation):
            return None
        raise ValueError("It is null.")
    if isinstance(label, set | frozenset):
        label = sorted(label, key=to_text)
    is_one_value = not is_collection(field.annotation) and description_of("", field) != "JSON"
    if is_one_value and label == []:
        raise ValueError("It lists no answer.")
    return as_type(accepted_answers(label)[0] if is_one_value else label, field.annotation)
