"""Fetch the embedded models that a run will use, before its clock starts and its progress bar is drawn."""

import dspy

from hmaw.agent import Agent
from hmaw.models.local import LocalEngine
from hmaw.models.weights import CHECKPOINTS, fetch
from hmaw.progress import say


def warm_up(*programs: dspy.Module, announce: bool) -> None:
    used = [
        agent.own_model or dspy.settings.lm or getattr(program, "default_model", None)
        for program in programs
        for _, agent in program.named_sub_modules(Agent)
    ]
    for name in dict.fromkeys(
        lm.model for lm in used if isinstance(lm, dspy.LM) and isinstance(lm.engine, LocalEngine)
    ):
        if announce and name in CHECKPOINTS:
            model = CHECKPOINTS[name].repo.partition("/")[2]
            say(f"Using the embedded {model}. It is small: expect mistakes, and name a stronger model for real work.")
        fetch(name)
