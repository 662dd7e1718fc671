"""Agents' instructions in MLflow's prompt registry, each as "NAME.AGENT"."""

from collections.abc import Mapping
from typing import Any, TypeVar

import dspy

from hmaw.bridges.prompts import Prompt
from hmaw.errors import InputError
from hmaw.program import as_team
from hmaw.team import Team, prompt_owners
from hmaw.tracking import store

T = TypeVar("T", bound=dspy.Module)

_NONE = " "  # The registry takes no empty text.


def push_prompts(
    team: Team | dspy.Module, name: str, *, alias: str | None = None, message: str | None = None
) -> dict[str, int]:
    """Register every agent's instructions, and return each one's version.

    If any has changed, all get a new version, so that one number names the whole team. If none has, none does.

    Args:
        name: The team's name in the registry.
        alias: A name, such as "production", to move to these versions.
        message: What changed.
    """
    team = as_team(team)
    prompts = _names(team, name)
    texts = {key: agent.text if isinstance(agent, Prompt) else agent.instructions for key, agent in team.agents.items()}
    with store.asking(f"register {name}'s prompts"):
        client, _ = store.open_experiment()
        found = {agent: _load(client, f"{prompt}@latest", allow_missing=True) for agent, prompt in prompts.items()}
        if any(latest is None or _text(latest) != texts[agent].strip() for agent, latest in found.items()):
            found = {
                agent: client.register_prompt(prompt, texts[agent] or _NONE, message)
                for agent, prompt in prompts.items()
            }
        for agent, prompt in prompts.items() if alias else ():
            client.set_prompt_alias(prompt, alias, found[agent].version)
    return {agent: int(prompt.version) for agent, prompt in found.items()}


def pull_prompts(team: T, name: str, *, version: int | Mapping[str, int] | None = None, alias: str | None = None) -> T:
    """Return a copy of `team` with the registry's instructions. The default is the latest.

    Args:
        name: The team's name in the registry.
        version: One for every agent, or by agent. Those that are not named keep their instructions.
        alias: In place of a version.
    """
    result = as_team(team).deepcopy()
    prompts = _names(result, name)
    if version is not None and alias is not None:
        raise InputError("Give a version or an alias, not both.")
    versions = version if isinstance(version, Mapping) else dict.fromkeys(prompts, version)
    if strays := [agent for agent in versions if agent not in prompts]:
        raise InputError(f"version may name {', '.join(prompts)}; got {strays[0]!r}.")
    with store.asking(f"fetch {name}'s prompts"):
        client, _ = store.open_experiment()
        for agent, number in versions.items():
            address = prompts[agent] + (f"@{alias or 'latest'}" if number is None else f"/{number}")
            member, text = result.agents[agent], _text(_load(client, address))
            if isinstance(member, Prompt):  # Another framework's, which is kept as that framework takes it.
                member.restore(text)
            else:
                member.instructions = text
    pulled: Any = result if isinstance(team, Team) else result.program
    pulled.report = None
    return pulled


def _names(team: Team, name: str) -> dict[str, str]:
    # Of agents that share one prompt, only the first has an entry.
    owners = prompt_owners(team.agents)
    store.check_name(name)
    with store.as_default():
        prompts = {
            agent: store.prompt_name(name, store.key_for(agent)) for agent in team.agents if agent in owners.values()
        }
    for prompt in prompts.values():
        store.check_name(prompt)
    return prompts


def _load(client: Any, address: str, allow_missing: bool = False) -> Any:
    if allow_missing and client.get_prompt(address.partition("@")[0]) is None:
        return None
    return client.load_prompt(f"prompts:/{address}", cache_ttl_seconds=0)


def _text(prompt: Any) -> str:
    if not isinstance(prompt.template, str):
        raise InputError(
            f"Version {prompt.version} of {prompt.name} is a chat prompt. An agent's instructions are text."
        )
    return prompt.template.strip()
