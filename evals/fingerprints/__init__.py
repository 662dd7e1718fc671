"""Hashes that identify a job, by which its checkpoint or a study's finished cells are found.

They must stay the same from release to release. They leave out hmaw's own source, and its options at
their defaults.
"""

import datetime
import hashlib
import inspect
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from functools import partial
from numbers import Number
from pathlib import PurePath
from typing import Any

import dspy
import pydantic

from hmaw._dspy import input_keys
from hmaw._util.redaction import without_secrets
from hmaw.evals.fingerprints.dependencies import dependencies_of
from hmaw.evals.fingerprints.usercode import code_of, is_users
from hmaw.evals.rows.customer import customer_of
from hmaw.evals.rows.examples import inputs_key
from hmaw.models.apis.addresses import server_of
from hmaw.programs.predictors import agents_of, calls_per_query
from hmaw.prompting.protocols import Protocol
from hmaw.signatures import describe_outputs
from hmaw.tools.lending import as_tools

_IRRELEVANT_SETTINGS = ("checkpoint", "concurrency", "num_threads", "progress", "track", "timeout")
_WRITTEN_OUT = (bytes, Enum, Number, PurePath, datetime.date, datetime.time, datetime.timedelta, range)
_DATA = (str, list, tuple, dict, set, frozenset, re.Pattern, *_WRITTEN_OUT)
_NOT_DATA = ("callbacks", "history")


def fingerprint(*parts: Any, with_code: bool = True, is_thorough: bool = False) -> str:
    """Hash teams, rows, models, metrics and optimisers by what affects their results, alike in any process.

    Args:
        with_code: If False, a function counts by its name alone.
        is_thorough: Whether to add the user's modules that the code imports, and an optimiser's `revision` and code.
    """
    digest = hashlib.sha256()
    for piece in _json_pieces(parts, with_code, is_thorough=is_thorough):
        digest.update(piece.encode())
    return digest.hexdigest()[:32]


def _json_pieces(value: Any, with_code: bool, depth: int = 0, is_thorough: bool = False) -> Iterator[str]:
    """Yield the JSON of `_plain(value)` in pieces, so that a large data set is never copied whole."""
    if depth > 1 or not isinstance(value, list | tuple) or isinstance(value, _WRITTEN_OUT):
        yield json.dumps(_plain(value, with_code, depth, is_thorough), sort_keys=True)
        return
    yield "["
    for place, item in enumerate(value):
        yield ", " if place else ""
        yield from _json_pieces(item, with_code, depth + 1, is_thorough)
    yield "]"


def _plain(value: Any, with_code: bool, depth: int = 0, is_thorough: bool = False) -> Any:
    def each(items: Iterable[Any]) -> list[Any]:
        return [_plain(item, with_code, depth + 1, is_thorough) for item in items]

    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, _WRITTEN_OUT):
        return str(value)
    if depth > 16:
        return None
    if isinstance(value, list | tuple):
        return each(value)
    if isinstance(value, set | frozenset):
        return sorted(each(value), key=str)
    if isinstance(value, Mapping):
        return sorted(each((str(key), item) for key, item in value.items()), key=str)
    return each([*_parts_of(value, with_code), *(_thorough_parts_of(value) if is_thorough else ())])


def _parts_of(value: Any, with_code: bool) -> list[Any]:
    if isinstance(value, dspy.Example):
        if input_keys(value) is None:
            return value.items()
        played = [customer.model, customer.max_turns] if (customer := customer_of(value)) else []
        return [inputs_key(value.inputs().toDict()), value.labels().items(), *played]
    if isinstance(value, dspy.BaseLM):
        return [server_of(value), _relevant_settings(value.kwargs)]
    if isinstance(value, dspy.Module):
        return _parts_of_team(value, with_code)
    if isinstance(value, dspy.Tool):
        return [value.name, value.desc, value.func]
    if isinstance(value, re.Pattern):
        return [value.pattern, value.flags]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    name = getattr(value, "__qualname__", type(value).__qualname__)
    if isinstance(value, type) or (callable(value) and not with_code):
        return [name]
    if inspect.isfunction(value):
        captured = inspect.getclosurevars(value).nonlocals if value.__closure__ else {}
        captured = {key: held for key, held in captured.items() if held is not value}
        return [code_of(value), value.__defaults__, value.__kwdefaults__, captured]
    if inspect.ismethod(value):
        return [value.__func__, code_of(value.__self__), _data_in(value.__self__)]
    code = [code_of(value), getattr(value, "__wrapped__", None)] if callable(value) else []
    if isinstance(value, dspy.teleprompt.Teleprompter):
        return [name, _relevant_settings(_non_default_attributes(value))]
    if (is_dataclass(value) or isinstance(value, Protocol | pydantic.BaseModel)) and hasattr(value, "__dict__"):
        return [name, _non_default_attributes(value), *code]
    return [name, _data_in(value), *code] if code else [name]


def _thorough_parts_of(value: Any) -> list[Any]:
    if isinstance(value, dspy.Module):
        own = [part for _, part in value.named_sub_modules() if is_users(part)]
        given = [each for part in own for each in _values_of(part)[1:]]
        given += [
            each for _, part in value.named_sub_modules() for each in _values_of(part) if inspect.isfunction(each)
        ]
        return [*given, *(each for part in own for each in dependencies_of(part))]
    if inspect.ismethod(value):
        return dependencies_of(value.__self__)
    if isinstance(value, dspy.Example | dspy.BaseLM | partial | re.Pattern):
        return []
    if hasattr(value, "compile") and not isinstance(value, type):
        revision = [value.revision] if getattr(value, "revision", 0) else []
        own = [code_of(value), _relevant_settings(_data_in(value)), dependencies_of(value)] if is_users(value) else []
        return [*revision, *own]
    is_known = not callable(value) and (is_dataclass(value) or isinstance(value, pydantic.BaseModel))
    return dependencies_of(value) if is_users(value) and not is_known else []


def _values_of(team: dspy.Module) -> tuple[Any, ...]:
    """Return a team's positional arguments, such as the function behind a bridged team."""
    return getattr(getattr(team, "_recipe", None), "values", ())


def _parts_of_team(team: dspy.Module, with_code: bool) -> list[Any]:
    agents = [
        [
            [name, agent.signature.signature, describe_outputs(agent.predict.signature), agent.frozen],
            [agent.role, agent.task, agent.instructions, list(agent.notes), [demo.items() for demo in agent.demos]],
            [_relevant_settings(agent.settings), agent.own_model, as_tools(agent.tools)],
            *([agent.tool_descriptions] if agent.tool_descriptions else []),  # Only if set, to keep older hashes.
            *([agent.pool.digest] if agent.pool else []),
        ]
        for name, agent in agents_of(team).items()
    ]
    options = getattr(getattr(team, "_recipe", None), "options", {})
    own = [[code_of(part), _data_in(part)] for _, part in team.named_sub_modules() if with_code and is_users(part)]
    return [type(team).__name__, calls_per_query(team), _relevant_settings(options), agents, own]


def _relevant_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Keep the settings that can affect a result, and no secrets."""
    return {name: value for name, value in without_secrets(settings).items() if name not in _IRRELEVANT_SETTINGS}


def _non_default_attributes(holder: Any) -> dict[str, Any]:
    """Return an object's attributes, without hmaw's own options that are at their defaults."""
    has_options = is_dataclass(holder) and not is_users(holder)
    defaults = {each.name: each.default for each in fields(holder)} if has_options else {}
    return {name: value for name, value in vars(holder).items() if repr(value) != repr(defaults.get(name, MISSING))}


def _data_in(holder: Any) -> Mapping[str, Any]:
    """Return an object's public attributes that are plain data."""
    attributes = {name: value for name, value in getattr(holder, "__dict__", {}).items() if name not in _NOT_DATA}
    return without_secrets(
        {name: value for name, value in attributes.items() if isinstance(value, _DATA) and not name.startswith("_")}
    )
