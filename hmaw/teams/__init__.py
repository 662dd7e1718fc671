"""The built-in teams."""

import inspect

import dspy

from hmaw.team import Team
from hmaw.teams._parts.voting_team import VOTE_OPTIONS, VotingTeam
from hmaw.teams.baselines import (
    DynamicExpert,
    MetaPrompting,
    MultiPersona,
    NoPrompting,
    RephraseAndRespond,
    StaticExpert,
    ZeroShotCoT,
)
from hmaw.teams.cascade import Cascade
from hmaw.teams.centralized import Centralized
from hmaw.teams.council import Council
from hmaw.teams.debate import Debate
from hmaw.teams.decentralized import Decentralized
from hmaw.teams.editorial import Editorial
from hmaw.teams.handoff import Handoff
from hmaw.teams.hierarchy import Hierarchy
from hmaw.teams.independent import Independent, SelfConsistency
from hmaw.teams.medprompt import Medprompt
from hmaw.teams.network import Network
from hmaw.teams.refinement import Refinement
from hmaw.teams.reflective import Reflective
from hmaw.teams.sequential import Sequential
from hmaw.teams.single import Single

__all__ = [
    "Cascade",
    "Centralized",
    "Council",
    "Debate",
    "Decentralized",
    "DynamicExpert",
    "Editorial",
    "Handoff",
    "Hierarchy",
    "Independent",
    "Medprompt",
    "MetaPrompting",
    "MultiPersona",
    "Network",
    "NoPrompting",
    "Refinement",
    "Reflective",
    "RephraseAndRespond",
    "SelfConsistency",
    "Sequential",
    "Single",
    "StaticExpert",
    "ZeroShotCoT",
]

# By the names that the command line and team files use.
KINDS: dict[str, type[Team]] = {name.lower(): globals()[name] for name in __all__}
SAMPLING = 0.7
# What the teams call the options that the command line, a search and a study give one name.
_SYNONYMS = {"size": ("depth", "samples"), "rounds": ("max_hops", "revisions")}


def kind_named(name: str) -> type[Team] | None:
    """Find the built-in team of this name, ignoring case, hyphens and underscores."""
    return KINDS.get(name.lower().replace("-", "").replace("_", ""))


def options_of(kind: type[Team]) -> list[str]:
    """List a built-in team's own options, and those that it inherits."""
    parameters = [inspect.signature(each.__init__).parameters for each in kind.__mro__ if each in KINDS.values()]
    names = [name for each in parameters for name, given in each.items() if given.kind is given.KEYWORD_ONLY]
    return [*dict.fromkeys(names), *(VOTE_OPTIONS if issubclass(kind, VotingTeam) else ())]


def option_for(name: str, kind: type[Team]) -> str | None:
    """Return a built-in team's name for this option, or None if it has no such option."""
    return next((option for option in (name, *_SYNONYMS.get(name, ())) if option in options_of(kind)), None)


def sampling_for(kind: type[Team], lm: dspy.BaseLM | None) -> dict[str, float]:
    """Return a temperature if the team needs its replicas to differ and the model's own is 0."""
    is_greedy = lm is not None and lm.kwargs.get("temperature") == 0
    return {"temperature": SAMPLING} if is_greedy and issubclass(kind, VotingTeam | Council | Cascade) else {}
