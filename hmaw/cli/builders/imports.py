"""Import the user's own modules and functions, as the command line names them."""

import atexit
import gc
import importlib
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any, get_origin

import dspy

from hmaw.errors import InputError
from hmaw.signatures import Signature, as_signature


def import_module(name: str, wanted: str | None = None) -> ModuleType:
    """Import a module that is installed or in the current folder. `wanted` describes it in an error."""
    sys.path.insert(0, str(Path.cwd()))
    atexit.unregister(gc.freeze)  # The user's objects must be finalised at exit: they may hold unflushed files.
    try:
        return importlib.import_module(name.removeprefix("./").removesuffix(".py").replace("/", "."))
    except (ImportError, SyntaxError, TypeError, ValueError) as error:
        wanted = wanted or f"the module {name}"
        raise InputError(f"Cannot load {wanted}: {error}. Run hmaw from that module's folder.") from error


def import_object(name: str, kind: str) -> Any:
    """Import "module:attribute". `kind` is the flag that named it, for errors."""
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


def with_types(signature: str, modules: Iterable[str]) -> Signature:
    """Parse a signature that may name the types in `modules`."""
    types = {
        name: thing
        for module in modules
        for name, thing in vars(import_module(module)).items()
        if isinstance(thing, type) or get_origin(thing)
    }
    try:
        return as_signature(dspy.Signature(signature, custom_types=types) if types else signature)
    except (NameError, SyntaxError, TypeError, ValueError) as error:
        if "Unknown name" in str(error):
            reason = str(error).partition("\n")[0]
            raise InputError(f"{reason}. Name the module that defines it with --module.") from error
        return as_signature(signature)  # It says what is wrong.
