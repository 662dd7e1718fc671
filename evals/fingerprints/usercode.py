"""Read a user's own code, so that editing a metric, a tool or a team changes its fingerprint."""

import dis
import inspect
import linecache
import os
import re
import tokenize
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any

CONSTANTS = (int, float, str, re.Pattern)
_LIBRARIES = ("hmaw", "dspy", "pydantic", "builtins", "typing", "abc")


def is_users(value: Any) -> bool:
    return (getattr(value, "__module__", None) or "").partition(".")[0] not in _LIBRARIES


def code_of(value: Any) -> list[Any]:
    """Return the source of a function or of an object's methods, with the helpers and constants that they use.

    A library's function gives its name alone, so that the result outlasts an upgrade.
    """
    if inspect.isfunction(value) and not _needs_text(value):
        return [value.__qualname__]
    functions = functions_of(value)
    assigned = {step.argval for each in functions for step in steps_of(each.__code__) if step.opname == "STORE_GLOBAL"}
    constants = {
        name: repr(held)
        for function in functions
        for name, held in _globals_of(function)
        if isinstance(held, CONSTANTS) and name not in assigned
    }
    return [[[text_of(function), _defaults_of(function)] for function in functions], sorted(constants.items())]


def functions_of(value: Any) -> list[Any]:
    """List a function, or an object's methods, and the helpers that they call in their own modules."""
    kinds = filter(is_users, type(value).__mro__)
    members = (
        [value] if inspect.isfunction(value) else [each for kind in kinds for _, each in sorted(vars(kind).items())]
    )
    functions = [each for each in map(_unwrapped, members) if inspect.isfunction(each) and _needs_text(each)]
    for function in functions:  # The list grows.
        for _, held in _globals_of(function):
            if inspect.isfunction(held) and held.__module__ == function.__module__ and held not in functions:
                functions.append(held)
    return functions


@lru_cache(maxsize=4096)
def steps_of(code: CodeType) -> tuple[dis.Instruction, ...]:
    """List the instructions of `code` and of the functions within it."""
    return tuple(step for each in _nested(code) for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG")


def text_of(function: Any) -> str:
    """Return a function's source, or its bytecode if it was typed at a prompt or its file has since been edited."""
    code = function.__code__
    try:
        source = inspect.getsource(code)
        if not os.path.isfile(code.co_filename) or code in _compiled("".join(linecache.getlines(code.co_filename))):
            return source
    except (OSError, SyntaxError, TypeError, tokenize.TokenError):
        pass
    return repr([function.__qualname__, *(part for each in _nested(code) for part in _bytecode_of(each))])


def _needs_text(function: Any) -> bool:
    """Tell whether a function's name is not enough to identify it."""
    return is_users(function) or function.__name__ == "<lambda>"


def _globals_of(function: Any) -> list[tuple[str, Any]]:
    names = [step.argval for step in steps_of(function.__code__) if step.opname == "LOAD_GLOBAL"]
    return [(name, _unwrapped(function.__globals__.get(name))) for name in names]


def _unwrapped(member: Any) -> Any:
    """Return the function behind a decorator or a property."""
    member = member.fget if isinstance(member, property) else member
    return inspect.unwrap(member) if inspect.isroutine(member) else member


def _defaults_of(function: Any) -> list[str]:
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    return [repr(value) for value in defaults if isinstance(value, CONSTANTS)]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _nested(inner)


@lru_cache(maxsize=64)
def _compiled(source: str) -> frozenset[CodeType]:
    return frozenset(_nested(compile(source, "<source>", "exec", dont_inherit=True)))


def _bytecode_of(code: CodeType) -> list[Any]:
    constants = [sorted(map(repr, each)) if isinstance(each, frozenset) else each for each in code.co_consts]
    return [code.co_code, code.co_names, [each for each in constants if not inspect.iscode(each)]]
