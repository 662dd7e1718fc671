"""Fetch the embedded models that a run will use, before its clock starts and its progress bar is drawn."""

from collections.abc import Iterable

import dspy

from hmaw._util.progress import say
from hmaw.agent import Agent
from hmaw.models.local import LocalEngine
from hmaw.models.weights import CHECKPOINTS, fetch


def warm_up(*programs: dspy.Module, announce: bool) -> None:
    used = [
        agent.own_model or dspy.settings.lm or getattr(program, "default_model", None)
        for program in programs
        for _, agent in program.named_sub_modules(Agent)
        if agent.runs_here
    ]
    fetch_models(used, announce=announce)


def fetch_models(models: Iterable[dspy.BaseLM | None], *, announce: bool) -> None:
    for name in dict.fromkeys(
        lm.model for lm in models if isinstance(lm, dspy.LM) and isinstance(lm.engine, LocalEngine)
    ):
        if announce and name in CHECKPOINTS:
            model = CHECKPOINTS[name].repo.partition("/")[2]
            say(f"Using the embedded {model}. It is small: expect mistakes, and name a stronger model for real work.")
        fetch(name)
