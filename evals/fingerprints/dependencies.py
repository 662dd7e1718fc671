"""Find what a user's code depends on: their other modules, their classes, and the data in those.

Installed libraries are not followed. Nor is what the code itself changes as it runs, such as a cache or a counter.
"""

import datetime
import hashlib
import importlib
import inspect
import json
import re
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cached_property, partial
from importlib.util import find_spec, resolve_name
from itertools import pairwise
from numbers import Number
from pathlib import PurePath
from types import MethodType, ModuleType, SimpleNamespace
from typing import Any

import dspy
import pydantic

from hmaw.evals.fingerprints.usercode import CONSTANTS, functions_of, is_users, steps_of, text_of

Named = tuple[str, Any]

_SCALARS = (str, bytes, Number, re.Pattern, PurePath, range, datetime.date, datetime.timedelta)
_CONTAINERS = (list, tuple, dict, set, frozenset)
_WRAPPERS = (partial, property, cached_property, staticmethod, classmethod, MethodType)
_WRAPPED = ("fget", "func", "args", "keywords", "__func__", "__self__")
_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR")
_STORES = ("STORE_GLOBAL", "STORE_ATTR", "STORE_SUBSCR", "DELETE_SUBSCR")
_MUTATORS = ("add", "append", "clear", "discard", "extend", "insert", "pop", "remove", "setdefault", "update")


def dependencies_of(value: Any) -> list[Any]:
    """List what a function, a class or an object depends on that `code_of` leaves out. Self-contained code has none."""
    state = _state_of(_Walk(value, ()).functions)
    return _Walk(value, state).found


class _Walk:
    """Everything that can be reached from `root`, except through the names in `state`."""

    def __init__(self, root: Any, state: Collection[str]) -> None:
        self.found: list[Any] = []
        self.functions = functions_of(root) if _is_code(root) and not isinstance(root, type) else []
        self._seen = {id(function): function for function in self.functions}
        waiting = list(self._start(root))
        for name, value in waiting:  # The list grows.
            if name in state:  # Only the code in it counts, as in a registry that a decorator fills.
                waiting += [("", each) for _, each in _contents(value) if inspect.isfunction(each)]
            elif isinstance(value, _SCALARS):
                self.found.append([name, value])
            elif id(value) not in self._seen:
                self._seen[id(value)] = value
                waiting += self._open(name, value)

    def _start(self, root: Any) -> Iterator[Named]:
        for function in filter(_is_editable, list(self.functions)):
            yield from ((name, held) for name, held in _globals_of(function) if not isinstance(held, CONSTANTS))
            yield from _imported_by(function)
            yield from (pair for pair in _captured_by(function) if function is not root)
            yield from (pair for pair in _defaults_of(function) if not isinstance(pair[1], CONSTANTS))
        if inspect.isfunction(root) or isinstance(root, type):
            yield root.__name__, root
            return
        if not _is_code(root):
            yield "", root
        elif _is_editable(type(root)):
            self._seen[id(root)] = root
            yield "", type(root)
            used = {name for function in self.functions for name in _names_in(function)}
            for name, held in getattr(root, "__dict__", {}).items():
                is_plain = isinstance(held, (*_SCALARS, *_CONTAINERS)) and not name.startswith("_")
                if name in used and not is_plain and not isinstance(held, dspy.Module):
                    yield name, held

    def _open(self, name: str, value: Any) -> Iterable[Named]:
        """Record what identifies `value`, and return its parts."""
        if isinstance(value, _CONTAINERS):
            try:
                self.found.append([name, hashlib.sha256(json.dumps(value).encode()).hexdigest()])
                return ()
            except (TypeError, ValueError):
                self.found.append([name, len(value)])
                return _contents(value)
        if isinstance(value, _WRAPPERS):
            return [(name, getattr(value, part)) for part in _WRAPPED if hasattr(value, part)]
        if inspect.isroutine(value):
            return self._open_function(name, value)
        if isinstance(value, type):
            return self._open_class(value) if _is_editable(value) else ()
        is_ours = callable(value) and is_dataclass(value) and not is_users(value)
        if is_ours or isinstance(value, dspy.Module | dspy.BaseLM | dspy.Tool):
            self.found.append([name, value])  # A fingerprint knows these.
        elif isinstance(value, SimpleNamespace) or _is_editable(type(value)):
            return [("", type(value)), *_members(value)]
        return ()

    def _open_function(self, name: str, function: Any) -> Iterator[Named]:
        if hasattr(function, "__wrapped__"):
            yield name, function.__wrapped__
        if not (inspect.isfunction(function) and _is_editable(function)):
            if name.isupper() or not name:  # A choice among a library's functions.
                self.found.append([name, getattr(function, "__qualname__", "")])
            return
        self.functions.append(function)
        self.found.append([name, text_of(function)])
        yield from (*_globals_of(function), *_imported_by(function), *_captured_by(function), *_defaults_of(function))

    def _open_class(self, kind: type) -> Iterator[Named]:
        if issubclass(kind, pydantic.BaseModel):  # A signature is one.
            self.found.append([kind.__doc__, re.sub(r" at 0x\w+", "", repr(kind.model_fields))])
        yield from (("", base) for base in kind.__bases__)
        yield from _members(kind)


def _is_code(value: Any) -> bool:
    return callable(value) or hasattr(value, "compile")


def _is_editable(value: Any) -> bool:
    """Whether a function, a class or a module is the user's own, and not an installed library's."""
    if inspect.isfunction(value):
        return _is_own_module(value.__globals__.get("__name__") or "")
    return _is_own_module(value.__name__ if isinstance(value, ModuleType) else value.__module__)


def _is_own_module(name: str) -> bool:
    package = name.partition(".")[0]
    if not is_users(SimpleNamespace(__module__=package)):
        return False
    spec = getattr(sys.modules[package], "__spec__", None) if package in sys.modules else package and find_spec(package)
    if not spec or package == "__main__":
        return True
    path = PurePath(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return path.is_absolute() and not is_installed and not path.is_relative_to(sysconfig.get_path("stdlib"))


def _names_in(function: Any) -> list[str]:
    return [step.argval for step in steps_of(function.__code__) if isinstance(step.argval, str)]


def _globals_of(function: Any) -> Iterator[Named]:
    for step in steps_of(function.__code__):
        if step.opname == "LOAD_GLOBAL" and not isinstance(held := function.__globals__.get(step.argval), ModuleType):
            yield step.argval, held


def _captured_by(function: Any) -> Iterator[Named]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It is not set yet.
            yield name, cell.cell_contents


def _defaults_of(function: Any) -> list[Named]:
    return [("", value) for value in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())]


def _imported_by(function: Any) -> Iterator[Named]:
    """Yield what a function reads from the user's modules that it, or its module, imports."""
    names = dict.fromkeys(_names_in(function))
    held = [*(function.__globals__.get(name) for name in names), *(each for _, each in _captured_by(function))]
    modules = [each for each in held if isinstance(each, ModuleType) and _is_editable(each)]
    modules += _modules_imported_within(function)
    for module in modules:  # The list grows.
        read = [(name, vars(module)[name]) for name in names if name in vars(module) and not name.startswith("__")]
        for name, value in read or _members(module):  # With no name to go by, it may read any.
            if not isinstance(value, ModuleType):
                yield name, value
            elif _is_editable(value) and value not in modules:
                modules.append(value)


def _modules_imported_within(function: Any) -> Iterator[ModuleType]:
    steps = steps_of(function.__code__)
    for level, wanted, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError):
                name = resolve_name("." * level.argval + step.argval, function.__globals__.get("__package__"))
                if _is_own_module(name):
                    importlib.__import__(name, fromlist=wanted.argval or ())
                    yield sys.modules[name]


def _members(holder: Any) -> list[Named]:
    """List an object's attributes, without Python's own."""
    slots = {name: getattr(holder, name, None) for name in getattr(type(holder), "__slots__", ())}
    members = slots | dict(getattr(holder, "__dict__", {}))
    return [(name, value) for name, value in members.items() if not name.startswith("__") or inspect.isfunction(value)]


def _contents(value: Any) -> list[Named]:
    if isinstance(value, dict):
        return [("", each) for pair in value.items() for each in pair]
    if isinstance(value, set | frozenset):
        return [("", each) for each in sorted(value, key=repr)]
    return [("", each) for each in value] if isinstance(value, list | tuple) else []


def _state_of(functions: Iterable[Any]) -> set[str]:
    """Name the globals and attributes that these functions change after setup."""
    state = set()
    for function in functions:
        if function.__name__ in ("__init__", "__post_init__"):
            continue
        steps = steps_of(function.__code__)
        stores = [step for step in steps if step.opname in _STORES]
        state |= {step.argval for step in stores if isinstance(step.argval, str)}
        targets = {_start_of(step) for step in stores if step.opname != "STORE_GLOBAL"}
        for step, following in pairwise(steps):
            is_mutated = following.opname in ("LOAD_ATTR", "LOAD_METHOD") and following.argval in _MUTATORS
            if step.opname in _LOADS and (is_mutated or _start_of(step) in targets):
                state.add(step.argval)
    return state


def _start_of(step: Any) -> tuple[int, int]:
    return step.positions.lineno, step.positions.col_offset
