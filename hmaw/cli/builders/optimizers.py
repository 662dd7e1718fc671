"""The optimiser that the flags ask for."""

import re
from dataclasses import replace
from typing import Any

from hmaw.cli.builders.imports import import_function, import_object
from hmaw.cli.builders.models import Models
from hmaw.cli.flags import OptimizerFlags
from hmaw.cli.options import parse_score
from hmaw.errors import InputError, check_choice
from hmaw.evals.analysis.classes import FIGURES
from hmaw.evals.analysis.objectives import OwnObjective
from hmaw.optimizers import APE, MASGEPA, MASMIPRO, CascadeFitter, Pruner, Shortener, TeamSearch
from hmaw.optimizers.base.optimizer import TeamOptimizer
from hmaw.optimizers.structure.team_search import AXES
from hmaw.team import Team

KINDS: dict[str, type[TeamOptimizer]] = {
    "mipro": MASMIPRO,
    "gepa": MASGEPA,
    "ape": APE,
    "shorten": Shortener,
    "search": TeamSearch,
    "prune": Pruner,
    "cascade": CascadeFitter,
}
_SHARED = ("auto", "max_calls", "max_cost", "max_seconds", "concurrency", "significance", "checkpoint")
_OWN = (
    "confirm_rows",
    "preset",
    "margin",
    "max_calls_per_query",
    "max_cost_per_query",
    "tuner",
    "guidance",
    "max_words",
    "locked",
    "own_text",
    "keep_identifiers",
    "embedder",
    "objective",
    "guard",
)
_FLAGS = {"locked": "lock"}  # Where a flag is not named as its option is.


def optimizer_named(name: str) -> type[TeamOptimizer]:
    """One of `KINDS`, or the user's own as module:Class."""
    if ":" not in name:
        check_choice("An optimiser", name, [*KINDS, "module:Class"])
        return KINDS[name]
    kind = import_object(name, "optimizer")
    if not (isinstance(kind, type) and issubclass(kind, TeamOptimizer)):
        raise InputError(f"The optimiser {name} must be a subclass of hmaw.optimizers.PromptOptimizer.")
    return kind


def optimizer_for(flags: OptimizerFlags, models: Models, student: Team, **options: Any) -> TeamOptimizer:
    kind = optimizer_named(flags.name)
    own = {
        name: value for name in _OWN if (value := getattr(flags, name)) not in (None, "default") and value is not False
    }
    strays = [name for name in own if name not in kind.__dataclass_fields__]
    strays += ["space"] if flags.space and kind is not TeamSearch else []
    strays += ["no_demos"] if flags.no_demos and kind is TeamSearch else []
    if strays:
        stray = _FLAGS.get(strays[0], strays[0]).replace("_", "-")
        raise InputError(f"--{stray} does not apply to --optimizer {flags.name}. Leave it out.")
    options |= {name: getattr(flags, name) for name in _SHARED} | own
    options |= {"objective": _objective(flags.objective)} if flags.objective else {}
    options |= {"guard": dict(map(_guard, flags.guard))} if flags.guard else {}
    options |= dict(_axis(given, models) for given in flags.space or ())
    options |= {"embedder": None} if flags.embedder == "none" else {}
    options |= {"tuner": None} if flags.tuner == "none" else {}
    options |= {"max_bootstrapped_demos": 0, "max_labeled_demos": 0} if flags.no_demos and kind is MASMIPRO else {}
    if reflector := models.reflector(flags.reflection_model, flags.reflection_api_base, student):
        options["reflection_model"] = reflector
    return kind(**options)


def _objective(name: str) -> str | OwnObjective:
    is_own = ":" in name and name.partition(":")[0].lower() not in FIGURES
    return import_function(name, "objective") if is_own else name


def _guard(given: str) -> tuple[str | OwnObjective, float]:
    name, _, floor = given.rpartition("=")
    if not (name and re.fullmatch(r"\d*\.?\d+%?", floor)):
        raise InputError(f"--guard takes a figure and its floor, as in recall:fraud=0.8; got {given!r}.")
    return _objective(name), parse_score(floor)


def _axis(given: str, models: Models) -> tuple[str, list[Any]]:
    axis, _, listed = given.partition("=")
    if axis not in AXES or not listed:
        raise InputError(f"--space takes NAME=VALUE,VALUE, where NAME is one of {', '.join(AXES)}; got {given!r}.")
    values = [value.strip() for value in listed.split(",")]
    if axis == "models":
        return axis, [replace(models, name=name).default(None) for name in values]
    return axis, [int(value) if value.isdecimal() else None if value == "none" else value for value in values]
