"""Keep keys, headers and past requests out of a team's pickle, and out of the pickle of any module that holds one."""

import copy
from dataclasses import is_dataclass, replace
from functools import cache, wraps
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import dspy

from hmaw._util.redaction import without_secrets

_SETTINGS = ("kwargs", "config", "default_kwargs")  # Where a model, a predictor and an embedder keep their settings.


class Keyless:
    """A base for modules that are pickled without keys and past requests, those of their parts included."""

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _reduced(self)

    def __copy__(self) -> Any:
        """Copy it with its keys. The default would use `__reduce_ex__`, which drops them."""
        clone = object.__new__(type(self))
        clone.__setstate__(self.__getstate__())  # type: ignore[attr-defined]
        return clone


@cache
def guard_holders() -> None:
    """Make `save_program=True` drop the keys of any module that holds a team, or that hmaw optimised.

    A team has no hook into how its holder is pickled, so this wraps `dspy.Module.save`. Other modules are unaffected.
    """
    save = dspy.Module.save

    @wraps(save)
    def guarded(module: dspy.Module, path: Any, save_program: bool = False, *values: Any, **options: Any) -> None:
        holds_ours = save_program and any(
            isinstance(part, Keyless) or _has_report(part) for _, part in module.named_sub_modules()
        )
        save(_keyless(module) if holds_ours else module, path, save_program, *values, **options)

    dspy.Module.save = guarded


def _has_report(holder: Any) -> bool:
    return type(vars(holder).get("report")).__module__.startswith("hmaw.optimizers")


class _Part:
    """A proxy that pickles one of DSPy's objects without keys. Each object has one, so shared ones stay shared."""

    live: ClassVar["WeakValueDictionary[int, _Part]"] = WeakValueDictionary()

    def __init__(self, original: Any) -> None:
        self._original = original

    def __reduce__(self) -> tuple[Any, ...]:
        return _reduced(self._original)


def _reduced(holder: Any) -> tuple[Any, ...]:
    state = {name: _keyless(value) for name, value in holder.__getstate__().items()}
    for name in _SETTINGS:
        if isinstance(state.get(name), dict):
            state[name] = keyless_settings(state[name])
    if isinstance(holder, dspy.BaseLM):
        state["history"] = []
    if is_dataclass(recipe := state.get("_recipe")) and not isinstance(recipe, type):
        values, options = _keyless(vars(recipe)["values"]), _keyless(vars(recipe)["options"])
        state["_recipe"] = replace(recipe, values=values, options=keyless_settings(options))
        state["report"] = None  # It holds the rows that the team was scored on.
    elif _has_report(holder):
        state["report"] = report = copy.copy(holder.report)
        report.challenger = _keyless(report.challenger)
    return object.__new__, (type(holder),), state


def _keyless(value: Any) -> Any:
    if isinstance(value, dspy.Module | dspy.BaseLM | dspy.Embedder) and not isinstance(value, Keyless):
        return _Part.live.setdefault(id(value), _Part(value))
    if type(value) in (list, tuple):
        items = list(map(_keyless, value))
        return value if all(new is old for new, old in zip(items, value, strict=True)) else type(value)(items)
    if type(value) is dict:
        pairs = {key: _keyless(item) for key, item in value.items()}
        return value if all(pairs[key] is value[key] for key in value) else pairs
    return value


def keyless_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Leave out keys and headers, those within `extra_body` and the like too."""
    kept = without_secrets(settings).items()
    return {name: keyless_settings(value) if type(value) is dict else value for name, value in kept}
