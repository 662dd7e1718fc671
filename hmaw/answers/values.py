"""Give an answer its output's type. The rules are the same for bare text and for a value within JSON."""

import enum
import types
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import dspy
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from hmaw._util.text import clip, fix_surrogates, normalise, to_text
from hmaw.answers.json_text import json_lists, json_objects, json_value, unfenced
from hmaw.answers.numbers import number_in
from hmaw.answers.options import chosen_letter
from hmaw.answers.statements import marked_answer

_COLLECTIONS = (list, set, frozenset, tuple)


def read_value(text: str, field: FieldInfo) -> Any:
    """Read a typed value from bare text, as from a model that left out the JSON object around it."""
    if text == "null" and allows_none(field.annotation):
        return None
    return as_type(text, field.annotation)


def as_type(value: Any, kind: Any) -> Any:
    """`value`, which is text or JSON data, as a `kind`. Raises ValueError where it is not plainly one."""
    try:
        return TypeAdapter(kind).validate_python(_respelled(value, kind))
    except ValidationError as error:
        problem = error.errors()[0]
        place = "".join(f"{part}: " for part in problem["loc"])
        raise ValueError(f"{place}{problem['msg']}; got {clip(to_text(problem['input']), 60)!r}.") from None


def allows_none(kind: Any) -> bool:
    return kind is Any or any(part is None or part is type(None) for part in get_args(kind) if _is_choice(kind))


def is_collection(kind: Any) -> bool:
    """Whether a list is one value of this type."""
    if get_origin(kind) in (Union, types.UnionType):
        return any(map(is_collection, get_args(kind)))
    return (get_origin(kind) or kind) in _COLLECTIONS


def _is_choice(kind: Any) -> bool:
    return get_origin(kind) in (Literal, Union, types.UnionType)


def _respelled(value: Any, kind: Any) -> Any:
    """`value` with each of its parts spelled as Pydantic wants it for `kind`."""
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if origin is Annotated:
        return _respelled(value, arguments[0])
    if origin in (Union, types.UnionType):
        return _of_union(value, arguments)
    if origin is Literal:
        return _choice(value, arguments)
    if isinstance(kind, enum.EnumMeta):
        members: Mapping[str, Any] = kind.__members__
        values = [member.value for member in members.values()]
        return members[value] if value not in values and value in list(members) else _choice(value, values)
    if kind in (str, dspy.Reasoning):
        return "" if value is None else fix_surrogates(to_text(value))
    if kind in (int, float, bool):
        return _number_or_truth(value, kind)
    if isinstance(origin, type) and issubclass(origin, dspy.Type):
        return value
    if isinstance(value, str) and (origin in _COLLECTIONS or "{" in value or value.startswith(('"', "[", "`"))):
        value = _decoded(value, origin)
    return _with_parts_respelled(value, origin, arguments)


def _with_parts_respelled(value: Any, origin: Any, arguments: tuple[Any, ...]) -> Any:
    def part(item: Any, kind: Any) -> Any:
        if item is None or kind is Any:
            return item
        with suppress(ValueError):  # Pydantic says what is wrong, and where. The user's own validator may accept it.
            return item if kind is str and isinstance(item, dict | list) else _respelled(item, kind)
        return item

    if origin in _COLLECTIONS and isinstance(value, list) and arguments and arguments[1:] in ((), (...,)):
        return [part(item, arguments[0]) for item in value]
    if origin is dict and isinstance(value, dict) and arguments:
        return {key: part(item, arguments[1]) for key, item in value.items()}
    if isinstance(origin, type) and issubclass(origin, BaseModel) and isinstance(value, dict):
        kinds = {field.alias or name: field.annotation for name, field in origin.model_fields.items()}
        return {key: part(item, kinds[key]) if key in kinds else item for key, item in value.items()}
    return value


def _decoded(text: str, origin: Any) -> Any:
    """The JSON that `text` is, or the one list or object that it presents. Other text is left for Pydantic to judge."""
    with suppress(ValueError):
        return json_value(text)
    is_object = origin is dict or (isinstance(origin, type) and issubclass(origin, BaseModel))
    found = json_lists(text) if origin in _COLLECTIONS else json_objects(text) if is_object else []
    return found[0] if found and all(other == found[0] for other in found) else text


def _of_union(value: Any, kinds: tuple[Any, ...]) -> Any:
    if (type(value) in kinds and not isinstance(value, dict | list)) or value is None:
        return value
    others = [kind for kind in kinds if kind is not type(None)]
    if len(others) == 1 and value != "null":
        return _respelled(value, others[0])
    for kind in sorted(others, key=lambda kind: kind is str):
        with suppress(ValueError):
            return as_type(value, kind)
    return None if value == "null" else value


def _choice(value: Any, choices: Any) -> Any:
    for choice in choices:
        if type(choice) is type(value) and choice == value:
            return choice
    text = unfenced(value) if isinstance(value, str) else to_text(value)
    for reading in filter(None, (text, marked_answer(text))):
        matches = [choice for choice in choices if normalise(choice) == normalise(reading)]
        if not matches and (number := number_in(reading)) is not None:
            matches = [choice for choice in choices if type(choice) in (int, float) and choice == float(number)]
        if len(matches) == 1:
            return matches[0]
    keys = {str(choice): choice for choice in choices}
    if all(len(key) == 1 for key in keys) and (key := chosen_letter(text, dict.fromkeys(keys, ""))):
        return keys[key]
    raise ValueError(f"{clip(text, 60)!r} is not one of: {clip(', '.join(keys), 200)}.")


def _number_or_truth(value: Any, kind: type) -> Any:
    if isinstance(value, bool) and kind is not bool:
        raise ValueError(f"{to_text(value)} is not a number.")
    if not isinstance(value, str):
        return value
    text = normalise(marked_answer(value) or unfenced(value))
    number = None if kind is bool or "%" in text else number_in(text)
    if number is None:
        return text
    return int(number) if number.denominator == 1 else float(number)
