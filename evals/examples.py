"""Match an example's fields to a program's: by name, or by position where there is no doubt."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import dspy

from hmaw._dspy import input_keys
from hmaw._util.text import to_text
from hmaw.errors import InputError
from hmaw.signatures import Signature, bind

_NOTES = ("_id", "_label", "_metric", "_tools")


class Row(dspy.Example):
    """An example with notes that survive copying: its id, its label's field, and its benchmark's metric and tools."""

    @classmethod
    def of(cls, example: dspy.Example, **notes: Any) -> "Row":
        row = cls({name: example[name] for name in example})
        kept = {name: value for name, value in vars(example).items() if name in ("_input_keys", *_NOTES)}
        row.__dict__.update(kept | notes)
        return row

    def copy(self, **fields: Any) -> "Row":
        return Row.of(super().copy(**fields), **{name: vars(self)[name] for name in _NOTES if name in vars(self)})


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
    return [row if isinstance(row, dspy.Example) else dspy.Example(row) for row in rows]


def inputs_for(program: dspy.Module, example: dspy.Example) -> dict[str, Any]:
    """What `program` is called with. Where the example marks its inputs, nothing else is ever passed."""
    signature: Signature | None = getattr(program, "signature", None)
    marked = input_keys(example)
    offered = {name: example[name] for name in example if marked is None or name in marked}
    if signature is None:
        if marked is None:
            raise InputError("These examples do not mark their inputs. Call .with_inputs(...) on each.")
        return offered
    wanted = list(signature.input_fields)
    if marked is not None and len(wanted) == len(offered) == 1:
        return dict(zip(wanted, offered.values(), strict=True))
    try:
        return bind(signature, (), {name: offered[name] for name in wanted if name in offered})
    except InputError:
        raise InputError(
            f"The team reads {', '.join(wanted)}, but the data's inputs are {', '.join(offered)}. Make the names agree."
        ) from None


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


def accepted_answers(label: Any) -> list[Any]:
    """The values that are right for an output that is one value: a list's items, or else the label itself."""
    is_list = isinstance(label, list | tuple) and label and not any(isinstance(item, list | dict) for item in label)
    return list(label) if is_list else [label]
