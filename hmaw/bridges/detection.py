"""Choose the bridge for a framework's object."""

from typing import Any

from hmaw.bridges.autogen import AutoGen
from hmaw.bridges.crewai import CrewAI
from hmaw.bridges.external import External
from hmaw.bridges.langgraph import LangGraph
from hmaw.bridges.openai_agents import AgentsSDK
from hmaw.errors import InputError
from hmaw.programs.program import needs_no_arguments
from hmaw.signatures import Signature

_BY_PACKAGE = {"langgraph": LangGraph, "crewai": CrewAI, "autogen_agentchat": AutoGen, "agents": AgentsSDK}


def bridge_for(source: Any, signature: Signature) -> External:
    """`source` is the object, or a function that builds it with no arguments."""
    built = source() if needs_no_arguments(source) else source
    if getattr(built, "is_crew_class", False):
        return CrewAI(built, signature)
    packages = [kind.__module__.partition(".")[0] for kind in type(built).__mro__]
    if (bridge := next((_BY_PACKAGE[name] for name in packages if name in _BY_PACKAGE), None)) is None:
        raise InputError(
            f"This {type(built).__name__} is not a team of hmaw, DSPy, LangGraph, CrewAI, AutoGen or the Agents SDK. "
            "Wrap it in hmaw.bridges.External."
        )
    return bridge(source, signature)
