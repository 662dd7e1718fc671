"""Build a team from its class, or from a function that returns one, with the options that it declares."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import dspy

from hmaw.errors import InputError
from hmaw.signatures import Signature
from hmaw.team import Team
from hmaw.teams import KINDS, option_for, options_of
from hmaw.teams._parts.roles import AGENT_OPTIONS

_FACTORS = ("size", "rounds", "protocol")
_UNNAMED = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD, inspect.Parameter.POSITIONAL_ONLY)


class Factory:
    """A team's class or function, a built-in one or the user's own.

    Attributes:
        kind: The built-in team that it is, or that it passes its further options on to.
        takes_signature: Whether its first parameter is for the signature. Otherwise its team has its own.
        pinned: The options that a `partial` has set.
        options: The names that it declares. One that takes `**options` also takes those for agents.
    """

    def __init__(self, source: Callable[..., Any]) -> None:
        self.pinned: dict[str, Any] = {}
        if isinstance(source, partial) and not source.args:
            self.pinned = source.keywords
            source = source.func
        self.source = source
        self.name: str = getattr(source, "__name__", type(source).__name__)
        self.kind: type[Team] | None = None
        self.takes_signature = True
        declared: list[str] = []
        for place, link in enumerate(_chain(source)):
            if link in KINDS.values():
                self.kind = link
                declared += [*options_of(link), *AGENT_OPTIONS]
                break
            parameters = _parameters(link)
            has_signature = _is_for_signature(parameters[0]) if parameters else False
            self.takes_signature = has_signature if place == 0 else self.takes_signature
            declared += [each.name for each in parameters[has_signature:] if each.kind not in _UNNAMED]
            if not any(each.kind is each.VAR_KEYWORD for each in parameters):
                break
        else:
            declared += AGENT_OPTIONS
        self.takes_signature &= "signature" not in self.pinned
        self.options = list(dict.fromkeys(declared))

    @property
    def is_built_in(self) -> bool:
        return self.source is self.kind

    def option_for(self, name: str) -> str | None:
        """Find what it calls this option, if it takes it."""
        return name if name in self.options else self.kind and option_for(name, self.kind)

    def __call__(self, signature: Signature | str | None, **options: Any) -> Any:
        values = [signature] if self.takes_signature and signature is not None else []
        try:
            return self.source(*values, **self.pinned | options)
        except TypeError as error:
            raise InputError(f"Cannot build {self.name}: {error}.") from error


def factory_for(source: Any) -> Factory | None:
    """Make a factory for a class or function. Return None for a built team, or a class that takes no signature."""
    if inspect.isclass(source) and not issubclass(source, Team):
        is_generic = issubclass(source, dspy.Module) and "signature" in [each.name for each in _parameters(source)[:1]]
        return Factory(source) if is_generic else None
    return (
        Factory(source) if inspect.isclass(source) or inspect.isroutine(source) or isinstance(source, partial) else None
    )


def _chain(source: Any) -> Iterator[Any]:
    """Yield each callable that may take the options: a function, or a class and its parents with an `__init__`."""
    if not (inspect.isclass(source) and issubclass(source, dspy.Module)):
        yield source
        return
    has_own = False
    for kind in source.__mro__:
        if kind in (Team, dspy.Module) and has_own:
            return
        if kind in KINDS.values() or "__init__" in vars(kind):
            has_own = True
            yield kind


def _parameters(source: Any) -> list[inspect.Parameter]:
    is_module = inspect.isclass(source) and issubclass(source, dspy.Module)  # Its metaclass takes any arguments.
    return list(inspect.signature(partial(source.__init__, None) if is_module else source).parameters.values())


def _is_for_signature(first: inspect.Parameter) -> bool:
    if first.kind in (first.KEYWORD_ONLY, first.VAR_KEYWORD):
        return False
    return first.name == "signature" or (first.default is first.empty and first.name not in _FACTORS)
