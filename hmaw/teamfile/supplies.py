"""What a file may name, but only the caller can give."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import dspy

from hmaw.errors import InputError
from hmaw.teamfile.models import read_model
from hmaw.teamfile.schema import ModelRecord


class Supplies:
    def __init__(
        self,
        classes: Iterable[type] = (),
        functions: Iterable[Callable[..., Any]] = (),
        models: Mapping[str, dspy.BaseLM] | None = None,
        api_base: str | None = None,
    ) -> None:
        self.classes = {kind.__name__: kind for kind in classes}
        self._functions = {name_of(function): function for function in functions}
        self._models, self._api_base = models or {}, api_base
        self._built: dict[str, dspy.BaseLM] = {}

    def model(self, record: ModelRecord) -> dspy.BaseLM:
        """Like records give one model."""
        if (key := record.model_dump_json()) not in self._built:
            self._built[key] = self._models.get(record.name) or read_model(record, self._api_base)
        return self._built[key]

    def kind(self, name: str) -> type:
        if name not in self.classes:
            raise InputError(f"It needs your class {name}. Load it in Python: hmaw.load(path, classes=[{name}]).")
        return self.classes[name]

    def function(self, name: str) -> Callable[..., Any]:
        if name not in self._functions:
            raise InputError(
                f"It needs your function {name}. Pass tools=[{name}] to hmaw.load, or --tool module:{name}."
            )
        return self._functions[name]


def name_of(function: Callable[..., Any]) -> str:
    return function.name if isinstance(function, dspy.Tool) else getattr(function, "__name__", type(function).__name__)
