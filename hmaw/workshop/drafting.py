"""Have a model write each agent's starting instructions, to suit the task and the team."""

import warnings
from functools import partial
from typing import TypeVar

import dspy

from hmaw._util.concurrency import fan_out
from hmaw._util.text import clip
from hmaw.agent import Agent
from hmaw.errors import InputError
from hmaw.members.member import members_of
from hmaw.signatures import describe, instructions_of
from hmaw.team import Team

T = TypeVar("T", bound=Team)


class Draft(dspy.Signature):
    """You write the starting instructions for one agent in a team of language models, to suit the team's task.
    Say what this agent owns, how it should proceed, what it hands on, and how its output must look.
    Address the agent as "you", stay under 100 words, and do not do the task yourself."""

    task: str = dspy.InputField()
    team: str = dspy.InputField()
    agent: str = dspy.InputField()
    new_instructions: str = dspy.OutputField()


def draft_roles(team: T, task: str | None = None, *, model: str | dspy.BaseLM | None = None) -> T:
    """Return a copy of `team` in which a model has drafted the instructions of every agent that is not frozen.

    It makes one call a role. Like agents get one draft, and a draft that is cut off or empty is not used.

    Args:
        team: It is left unchanged.
        task: The job, in words. The default is the signature's docstring.
        model: The model that drafts, or its name. The default is the one that the team runs on.
    """
    if not isinstance(team, Team):
        raise InputError(f"team must be an hmaw team; got {type(team).__name__}.")
    task = task or instructions_of(team.signature)
    if not task:
        raise InputError("Drafting needs the task in words. Give task=, --task, or a signature with a docstring.")
    team = team.deepcopy()
    tuned = {id(predictor) for predictor in team.predictors()}
    roles: list[dict[str, Agent]] = []
    for name, agent in team.agents.items():
        if id(agent.predict) in tuned:
            role = next((role for role in roles if agent.is_like(next(iter(role.values())))), None)
            if role is None:
                roles.append({name: agent})
            else:
                role[name] = agent
    writer = Agent(Draft, name="drafter", model=model, task_tools=False)
    with dspy.context(lm=dspy.settings.lm or team.default_model):
        drafts = fan_out([partial(_draft, writer, task, _outline(team), role) for role in roles], 8)
    for role, draft in zip(roles, drafts, strict=True):
        if draft is None:
            warnings.warn(f"The draft for {', '.join(role)} was unusable, so the default stays.", stacklevel=2)
        for agent in role.values():
            agent.instructions = draft or agent.instructions
    return team


def _draft(writer: Agent, task: str, outline: str, role: dict[str, Agent]) -> str | None:
    name, agent = next(iter(role.items()))
    writes = "; ".join(describe(key, field) for key, field in agent.signature.output_fields.items())
    lines = [name, agent.role, f"Reads: {', '.join(agent.signature.input_fields)}", f"Writes: {writes}"]
    profile = "\n".join(filter(None, [*lines, agent.instructions and f"Its job, in general: {agent.instructions}"]))
    try:
        reply = writer(task=task, team=outline, agent=profile)
    except dspy.AdapterParseError:
        return None
    if reply.transcript[-1].truncated:
        return None
    return reply.new_instructions.removeprefix("New instructions:").strip() or None


def _outline(team: Team) -> str:
    """Describe the team's method, and who reads whom."""
    readers: dict[str, list[str]] = {name: [] for name in members_of(team)}
    for speaker, reader in team.links():
        readers[speaker.name].append(reader.name)
    method = (type(team).__doc__ or "").strip().partition("\n")[0]
    lines = [name + (f" is read by {clip(', '.join(names), 200)}" if names else "") for name, names in readers.items()]
    return "\n".join([f"{type(team).__name__} ({team.signature.signature}). {method}", *lines])
