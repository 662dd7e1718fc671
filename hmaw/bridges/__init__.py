"""Teams written in other frameworks, as hmaw teams. A framework is imported only when its bridge is used."""

from hmaw.bridges.autogen import AutoGen
from hmaw.bridges.crewai import CrewAI
from hmaw.bridges.external import External
from hmaw.bridges.langgraph import LangGraph
from hmaw.bridges.openai_agents import AgentsSDK
from hmaw.bridges.recorder import model_call

__all__ = ["AgentsSDK", "AutoGen", "CrewAI", "External", "LangGraph", "model_call"]
