"""The user's own functions, named on the command line."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from hmaw.errors import InputError


def import_module(name: str, wanted: str | None = None) -> ModuleType:
    """A module that is installed or in the current folder. `wanted` says in an error what it was for."""
    sys.path.insert(0, str(Path.cwd()))
    try:
        return importlib.import_module(name.removeprefix("./").removesuffix(".py").replace("/", "."))
    except (ImportError, SyntaxError, TypeError, ValueError) as error:
        wanted = wanted or f"the module {name}"
        raise InputError(f"Cannot load {wanted}: {error}. Run hmaw from that module's folder.") from error


def import_object(name: str, kind: str) -> Any:
    """`name` is "module:function", where the module is installed or in the current folder. `kind` is for errors."""
    module, _, attribute = name.partition(":")
    if not (module and attribute) or module.startswith("."):
        raise InputError(f"--{kind} takes module:function; got {name!r}.")
    try:
        return getattr(import_module(module, f"the {kind} {name}"), attribute)
    except AttributeError as error:
        raise InputError(f"Cannot load the {kind} {name}: {error}.") from error


def import_function(name: str, kind: str) -> Callable[..., Any]:
    if not callable(function := import_object(name, kind)):
        raise InputError(f"The {kind} {name} must be a function; got {type(function).__name__}.")
    return function
