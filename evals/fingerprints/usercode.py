"""The text of a user's own code, so that a stored result is not taken for that of an edited metric, tool or team."""

import dis
import inspect
import re
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any

_CONSTANTS = (int, float, str, re.Pattern)
_LIBRARIES = ("hmaw", "dspy", "pydantic", "builtins", "typing", "abc")


def is_users(value: Any) -> bool:
    return (getattr(value, "__module__", None) or "").partition(".")[0] not in _LIBRARIES


def code_of(value: Any) -> list[Any]:
    """Of a function, or of all an object's methods, with the helpers in their modules and the constants that they read.

    A library's function gives its name alone, so that the result outlasts an upgrade.
    """
    if not inspect.isfunction(value):
        kinds = filter(is_users, type(value).__mro__)
        return _reached(member for kind in kinds for _, member in sorted(vars(kind).items()))
    return _reached([value]) if _needs_text(value) else [value.__qualname__]


def _needs_text(function: Any) -> bool:
    """Whether its name is too little to know it by."""
    return is_users(function) or function.__name__ == "<lambda>"


def _reached(members: Iterable[Any]) -> list[Any]:
    functions = [each for each in map(_unwrapped, members) if inspect.isfunction(each) and _needs_text(each)]
    constants, assigned = dict[str, str](), set[str]()
    for function in functions:  # The list grows.
        for step in _steps_of(function.__code__):
            if step.opname == "STORE_GLOBAL":
                assigned.add(step.argval)
            elif step.opname == "LOAD_GLOBAL":
                value = _unwrapped(function.__globals__.get(step.argval))
                if isinstance(value, _CONSTANTS):
                    constants[step.argval] = repr(value)
                elif inspect.isfunction(value) and value.__module__ == function.__module__ and value not in functions:
                    functions.append(value)
    texts = [[_text_of(function), _defaults_of(function)] for function in functions]
    return [texts, sorted(pair for pair in constants.items() if pair[0] not in assigned)]


def _unwrapped(member: Any) -> Any:
    """The function behind a decorator or a property."""
    member = member.fget if isinstance(member, property) else member
    return inspect.unwrap(member) if inspect.isroutine(member) else member


def _defaults_of(function: Any) -> list[str]:
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    return [repr(value) for value in defaults if isinstance(value, _CONSTANTS)]


def _steps_of(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _steps_of(inner)


def _text_of(function: Any) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):  # It was typed at a prompt, or generated.
        code = function.__code__
        constants = [sorted(map(repr, each)) if isinstance(each, frozenset) else each for each in code.co_consts]
        plain = [each for each in constants if not inspect.iscode(each)]
        return repr([function.__qualname__, code.co_code, code.co_names, plain])
