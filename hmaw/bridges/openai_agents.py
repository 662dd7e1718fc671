"""Agents of the OpenAI Agents SDK as a team."""

import copy
import weakref
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any

from hmaw._util.text import fields_as_text, to_text
from hmaw.bridges.external import External, current_recorder, require
from hmaw.bridges.recorder import ModelCall, Recorder
from hmaw.bridges.turns import assistant_message
from hmaw.errors import InputError
from hmaw.signatures import Signature


class AgentsSDK(External):
    """The prompts are the instructions of each agent, and of those that it hands off to or uses as tools.

    Args:
        agents: An agent, a list or a dictionary of them, or a function that builds those afresh. Agents that are used
            as tools need the function.
        signature: The team's inputs and outputs.
        run: `async run(agents, **inputs)` gets copies with the prompts to try, in the same shape, and returns the
            answer. The default runs a lone agent on the inputs as text.
        provider: The `ModelProvider` for agents that give their model by name. The default is the SDK's.
        **options: As for `External`.
    """

    def __init__(
        self,
        agents: Any,
        signature: str | Signature = "question -> answer",
        *,
        run: Callable[..., Any] | None = None,
        provider: Any = None,
        **options: Any,
    ) -> None:
        sdk = require("agents", "openai-agents")
        given = _own(agents)
        found = _reachable(given)
        if callable(agents) and set(map(id, found)) & set(map(id, _reachable(agents()))):
            raise InputError("This function returns the same agents each time. Build them inside it.")
        if len({agent.name for agent in found}) < len(found):
            raise InputError("Two of these agents have the same name. Give each its own.")
        if run is None and not isinstance(given, sdk.Agent):
            raise InputError("Several agents need run=, an async function that says how they work together.")
        prompts = {agent.name: agent.instructions or "" for agent in found if not callable(agent.instructions)}
        if not prompts:
            raise InputError("These agents' instructions are all functions. Give one text, or use External.")
        roles = {agent.name: agent.handoff_description or "" for agent in found}
        self._build = partial(_build, agents)
        named = cache((provider or sdk.MultiProvider()).get_model)
        work = partial(_run, agents, run or _run_one, named)
        super().__init__(
            prompts, work, signature, reports_calls=True, **{"roles": roles, "templates": False, **options}
        )

    def export(self) -> Any:
        """Copies of the agents with these instructions, in the shape given."""
        return self._build(self.prompts)


def _tops(agents: Any) -> list[Any]:
    from agents import Agent

    tops = list(
        agents.values() if isinstance(agents, Mapping) else agents if isinstance(agents, list | tuple) else [agents]
    )
    if not (tops and all(isinstance(agent, Agent) for agent in tops)):
        raise InputError(f"agents must be an Agent, or a list or a dictionary of them; got {type(agents).__name__}.")
    return tops


def _reachable(agents: Any) -> list[Any]:
    found = {id(agent): agent for agent in _tops(agents)}
    waiting = list(found.values())
    for agent in waiting:
        waiting += [found.setdefault(id(other), other) for other in _neighbours(agent) if id(other) not in found]
    return list(found.values())


def _neighbours(agent: Any) -> Iterator[Any]:
    targets = [_target(handoff) for handoff in agent.handoffs]
    return filter(None, [*targets, *(getattr(tool, "_agent_instance", None) for tool in agent.tools)])


def _target(handoff: Any) -> Any:
    return handoff if hasattr(handoff, "handoffs") else handoff._agent_ref and handoff._agent_ref()


def _own(source: Any) -> Any:
    """Agents that may be changed: newly built, or copies that hand off to each other."""
    if callable(source):
        return source()
    clones = {id(agent): agent.clone() for agent in _reachable(source)}
    for clone in clones.values():
        if any(getattr(tool, "_agent_instance", None) for tool in clone.tools):
            raise InputError(
                f"{clone.name} uses an agent as a tool, which cannot be copied. Give a function that builds them."
            )
        clone.handoffs = [clones.get(id(handoff)) or _redirected(handoff, clones) for handoff in clone.handoffs]
    if isinstance(source, Mapping):
        return {key: clones[id(agent)] for key, agent in source.items()}
    return [clones[id(agent)] for agent in source] if isinstance(source, list | tuple) else clones[id(source)]


def _redirected(handoff: Any, clones: dict[int, Any]) -> Any:
    async def invoke(*values: Any) -> Any:
        target = await handoff.on_invoke_handoff(*values)
        return clones.get(id(target), target)

    twin, target = copy.copy(handoff), _target(handoff)
    twin.on_invoke_handoff, twin._agent_ref = invoke, target and weakref.ref(clones[id(target)])
    return twin


def _build(source: Any, prompts: dict[str, str]) -> Any:
    agents = _own(source)
    for agent in _reachable(agents):
        agent.instructions = prompts.get(agent.name, agent.instructions) or None
    return agents


async def _run(
    source: Any, run: Callable[..., Any], named: Callable[[Any], Any], prompts: dict[str, str], /, **query: Any
) -> Any:
    agents, recorder = _build(source, prompts), current_recorder()
    for agent in _reachable(agents):
        if agent.model is None or isinstance(agent.model, str):
            # The settings that its model's name implied would be lost with the name.
            agent.model, agent.model_settings = named(agent.model), copy.copy(agent.model_settings)
        agent.model = _watched(agent.model, agent.name, recorder)
    result = await run(agents, **query)
    if not recorder.turns.drafts:
        raise InputError("run made no call with the agents that it was given. Use those, and no RunConfig.model.")
    return getattr(result, "final_output", result)


async def _run_one(agent: Any, /, **query: Any) -> Any:
    from agents import Runner

    return await Runner.run(agent, fields_as_text(query))


def _watched(original: Any, agent: str, recorder: Recorder) -> Any:
    """A copy of the model that reports its calls. The SDK's hooks are not told of a call that fails."""
    model, name = copy.copy(original), str(getattr(original, "model", ""))

    def calling(system_instructions: str | None, input: Any, *_: Any, **__: Any) -> Any:
        items = [{"role": "user", "content": input}] if isinstance(input, str) else input
        system = [{"role": "system", "content": system_instructions}] if system_instructions else []
        return recorder.acall(agent, [*system, *filter(None, map(_as_openai, items))], name)

    async def get_response(*values: Any, **options: Any) -> Any:
        async with calling(*values, **options) as call:
            _end(call, response := await original.get_response(*values, **options))
        return response

    async def stream_response(*values: Any, **options: Any) -> AsyncIterator[Any]:
        async with calling(*values, **options) as call:
            async for event in original.stream_response(*values, **options):
                if event.type == "response.completed":
                    _end(call, event.response)
                yield event

    model.get_response, model.stream_response = get_response, stream_response
    return model


def _end(call: ModelCall, response: Any) -> None:
    parts = [part for item in response.output if item.type == "message" for part in item.content]
    calls = [(item.call_id, item.name, item.arguments) for item in response.output if item.type == "function_call"]
    tokens = (getattr(response.usage, name, None) for name in ("input_tokens", "output_tokens"))
    call.end(assistant_message("".join(getattr(part, "text", "") for part in parts), calls), *tokens)


def _as_openai(item: Mapping[str, Any]) -> dict[str, Any] | None:
    if item.get("type") == "function_call":
        return assistant_message("", [(item["call_id"], item["name"], item["arguments"])])
    if item.get("type") == "function_call_output":
        return {"role": "tool", "tool_call_id": item["call_id"], "content": to_text(item["output"])}
    return {"role": item["role"], "content": item.get("content")} if "role" in item else None
