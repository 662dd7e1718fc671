"""Short texts that tell one job from another, for checkpoints and for a study's finished cells.

Stored files are found by them, so they must outlast a release. They leave out hmaw's own source, and options at their
defaults.
"""

import dis
import hashlib
import inspect
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass
from functools import partial
from types import CodeType
from typing import Any

import dspy

from hmaw.evals.examples import inputs_key
from hmaw.keys import without_secrets
from hmaw.models.cache import server_of
from hmaw.predictors import agents_of, calls_per_query
from hmaw.protocols import Protocol
from hmaw.signatures import describe_outputs
from hmaw.tools.toolbox import as_tools

_HOW_NOT_WHAT = ("checkpoint", "concurrency", "num_threads", "progress", "track", "timeout")
_DATA, _NOT_DATA = (bool, int, float, str, list, tuple, dict), ("callbacks", "history")
_CONSTANTS = (int, float, str, re.Pattern)


def fingerprint(*parts: Any) -> str:
    """The same in any process, for teams, rows, models, metrics and optimisers that would give the same results."""
    return hashlib.sha256(json.dumps(_plain(parts), sort_keys=True).encode()).hexdigest()[:32]


def _plain(value: Any, depth: int = 0) -> Any:
    def each(items: Iterable[Any]) -> list[Any]:
        return [_plain(item, depth + 1) for item in items]

    if value is None or isinstance(value, bool | int | float | str):
        return value
    if depth > 12:
        return None
    if isinstance(value, list | tuple):
        return each(value)
    if isinstance(value, Mapping):
        return sorted(each((str(key), item) for key, item in value.items() if key not in _HOW_NOT_WHAT), key=str)
    if isinstance(value, dspy.Example):
        return (
            each(value.items())
            if value._input_keys is None
            else [inputs_key(value.inputs().toDict()), each(value.labels().items())]
        )
    if isinstance(value, dspy.BaseLM):
        return each([server_of(value), without_secrets(value.kwargs)])
    if isinstance(value, dspy.Module):
        return each(_parts_of(value))
    if isinstance(value, partial):
        return each([value.func, value.args, value.keywords])
    if inspect.isfunction(value):
        captured = inspect.getclosurevars(value).nonlocals if value.__closure__ else {}
        captured = {name: held for name, held in captured.items() if held is not value}
        return each([_source_of(value), value.__defaults__, value.__kwdefaults__, captured])
    if inspect.ismethod(value):
        return each([value.__func__, _data_in(value.__self__)])
    is_open = is_dataclass(value) or isinstance(value, Protocol | dspy.teleprompt.Teleprompter)
    if callable(value) and not (is_open or isinstance(value, type)):
        return each([type(value).__qualname__, _source_of(value.__call__), _data_in(value)])
    settings = _chosen(value) if is_open and not isinstance(value, type) and hasattr(value, "__dict__") else {}
    return each([getattr(value, "__qualname__", type(value).__qualname__), settings])


def _parts_of(team: dspy.Module) -> list[Any]:
    agents = [
        [
            [name, agent.signature.signature, describe_outputs(agent.predict.signature), agent.frozen],
            [agent.role, agent.task, agent.instructions, list(agent.notes), [demo.items() for demo in agent.demos]],
            [without_secrets(agent.settings), agent.own_model, [tool.name for tool in as_tools(agent.tools)]],
        ]
        for name, agent in agents_of(team).items()
    ]
    options = getattr(getattr(team, "_recipe", None), "options", {})
    is_built_in = type(team).__module__.startswith(("hmaw.", "dspy."))
    own = [] if is_built_in else [_source_of(type(team).forward), _data_in(team)]
    return [type(team).__name__, calls_per_query(team), without_secrets(options), agents, *own]


def _chosen(holder: Any) -> dict[str, Any]:
    """Its attributes, without those of hmaw's own options that are at their defaults."""
    defaults = {each.name: each.default for each in fields(holder)} if is_dataclass(holder) and _is_ours(holder) else {}
    return {name: value for name, value in vars(holder).items() if repr(value) != repr(defaults.get(name, MISSING))}


def _is_ours(value: Any) -> bool:
    return (getattr(value, "__module__", None) or "").startswith("hmaw.")


def _source_of(function: Any) -> list[Any]:
    """Its text, with that of the helpers in its module that it reaches, and the constants that they read."""
    if _is_ours(function) and function.__name__ != "<lambda>":
        return [function.__qualname__]
    found, waiting = dict[str, Any](), [function]
    for each in waiting:
        for name, value in _globals_of(inspect.unwrap(each)).items():
            if name not in found and inspect.isfunction(value) and value.__module__ == function.__module__:
                found[name] = _text_of(value)
                waiting.append(value)
            elif isinstance(value, _CONSTANTS):
                found[name] = repr(value)
    return [_text_of(function), sorted(found.items())]


def _globals_of(function: Any) -> dict[str, Any]:
    """Those that it reads and does not assign."""
    steps = list(_steps_of(function.__code__)) if hasattr(function, "__code__") else []
    read, stored = ({step.argval for step in steps if step.opname == kind} for kind in ("LOAD_GLOBAL", "STORE_GLOBAL"))
    return {name: function.__globals__.get(name) for name in read - stored}


def _steps_of(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _steps_of(inner)


def _text_of(function: Any) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):  # It was typed at a prompt, or is not Python.
        code = getattr(function, "__code__", None)
        constants = code and [each for each in code.co_consts if not inspect.iscode(each)]
        return repr([getattr(function, "__qualname__", ""), code and (code.co_code, code.co_names), constants])


def _data_in(holder: Any) -> Mapping[str, Any]:
    """Its public attributes that are plain data."""
    attributes = {name: value for name, value in getattr(holder, "__dict__", {}).items() if name not in _NOT_DATA}
    return without_secrets(
        {name: value for name, value in attributes.items() if isinstance(value, _DATA) and not name.startswith("_")}
    )
