"""Check a request's JSON against an official SDK's types."""

import collections.abc
import types
from functools import cache
from typing import Annotated, Any, Literal, Required, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict

_SCALARS = {str: (str,), bool: (bool,), int: (int,), float: (int, float), type(None): (type(None),)}
_LISTS = (list, collections.abc.Iterable, collections.abc.Sequence)


@cache
def _fields(kind):
    hints = get_type_hints(kind, include_extras=True)
    return hints, {name for name, hint in hints.items() if get_origin(hint) is Required}


def mismatch(value, kind, place="body"):
    """Where `value` is not a `kind`, or None if it is one. Unlike the SDKs themselves, this allows no unknown key."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Required, Annotated):
        return mismatch(value, arguments[0], place)
    if origin in (Union, types.UnionType):
        faults = [mismatch(value, option, place) for option in arguments]
        return None if None in faults else max(faults, key=len)
    if origin is Literal:
        return None if value in arguments else place
    if is_typeddict(kind):
        hints, required = _fields(kind)
        if not isinstance(value, dict):
            return place
        if strays := sorted((value.keys() - hints.keys()) | (required - value.keys())):
            return f"{place}.{strays[0]}"
        return next(filter(None, (mismatch(item, hints[key], f"{place}.{key}") for key, item in value.items())), None)
    if origin in _LISTS or getattr(origin, "__name__", "") == "SequenceNotStr":
        if not isinstance(value, list):
            return place
        return next(filter(None, (mismatch(item, arguments[0], f"{place}[]") for item in value)), None)
    if origin is dict:
        return None if isinstance(value, dict) else place
    return None if kind in (Any, object) or type(value) in _SCALARS.get(kind, ()) else place
