"""Stand-ins for a model, to test teams with no key and no network. Their replies are whatever you script."""

from hmaw.testing.script import Chat, Fault, UseTool
from hmaw.testing.scripted import ScriptedLM
from hmaw.testing.server import LoopbackServer

__all__ = ["Chat", "Fault", "LoopbackServer", "ScriptedLM", "UseTool"]
