"""Get a run's models ready before its clock starts: fetch the embedded ones, and try the others."""

from collections.abc import Iterable
from contextlib import suppress

import dspy

from hmaw._dspy import build_request
from hmaw._util.progress import say
from hmaw.agent import Agent
from hmaw.errors import BudgetExceeded
from hmaw.models.embedded.weights import EMBEDDED_MODELS, fetch
from hmaw.models.fitting.route import route_of
from hmaw.models.gated import deliver, ungated
from hmaw.models.limits.gate import Gate
from hmaw.models.local import LocalEngine

GREETING, GREETING_TOKENS = "Reply with OK.", 16


def warm_up(*programs: dspy.Module, announce: bool) -> None:
    fetch_models(models_of(*programs), announce=announce)


def models_of(*programs: dspy.Module) -> list[dspy.BaseLM]:
    """List the model of each agent and plain predictor whose requests hmaw sends."""
    used = []
    for program in programs:
        default = dspy.settings.lm or getattr(program, "default_model", None)
        agents = [agent for _, agent in program.named_sub_modules(Agent)]
        used += [agent.own_model or default for agent in agents if agent.runs_here]
        if not agents:
            used += [predictor.lm or default for predictor in program.predictors()]
    return [ungated(lm) for lm in used if isinstance(lm, dspy.BaseLM)]


def check_models(models: Iterable[dspy.BaseLM | None], limits: Gate) -> None:
    """Send one short request to each model, so that a wrong key, name or address ends a run before it has spent.

    A run's only model needs none, because the run's first request does as well. Nor does one that has answered.
    """
    distinct = {route_of(lm): lm for lm in map(ungated, filter(None, models))}
    if len(distinct) < 2:
        return
    with limits.applied(), suppress(BudgetExceeded):  # The run will say so itself.
        for route, lm in distinct.items():
            if route.is_remote and not route.has_answered:
                deliver(lm, build_request(lm, GREETING, {"max_tokens": GREETING_TOKENS}), {})


def fetch_models(models: Iterable[dspy.BaseLM | None], *, announce: bool) -> None:
    for name in dict.fromkeys(
        lm.model for lm in models if isinstance(lm, dspy.LM) and isinstance(lm.engine, LocalEngine)
    ):
        if announce and name in EMBEDDED_MODELS:
            model = EMBEDDED_MODELS[name].repo.partition("/")[2]
            say(f"Using the embedded {model}. It is small: expect mistakes, and name a stronger model for real work.")
        fetch(name)
