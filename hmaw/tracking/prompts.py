"""Agents' instructions in MLflow's prompt registry, each as "NAME.AGENT"."""

import re
import uuid
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import dspy

from hmaw._util import mlflow_store
from hmaw.bridges.prompts import Prompt
from hmaw.errors import InputError, RunError
from hmaw.programs.program import as_team
from hmaw.team import Team, prompt_owners

T = TypeVar("T", bound=dspy.Module)

_NONE = " "  # The registry takes no empty text.
PUSH_TAG = "hmaw.push"  # The versions of one push share its value.
ATTEMPTS = 3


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
    with mlflow_store.asking(f"register {name}'s prompts"):
        client, _ = mlflow_store.open_experiment()
        found = {agent: _load(client, f"{prompt}@latest", allow_missing=True) for agent, prompt in prompts.items()}
        is_current = all(latest and _text(latest) == texts[agent].strip() for agent, latest in found.items())
        if not (is_current and _is_one_push(found)):
            found = _push(client, prompts, texts, _highest(found), message)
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
    if isinstance(version, Mapping) and (strays := [agent for agent in version if agent not in prompts]):
        raise InputError(f"version may name {', '.join(prompts)}; got {strays[0]!r}.")
    with mlflow_store.asking(f"fetch {name}'s prompts"):
        client, _ = mlflow_store.open_experiment()
        if isinstance(version, Mapping):
            found = {agent: _load(client, f"{prompts[agent]}/{number}") for agent, number in version.items()}
        elif version is not None:
            found = _whole_push(client, prompts, [version])
        else:
            found = {agent: _load(client, f"{prompt}@{alias or 'latest'}") for agent, prompt in prompts.items()}
            if _is_half_pushed(found):
                lowest = min(int(each.version) for each in found.values())
                found = _whole_push(client, prompts, [lowest] if alias else range(lowest, 0, -1))
                news = (
                    f"{name}@{alias or 'latest'} names parts of several pushes, so version {_highest(found)} is used."
                )
                warnings.warn(f"{news} To mix them, name a version for each agent.", stacklevel=2)
        for agent, prompt in found.items():
            member, text = result.agents[agent], _text(prompt)
            if isinstance(member, Prompt):  # Another framework's, which is kept as that framework takes it.
                member.restore(text)
            else:
                member.instructions = text
    pulled: Any = result if isinstance(team, Team) else result.program
    pulled.report = None
    return pulled


def _push(
    client: Any, prompts: dict[str, str], texts: dict[str, str], highest: int, message: str | None
) -> dict[str, Any]:
    """Register all the texts under one version above `highest`. Try again if another push takes that number."""
    for _ in range(ATTEMPTS):
        push = uuid.uuid4().hex
        found = {
            agent: _register(client, prompt, texts[agent] or _NONE, highest + 1, push, message)
            for agent, prompt in prompts.items()
        }
        if _is_one_push(found):
            return found
        highest = _highest(found)
    raise RunError("Others keep pushing these prompts at the same time. Try again.")


def _register(client: Any, prompt: str, text: str, number: int, push: str, message: str | None) -> Any:
    """Register `text` as version `number`, or the next free one. Temporary versions fill any gap below it."""
    latest = _load(client, f"{prompt}@latest", allow_missing=True)
    reached, fillers = int(latest.version) if latest else 0, []
    while reached < number - 1:
        reached = int(client.register_prompt(prompt, text, "Part of no push.", {PUSH_TAG: uuid.uuid4().hex}).version)
        fillers.append(reached)
    registered = client.register_prompt(prompt, text, message, {PUSH_TAG: push})
    for filler in fillers:
        client.delete_prompt_version(prompt, str(filler))
    return registered


def _highest(found: dict[str, Any]) -> int:
    return max((int(each.version) for each in found.values() if each), default=0)


def _is_one_push(found: dict[str, Any]) -> bool:
    return len({(int(each.version), each.tags.get(PUSH_TAG)) for each in found.values()}) == 1


def _is_half_pushed(found: dict[str, Any]) -> bool:
    """Whether a push reached only some prompts. A later version with no push tag is an edit by hand, and is kept."""
    pushed = {agent: each for agent, each in found.items() if PUSH_TAG in each.tags}
    is_passed_over = any(int(each.version) < _highest(pushed) for agent, each in found.items() if agent not in pushed)
    return is_passed_over or len({each.tags[PUSH_TAG] for each in pushed.values()}) > 1


def _whole_push(client: Any, prompts: dict[str, str], numbers: Sequence[int]) -> dict[str, Any]:
    """Return the prompts of the first of these versions that a single push gave to every agent."""
    for number in numbers:
        found = {agent: _load(client, f"{prompt}/{number}", allow_missing=True) for agent, prompt in prompts.items()}
        if all(found.values()) and _is_one_push(found):
            return found
    raise InputError(
        f"MLflow could not fetch version {numbers[0]}: no push of that number has all of {', '.join(prompts)}. "
        "Name another version, or one for each agent that it has."
    )


def _names(team: Team, name: str) -> dict[str, str]:
    # Of agents that share one prompt, only the first has an entry.
    owners = prompt_owners(team.agents)
    mlflow_store.check_name(name)
    with mlflow_store.as_default():
        prompts = {
            agent: _prompt_name(name, mlflow_store.key_for(agent)) for agent in team.agents if agent in owners.values()
        }
    for prompt in prompts.values():
        mlflow_store.check_name(prompt)
    return prompts


def _prompt_name(team: str, agent: str) -> str:
    """An agent's name in the prompt registry. In Unity Catalog, dots part the catalog and the schema from a name."""
    import mlflow

    if mlflow.get_registry_uri().partition(":")[0] != "databricks-uc":
        return f"{team}.{agent}"
    if team.count(".") != 2:
        raise InputError(f"In Unity Catalog, a name is CATALOG.SCHEMA.NAME; got {team!r}.")
    return f"{team}__{agent.replace('.', '__').replace('-', '_')}"


def _load(client: Any, address: str, allow_missing: bool = False) -> Any:
    if allow_missing and client.get_prompt(re.split("[@/]", address)[0]) is None:
        return None
    return client.load_prompt(f"prompts:/{address}", allow_missing=allow_missing, cache_ttl_seconds=0)


def _text(prompt: Any) -> str:
    if not isinstance(prompt.template, str):
        raise InputError(
            f"Version {prompt.version} of {prompt.name} is a chat prompt. An agent's instructions are text."
        )
    return prompt.template.strip()
