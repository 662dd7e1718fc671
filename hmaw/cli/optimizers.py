"""The optimiser that the flags ask for."""

from typing import Any

from hmaw.cli.groups import OptimizerFlags
from hmaw.cli.metrics import other_model
from hmaw.cli.models import Models
from hmaw.errors import InputError
from hmaw.optimizers import APE, MASGEPA, MASMIPRO
from hmaw.optimizers.base import TeamOptimizer
from hmaw.team import Team

KINDS: dict[str, type[TeamOptimizer]] = {"mipro": MASMIPRO, "gepa": MASGEPA, "ape": APE}
_SHARED = ("max_calls", "max_cost", "max_seconds", "concurrency", "confirm_rows", "significance", "checkpoint")


def optimizer_for(flags: OptimizerFlags, models: Models, student: Team, **options: Any) -> TeamOptimizer:
    options |= {name: getattr(flags, name) for name in _SHARED}
    if flags.reflection_model or flags.reflection_api_base:
        named = flags.reflection_model, flags.reflection_api_base
        options["reflection_model"] = other_model(models, "reflection", *named, student)
    if flags.preset == "paper":
        if flags.name not in ("gepa", "mipro"):
            raise InputError(f"--preset paper is for gepa and mipro, not {flags.name}. Leave it out.")
        options["preset"] = flags.preset
    if flags.no_demos and flags.name == "mipro":
        options |= {"max_bootstrapped_demos": 0, "max_labeled_demos": 0}
    return KINDS[flags.name](**options)
