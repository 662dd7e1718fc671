"""Supply what a team file names but cannot hold: the user's classes, functions and custom models."""

import enum
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any

import dspy
import pydantic

from hmaw.errors import InputError
from hmaw.models.factory import as_lm
from hmaw.programs.program import copy_sharing, needs_no_arguments
from hmaw.teamfile.models import read_model
from hmaw.teamfile.schema import ModelRecord


class Resolver:
    """Finds the classes, functions, models and program that a file names, among those that the caller gave."""

    def __init__(
        self,
        classes: Iterable[type] = (),
        functions: Iterable[Callable[..., Any]] = (),
        models: Mapping[str, str | dspy.BaseLM] | None = None,
        api_base: str | None = None,
        modules: Iterable[ModuleType] = (),
        program: dspy.Module | None = None,
    ) -> None:
        if not isinstance(program, dspy.Module | None):
            raise InputError(f"program takes a DSPy program that you have built; got {program!r:.80}.")
        offered = [thing for module in modules for thing in _offered_by(module)]
        self._given = program
        self._instances = {type(thing).__name__: thing for thing in offered if isinstance(thing, dspy.Module)}
        classes = [*(thing for thing in offered if isinstance(thing, type)), *classes]
        functions = [*(thing for thing in offered if not isinstance(thing, type)), *functions]
        self.classes = {kind.__name__: kind for kind in classes}
        self._functions = {name_of(function): function for function in functions}
        self._models, self._api_base = models or {}, api_base
        self._built: dict[str, dspy.BaseLM] = {}

    def model(self, record: ModelRecord) -> dspy.BaseLM:
        """Build the model of a record. Equal records share one model."""
        if (key := record.model_dump_json()) not in self._built:
            self._built[key] = as_lm(self._models.get(record.name)) or read_model(record, self._api_base)
        return self._built[key]

    def kind(self, name: str) -> type:
        if (kind := self.classes.get(name) or teams_without_signature().get(name)) is None:
            raise InputError(f"It needs your class {name}. Pass classes=[{name}] to hmaw.load, or --module MODULE.")
        return kind

    def program(self, name: str) -> dspy.Module:
        """Return a program of that class: a copy of the one given, else a new one, else a copy of a module's."""
        if self._given is not None:
            if type(self._given).__name__ != name:
                raise InputError(f"It holds a {name}, and the program given is a {type(self._given).__name__}.")
            return copy_sharing(self._given)
        kind = self.classes.get(name)
        if kind and issubclass(kind, dspy.Module) and needs_no_arguments(kind):
            return kind()
        if name in self._instances:
            return copy_sharing(self._instances[name])
        self.kind(name)
        raise InputError(
            f"{name} needs arguments. Pass program={name}(...) to hmaw.load, or build one at the top of its --module."
        )

    def is_supplied(self, name: str) -> bool:
        """Whether `program` copies one that the caller built."""
        return self._given is not None or not needs_no_arguments(self.classes.get(name))

    def function(self, name: str) -> Callable[..., Any]:
        if name not in self._functions:
            raise InputError(
                f"It needs your function {name}. Pass tools=[{name}] to hmaw.load, or --tool module:{name}."
            )
        return self._functions[name]


def teams_without_signature() -> dict[str, type]:
    """Return hmaw's own teams that take no signature, by class name. Few files name one, so they are imported late."""
    from hmaw.judge import Judge, RubricJudge
    from hmaw.teams.assistant import Assistant
    from hmaw.workshop import PromptGenerator

    return {kind.__name__: kind for kind in (Assistant, Judge, RubricJudge, PromptGenerator)}


def _offered_by(module: ModuleType) -> Iterator[Any]:
    """Yield a module's teams, types and tools. A file may not name a function that the module only imports."""
    if not isinstance(module, ModuleType):
        raise InputError(f"modules takes modules that you have imported; got {module!r}.")
    for name, thing in vars(module).items():
        is_own = f"{getattr(thing, '__module__', '')}.".startswith(f"{module.__name__}.") and name[0] != "_"
        is_type = isinstance(thing, type) and issubclass(thing, dspy.Module | pydantic.BaseModel | enum.Enum)
        is_listed = isinstance(thing, dspy.Tool) or name in getattr(module, "__all__", ())
        if callable(thing) and (is_own or is_type or is_listed):
            yield thing


def name_of(function: Callable[..., Any]) -> str:
    return function.name if isinstance(function, dspy.Tool) else getattr(function, "__name__", type(function).__name__)
