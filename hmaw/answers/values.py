"""Give an answer its output's type. The rules are the same for bare text and for a value within JSON."""

import dataclasses
import enum
import re
import types
from collections.abc import Hashable
from contextlib import suppress
from functools import cached_property, lru_cache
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
    """Convert text or JSON data to the type `kind`. Raise ValueError unless it clearly is one."""
    try:
        return _reader(kind).adapter.validate_python(_respelled(value, kind))
    except ValidationError as error:
        problem = error.errors()[0]
        place = "".join(f"{part}: " for part in problem["loc"])
        raise ValueError(f"{place}{problem['msg']}; got {clip(to_text(problem['input']), 60)!r}.") from None


def allows_none(kind: Any) -> bool:
    return kind is Any or (_is_choice(kind) and _reader(kind).has_none)


def is_collection(kind: Any) -> bool:
    """Whether a list is one value of this type."""
    if get_origin(kind) in (Union, types.UnionType):
        return any(map(is_collection, get_args(kind)))
    return (get_origin(kind) or kind) in _COLLECTIONS


def _is_choice(kind: Any) -> bool:
    return get_origin(kind) in (Literal, Union, types.UnionType)


def _respelled(value: Any, kind: Any) -> Any:
    """Rewrite `value` and its parts in the form that Pydantic accepts for `kind`."""
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if origin is Annotated:
        return _respelled(value, arguments[0])
    if origin in (Union, types.UnionType):
        return _of_union(value, arguments)
    if origin is Literal or isinstance(kind, enum.EnumMeta):
        return _reader(kind).choice(value)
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
    """Parse `text` as JSON, or find the one list or object in it. Leave other text for Pydantic to judge."""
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


@dataclasses.dataclass(frozen=True)
class _Reader:
    """The cached facts about a type. It is hashed by identity, since hashing a `Literal` reads all its choices."""

    identity: int
    kind: Any = dataclasses.field(compare=False)

    @cached_property
    def adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.kind)

    @cached_property
    def has_none(self) -> bool:
        return any(part is None or part is type(None) for part in get_args(self.kind))

    def choice(self, value: Any) -> Any:
        """Find the value of a `Literal` or an enum that `value` stands for."""
        if isinstance(value, Hashable) and (type(value), value) in self._exact:
            return self._exact[type(value), value]
        text = unfenced(value) if isinstance(value, str) else to_text(value)
        for reading in filter(None, (text, marked_answer(text))):
            matches = self._alike.get(normalise(reading)) or self._as_words.get(_words(reading), [])
            if not matches and (number := number_in(reading)) is not None:
                matches = self._alike.get(float(number), [])
            if len(matches) == 1:
                return matches[0]
        letters = self._letters
        if letters and (key := chosen_letter(text, dict.fromkeys(letters, ""))):
            return letters[key]
        raise ValueError(f"{clip(text, 60)!r} is not one of: {self._listed}.")

    @cached_property
    def _as_words(self) -> dict[str, list[Any]]:
        """The choices that are text, by their words, so that "Tax Expert" is `tax_expert`."""
        found: dict[str, list[Any]] = {}
        for choice in self._choices:
            if isinstance(choice, str):
                found.setdefault(_words(choice), []).append(choice)
        return found

    @cached_property
    def _choices(self) -> list[Any]:
        return list(get_args(self.kind)) or [each.value for each in self.kind]

    @cached_property
    def _exact(self) -> dict[tuple[type, Any], Any]:
        names = {(str, name): member for name, member in getattr(self.kind, "__members__", {}).items()}
        return names | {(type(each), each): each for each in self._choices if isinstance(each, Hashable)}

    @cached_property
    def _alike(self) -> dict[str | float, list[Any]]:
        alike: dict[str | float, list[Any]] = {}
        for each in self._choices:
            for key in (normalise(each), each) if type(each) in (int, float) else (normalise(each),):
                alike.setdefault(key, []).append(each)
        return alike

    @cached_property
    def _letters(self) -> dict[str, Any]:
        keys = {str(each): each for each in self._choices}
        return keys if all(len(key) == 1 for key in keys) else {}

    @cached_property
    def _listed(self) -> str:
        return clip(", ".join(map(str, self._choices)), 200)


def _reader(kind: Any) -> _Reader:
    return _remembered(_Reader(id(kind), kind))


@lru_cache(maxsize=256)
def _remembered(reader: _Reader) -> _Reader:
    return reader


def _words(text: str) -> str:
    """Replace the underscores and hyphens that join words by spaces. A hyphen after a digit may mean a range."""
    return re.sub(r"(?<=\w)_(?=\w)|(?<=[^\W\d])-(?=\w)", " ", normalise(text))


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
