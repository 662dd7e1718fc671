"""Match an example's fields to a program's: by name, or by position where there is no doubt."""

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

    They are its id, its label's field or fields, its benchmark's metric and tools, its number, folder and group in
    the user's data, the hash that it shares with rows that are alike, its share of the rows that loading left out,
    whether it has a null label that no signature allowed, whether `checked_rows` has seen it,
    and whether a teacher labelled it.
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
    """A label that lists classes, which are right in any order. A set would be written differently in each process."""


def make_row(inputs: Mapping[str, Any], /, **hidden: Any) -> Row:
    """A benchmark's row. Only a `hidden` field that is named like an output can become a demonstration's answer."""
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
    """Make a row's customer an input. Its other fields are for the metric, and a lone one is no reply to learn."""
    customers = [name for name in row if isinstance(row[name], Customer)]
    if len(customers) > 1:
        raise InputError(f"A row holds one Customer; got {', '.join(customers)}.")
    if not customers or "_label" in vars(row):
        return row
    return Row.of(row.with_inputs(*{*customers, *(input_keys(row) or ())}), _label=None)


def inputs_for(program: dspy.Module, example: dspy.Example) -> dict[str, Any]:
    """What `program` is called with. Where the example marks its inputs, nothing else is ever passed."""
    signature: Signature | None = getattr(program, "signature", None)
    if signature is not None:
        return inputs_in(signature, example)
    if input_keys(example) is None:
        raise InputError("These examples do not mark their inputs. Call .with_inputs(...) on each.")
    return _first_inputs(example)


def inputs_in(signature: Signature, example: dspy.Example) -> dict[str, Any]:
    """An example's inputs under the signature's names, with the files that they name attached."""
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
    """The fields that are marked as inputs, or all of them where none is."""
    marked = input_keys(example)
    return {name: example[name] for name in example if marked is None or name in marked}


def _first_inputs(example: dspy.Example) -> dict[str, Any]:
    """The offered inputs, with only a customer's first message in its place."""
    offered = offered_inputs(example)
    return {name: value.opening if isinstance(value, Customer) else value for name, value in offered.items()}


def number_of(example: dspy.Example) -> int | None:
    """A row's number in the user's data, from 1."""
    return vars(example).get("_number")


def id_of(example: dspy.Example, place: int) -> str:
    """A row's `id` field, else its place in its benchmark, else `place`."""
    return str(example.get("id", vars(example).get("_id", place)))


def inputs_key(inputs: Mapping[str, Any]) -> str:
    """A text that two rows share if they ask the same thing."""
    return json.dumps({name: to_text(value).split() for name, value in inputs.items()}, sort_keys=True)


def labels_for(outputs: Iterable[str], example: dspy.Example) -> dict[str, Any]:
    """The right values for the `outputs` that have one. A lone label of another name goes to the last."""
    outputs, marked = list(outputs), input_keys(example)
    labels = {name: example[name] for name in example if name not in (marked or ())}
    named = {name: labels[name] for name in outputs if name in labels}
    lone = next(iter(labels)) if marked and len(labels) == 1 else None
    label = vars(example).get("_label", lone)
    return named | ({outputs[-1]: labels[label]} if label in labels and outputs and label not in outputs else {})


def label_names(example: dspy.Example) -> list[str]:
    """The fields that `load` took for labels."""
    label = vars(example).get("_label")
    return list(label) if isinstance(label, tuple) else [label] if label else []


def accepted_answers(label: Any) -> list[Any]:
    """The values that are right for an output that is one value: a list's items, or else the label itself.

    A table holds such a list as text. There it must list texts, because "[0, 1]" may be one answer.
    """
    if isinstance(label, Unordered):
        return [label]
    items = structured(label)
    kinds = str if isinstance(label, str) else str | int | float
    is_list = isinstance(items, list | tuple) and items and all(isinstance(item, kinds) for item in items)
    return list(items) if is_list else [label]


def right_answer(label: Any, field: FieldInfo) -> Any:
    """What a team that is right gives for an output. Raises ValueError if the output's type cannot hold the label."""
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
