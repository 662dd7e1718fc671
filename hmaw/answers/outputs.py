"""Read a signature's outputs from a reply that was asked to be one JSON object."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import dspy
from pydantic.fields import FieldInfo

from hmaw._util.text import fix_surrogates, to_text
from hmaw.answers.json_text import json_objects, unfenced
from hmaw.answers.values import allows_none, as_type, is_collection, read_value
from hmaw.signatures import is_required


def read_outputs(reply: str, fields: Mapping[str, FieldInfo], message: str | None = None) -> dict[str, Any]:
    """Read each output's value. Raise ValueError, with the reason, if one is missing, mistyped or ambiguous.

    The model's reasoning and the `message` for its teammates are optional. If there is only one other output, the
    reply may be that output's bare value.
    """
    asides = [name for name, field in fields.items() if name == message or field.annotation is dspy.Reasoning]
    answers = {name: field for name, field in fields.items() if name not in asides}
    try:
        given = _given(reply, fields)
    except ValueError:
        if not all(_may_be_bare(reply, name, field) for name, field in answers.items()):
            raise
        given = {}
    outputs = {}
    for name in asides:
        text = to_text(given[name]) if given.get(name) is not None else ""
        outputs[name] = fix_surrogates(text or reply) if name == message else dspy.Reasoning(content=text)
    if len(answers) == 1:
        ((name, field),) = answers.items()
        try:
            outputs[name] = _lone_output(reply, given, name, field)
        except ValueError:
            if field.is_required() or message not in fields:
                raise
            outputs[name] = field.get_default(call_default_factory=True)
    elif answers and not given and unfenced(reply) != "{}":
        raise ValueError(f"It is not a JSON object with the keys {', '.join(answers)}.")
    else:
        outputs |= {name: _output(given, name, field) for name, field in answers.items()}
    return {name: outputs[name] for name in fields}


def _given(reply: str, fields: Mapping[str, FieldInfo]) -> dict[str, Any]:
    """Collect the values that the reply's JSON objects give for `fields`, ignoring the case of their keys."""
    names = {name.casefold(): name for name in fields}
    given: dict[str, Any] = {}
    for found in json_objects(reply):
        for key, value in found.items():
            name = key if key in fields else names.get(key.casefold())
            if name and given.setdefault(name, value) is not value and given[name] != value:
                raise ValueError(f"It gives {name} twice.")
    return given


def _may_be_bare(reply: str, name: str, field: FieldInfo) -> bool:
    """Whether the reply may be this output's bare value, rather than an object that holds it under its name."""
    is_list = unfenced(reply).startswith("[") and is_collection(field.annotation)
    return is_list or not re.search(rf"\b{name}\W?\s*:", reply, re.IGNORECASE)


def _output(given: Mapping[str, Any], name: str, field: FieldInfo) -> Any:
    if name in given:
        try:
            return as_type(given[name], field.annotation)
        except ValueError as error:
            raise ValueError(f"Its {name} is wrong. {error}") from None
    if not field.is_required():
        return field.get_default(call_default_factory=True)
    if allows_none(field.annotation):
        return None
    raise ValueError(f"It has no {name}.")


def _lone_output(reply: str, given: Mapping[str, Any], name: str, field: FieldInfo) -> Any:
    """Read the only answer field from its key, or else from the whole reply."""
    text = unfenced(reply)
    if text.startswith("[") and is_collection(field.annotation):
        with suppress(ValueError):  # Its items may have a key of the output's name.
            return read_value(reply, field)
    if given or (text == "{}" and not is_required(field)):
        return _output(given, name, field)
    value = read_value(reply, field)
    is_markup = text.startswith("<status>") or (text.startswith("{") and json_objects(text))
    if isinstance(value, str) and is_markup:
        raise ValueError(f"It has no {name}.")
    return value
