"""Teams of LLM agents as DSPy programs."""

import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hmaw._stored_names import MovedModules

if TYPE_CHECKING:
    from hmaw.agent import Agent
    from hmaw.answers.voting import vote
    from hmaw.chat.conversation import Conversation
    from hmaw.errors import BudgetExceeded, HmawError, InputError, RunError
    from hmaw.models.factory import lm
    from hmaw.models.gated import limits
    from hmaw.prompting.pool import Pool
    from hmaw.prompting.protocols import Protocol
    from hmaw.team import Team
    from hmaw.teamfile import load, save, undo
    from hmaw.teams import (
        Cascade,
        Centralized,
        Council,
        Debate,
        Decentralized,
        DynamicExpert,
        Editorial,
        Handoff,
        Hierarchy,
        Independent,
        Medprompt,
        MetaPrompting,
        MultiPersona,
        Network,
        NoPrompting,
        Refinement,
        Reflective,
        RephraseAndRespond,
        SelfConsistency,
        Sequential,
        Single,
        StaticExpert,
        ZeroShotCoT,
    )
    from hmaw.teams.assistant import Assistant
    from hmaw.transcript import Transcript, Turn
    from hmaw.usage import Usage
    from hmaw.workshop.drafting import draft_roles

__all__ = [
    "Agent",
    "Assistant",
    "BudgetExceeded",
    "Cascade",
    "Centralized",
    "Conversation",
    "Council",
    "Debate",
    "Decentralized",
    "DynamicExpert",
    "Editorial",
    "Handoff",
    "Hierarchy",
    "HmawError",
    "Independent",
    "InputError",
    "Medprompt",
    "MetaPrompting",
    "MultiPersona",
    "Network",
    "NoPrompting",
    "Pool",
    "Protocol",
    "Refinement",
    "Reflective",
    "RephraseAndRespond",
    "RunError",
    "SelfConsistency",
    "Sequential",
    "Single",
    "StaticExpert",
    "Team",
    "Transcript",
    "Turn",
    "Usage",
    "ZeroShotCoT",
    "draft_roles",
    "limits",
    "lm",
    "load",
    "save",
    "undo",
    "vote",
]

# In a checkout, `evals/` and `optimizers/` lie beside this folder, and Python started there imports this folder first.
if __name__ == "hmaw" and not Path(__file__).with_name("optimizers").is_dir():
    __path__.append(str(Path(__file__).parents[1]))

sys.meta_path.append(MovedModules())

# Names resolve on first use, so that `import hmaw` and `hmaw --help` do not wait for DSPy.
_MODULES = {
    "agent": ("Agent",),
    "teams.assistant": ("Assistant",),
    "chat.conversation": ("Conversation",),
    "workshop.drafting": ("draft_roles",),
    "errors": ("BudgetExceeded", "HmawError", "InputError", "RunError"),
    "models.factory": ("lm",),
    "models.gated": ("limits",),
    "prompting.pool": ("Pool",),
    "prompting.protocols": ("Protocol",),
    "team": ("Team",),
    "teamfile": ("load", "save", "undo"),
    "transcript": ("Transcript", "Turn"),
    "usage": ("Usage",),
    "answers.voting": ("vote",),
    "teams": __all__,  # The rest.
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("hmaw")
    if name in ("evals", "optimizers", "testing", "tools", "judge", "workshop", "serving", "tracking", "bridges"):
        return import_module(f"hmaw.{name}")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"hmaw.{module}"), name)
    raise AttributeError(f"module 'hmaw' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
