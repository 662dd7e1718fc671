"""Whether calls are among those that a BFCL task accepts.

A task lists the accepted values of each parameter. An empty text among them means that it may be left out.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hmaw._util.text import clip
from hmaw.evals.benchmarks.support.calls import Call

Options = Mapping[str, list[Any]]

TYPES = {"string": str, "any": str, "integer": int, "float": float, "boolean": bool, "dict": dict}
TYPES |= {"array": list, "tuple": list}


class Wanted(NamedTuple):
    """One call that a task wants. `schema` is that of the function's parameters."""

    name: str
    options: Options
    schema: Mapping[str, Any]


def mismatch(calls: Sequence[Call], wanted: Sequence[Wanted]) -> str | None:
    """Why `calls` are wrong, if they are. Each wanted call takes the first of them that fits, so order is free."""
    if len(calls) != len(wanted):
        return f"There are {len(calls)} calls, and there should be {len(wanted)}."
    unused = list(calls)
    for want in wanted:
        faults = {place: _fault(call, want) for place, call in enumerate(unused) if _is_named(call, want.name)}
        fitting = [place for place, fault in faults.items() if fault is None]
        if not fitting:
            return next(iter(faults.values()), f"A call of {want.name} is missing.")
        del unused[fitting[0]]
    return None


def _is_named(call: Call, name: str) -> bool:
    return call.name == name or (call.native and call.name == name.replace(".", "_"))


def _fault(call: Call, want: Wanted) -> str | None:
    described = want.schema["properties"]
    needed = [*want.schema.get("required", ()), *(name for name, values in want.options.items() if "" not in values)]
    if missing := [name for name in needed if name not in call.arguments]:
        return f"{want.name} lacks {missing[0]}."
    for name, value in call.arguments.items():
        if name not in described or name not in want.options:
            return f"{want.name} should not be given {clip(name, 80)}."
        if not _is_accepted(value, want.options[name], described[name]):
            return f"{want.name} has a wrong value for {name}, or one that is not of type {described[name]['type']}."
    return None


def _is_accepted(value: Any, accepted: list[Any], schema: Mapping[str, Any]) -> bool:
    kind, item_kind = TYPES.get(schema["type"]), TYPES.get(schema.get("items", {}).get("type"))
    if (schema["type"], type(value)) == ("tuple", tuple):
        value = list(value)
    if kind is float and type(value) is int and abs(value) < 1e308:
        value = float(value)
    if _kind_of(accepted) not in (None, kind):  # The task's own values break the schema, as a variable's name does.
        return type(value) in (kind, _kind_of(accepted)) and value in accepted
    if type(value) is not kind:
        return False
    if kind is dict:
        return any(_has_entries(value, options) for options in accepted)
    return _has_items(value, accepted, item_kind) if isinstance(value, list) else _plain(value) in map(_plain, accepted)


def _has_items(value: list[Any], accepted: list[Any], item_kind: type | None) -> bool:
    lists = [option or [] for option in accepted if isinstance(option, list) or option == ""]
    if item_kind is dict:
        return any(len(value) == len(option) and all(map(_has_entries, value, option)) for option in lists)
    # An integer passes for a float, but not within a list, unless the task has such a list or makes it optional.
    is_typed = "" in accepted or any({*map(type, value)} <= {item_kind, _kind_of(option)} for option in lists)
    return (is_typed or not item_kind) and [*map(_plain, value)] in ([*map(_plain, option)] for option in lists)


def _kind_of(accepted: list[Any]) -> type | None:
    return next((type(option) for option in accepted if option != ""), None)


def _has_entries(value: Any, options: Any) -> bool:
    if not (isinstance(value, dict) and isinstance(options, dict)):
        return False
    listed = {key: accepted if isinstance(accepted, list) else [accepted] for key, accepted in options.items()}
    is_complete = all(key in value or "" in accepted for key, accepted in listed.items())
    return is_complete and all(_plain(entry) in map(_plain, listed.get(key, ())) for key, entry in value.items())


def _plain(value: Any) -> Any:
    """Text without its case, spaces and light punctuation, so that "April 1, 2024" equals "april 1 2024"."""
    return re.sub(r"[-_*^/., ]", "", value.lower()).replace("'", '"') if isinstance(value, str) else value
