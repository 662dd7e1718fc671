"""The user's own functions, named on the command line."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hmaw.errors import InputError


def import_function(name: str, kind: str) -> Callable[..., Any]:
    """`name` is "module:function", where the module is installed or in the current folder. `kind` is for errors."""
    module, _, attribute = name.partition(":")
    if not (module and attribute) or module.startswith("."):
        raise InputError(f"--{kind} takes module:function; got {name!r}.")
    sys.path.insert(0, str(Path.cwd()))
    try:
        function = getattr(importlib.import_module(module.removesuffix(".py")), attribute)
    except (AttributeError, ImportError, SyntaxError) as error:
        raise InputError(f"Cannot load the {kind} {name}: {error}. Run hmaw from that module's folder.") from error
    if not callable(function):
        raise InputError(f"The {kind} {name} must be a function; got {type(function).__name__}.")
    return function
