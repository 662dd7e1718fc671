"""Move a team from one model to another, wherever it names the first."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import dspy

from hmaw.models import factory
from hmaw.models.apis.providers import provider_of
from hmaw.models.embedded.weights import is_local
from hmaw.models.gated import ungated
from hmaw.models.server import own_address
from hmaw.programs.predictors import modules_by_path
from hmaw.team import Recipe

_HOLDERS = ("default_model", "_team_model", "model", "lm")  # The attributes in which modules keep a model.
_OPTIONS = ("model", "models", "chair_model", "cheap", "costly")  # A team's options that may name a model.
_PORTABLE = ("temperature", "max_tokens", "top_p", "stop")


def model_names(program: dspy.Module) -> list[str]:
    """List every model that a program or its parts name."""
    held = [vars(module).get(key) for module in modules_by_path(program).values() for key in _HOLDERS]
    return list(dict.fromkeys(lm.model for lm in held if isinstance(lm, dspy.BaseLM)))


def replace_models(program: dspy.Module, names: Mapping[str, str], api_base: str | None) -> None:
    """Replace models in place, by `names` from old to new. `api_base` is the new models' server, if it differs."""
    made: dict[int, dspy.BaseLM] = {}

    def moved(value: Any, is_name: bool = False) -> Any:
        if isinstance(value, dspy.BaseLM) and value.model in names:
            if id(value) not in made:
                made[id(value)] = _moved(ungated(value), names[value.model], api_base)
            return made[id(value)]
        if isinstance(value, str):
            return names.get(value, value) if is_name else value
        return _mapped(value, lambda item: moved(item, is_name))

    for module in modules_by_path(program).values():
        for key, value in list(vars(module).items()):
            if isinstance(value, Recipe):
                options = {name: moved(each, name in _OPTIONS) for name, each in value.options.items()}
                vars(module)[key] = replace(value, values=moved(value.values), options=options)
            elif isinstance(value, dspy.BaseLM):
                vars(module)[key] = moved(value)


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(change, value))
    return {key: change(item) for key, item in value.items()} if type(value) is dict else value


def _moved(old: dspy.BaseLM, name: str, api_base: str | None) -> dspy.BaseLM:
    """Keep the old model's server and settings, unless the new name is another provider's or the embedded model's."""
    address = own_address(old)
    is_there = address and api_base in (None, address) and provider_of(name) in (None, provider_of(old.model))
    if is_there and not is_local(name):
        same_server = old.copy(model=name)
        vars(same_server).pop("hmaw_price", None)
        return same_server
    kept = {} if is_local(old.model) else {key: old.kwargs[key] for key in _PORTABLE if old.kwargs.get(key) is not None}
    return factory.lm_on(name, api_base, thinking=getattr(old.engine, "thinking", True), **kept)
