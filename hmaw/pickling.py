"""A copy of a team that DSPy's own `save` can write without writing a key."""

import copy
from dataclasses import replace
from typing import Any

import dspy

from hmaw._util.redaction import without_secrets


def keyless(program: dspy.Module) -> dspy.Module:
    """Its models have no keys, headers or history, and it has no report, which holds the rows that it was scored on."""
    copies: dict[int, Any] = {}
    for _, lm in program.named_sub_modules(dspy.BaseLM):
        clean = copies[id(lm)] = copy.copy(lm)
        clean.kwargs, clean.history = without_secrets(lm.kwargs), []
    clone = copy.deepcopy(program, copies)
    for module in [each for each in copies.values() if isinstance(each, dspy.Module)]:
        if isinstance(module, dspy.Predict):
            module.config = without_secrets(module.config)
        if recipe := vars(module).get("_recipe"):
            module._recipe, module.report = replace(recipe, options=without_secrets(recipe.options)), None
    return clone
