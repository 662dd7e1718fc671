"""An AutoGen group chat as a team."""

import asyncio
import copy
import re
import uuid
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any

from hmaw._util.text import fields_as_text, to_text
from hmaw.bridges.external import External, current_recorder, require
from hmaw.bridges.recorder import ModelCall, Recorder
from hmaw.bridges.turns import assistant_message
from hmaw.errors import InputError
from hmaw.signatures import Signature

MANAGER = "selector"
_INNER = ("_team", "_wrapped_agent")  # Where an agent keeps a team or another agent.
_ROLES = {"SystemMessage": "system", "UserMessage": "user", "AssistantMessage": "assistant"}


class AutoGen(External):
    """The prompts are each `AssistantAgent`'s system message, and a `SelectorGroupChat`'s own, named "selector".

    Args:
        team: An AgentChat team or one agent, or a function that builds it.
        signature: Its inputs, as text, are the task.
        output: Takes the answer from the `TaskResult`. The default is the last message, or the last from an
            `answerer` that you name, less any closing word.
        **options: As for `External`.
    """

    def __init__(
        self,
        team: Any,
        signature: str | Signature = "question -> answer",
        *,
        output: Callable[[Any], Any] | None = None,
        **options: Any,
    ) -> None:
        require("autogen_agentchat", "autogen")
        team = team() if callable(team) else team
        prompts, roles = {}, {}
        for name, member in _members(team):
            if name in roles:
                raise InputError(f"Two of this team's members are named {name}. Give each its own name.")
            if hasattr(member, "_selector_prompt"):
                prompts[name], roles[name] = member._selector_prompt, "It names the member who speaks next."
            elif hasattr(member, "_system_messages"):
                prompts[name], roles[name] = (
                    "".join(said.content for said in member._system_messages),
                    member.description,
                )
        if not prompts:
            raise InputError(f"team must be an AgentChat team with an AssistantAgent in it; got {type(team).__name__}.")
        self._build = partial(_build, team)
        templates = [name for name, member in _members(team) if hasattr(member, "_selector_prompt")]
        work = partial(_run, team, output, options.get("answerer"))
        options = {"roles": roles, "templates": templates, **options}
        super().__init__(prompts, work, signature, reports_calls=True, **options)

    def export(self) -> Any:
        """A copy of the team with these prompts and no history. It shares the original's model clients and tools."""
        return self._build(self.prompts)


def _members(member: Any, is_outermost: bool = True) -> Iterator[tuple[str, Any]]:
    is_team = hasattr(member, "_participants")
    yield (MANAGER if is_team and is_outermost else getattr(member, "name", "")), member
    tools = [tool for bench in getattr(member, "_workbench", ()) for tool in getattr(bench, "_tools", ())]
    inner = [getattr(member, name, None) for name in _INNER] + [getattr(tool, "_task_runner", None) for tool in tools]
    for other in filter(None, [*getattr(member, "_participants", ()), *inner]):
        yield from _members(other, False)


def _build(original: Any, prompts: dict[str, str]) -> Any:
    from autogen_core.models import SystemMessage

    team = _fresh(original)
    for name, member in _members(team):
        if hasattr(member, "_selector_prompt"):
            member._selector_prompt = prompts[name]
        elif name in prompts:
            member._system_messages = [SystemMessage(content=prompts[name])] if prompts[name] else []
    return team


def _fresh(original: Any) -> Any:
    """A copy that has never run. AutoGen's own `dump_component` would lose functions, and make new clients."""
    from autogen_core import SingleThreadedAgentRuntime

    member = copy.copy(original)
    if context := getattr(original, "_model_context", None):
        member._model_context = copy.copy(context)
        member._model_context._messages = list(context._initial_messages or ())
    member._is_running = False
    for name in (name for name in _INNER if hasattr(original, name)):
        setattr(member, name, _fresh(getattr(original, name)))
    if hasattr(original, "_workbench"):
        member._workbench = [_with_fresh_agents(bench) for bench in original._workbench]
    if hasattr(original, "_participants"):
        member._participants = [_fresh(participant) for participant in original._participants]
        member._termination_condition = copy.deepcopy(original._termination_condition)
        member._runtime = SingleThreadedAgentRuntime(ignore_unhandled_exceptions=False)
        member._output_message_queue, member._team_id = asyncio.Queue(), str(uuid.uuid4())
        member._embedded_runtime, member._initialized = True, False
    return member


def _with_fresh_agents(workbench: Any) -> Any:
    """A workbench whose tools that are agents or teams are copies. Any other is shared."""
    if not any(hasattr(tool, "_task_runner") for tool in getattr(workbench, "_tools", ())):
        return workbench
    bench = copy.copy(workbench)
    bench._tools = [copy.copy(tool) if hasattr(tool, "_task_runner") else tool for tool in workbench._tools]
    for tool in (tool for tool in bench._tools if hasattr(tool, "_task_runner")):
        tool._task_runner = _fresh(tool._task_runner)
        vars(tool).update({name: tool._task_runner for name in ("_agent", "_team") if hasattr(tool, name)})
    return bench


async def _run(
    original: Any, output: Callable[[Any], Any] | None, answerer: str | None, prompts: dict[str, str], /, **query: Any
) -> Any:
    from autogen_agentchat.messages import BaseChatMessage, ToolCallExecutionEvent

    team, recorder, said = _build(original, prompts), current_recorder(), []
    for name, member in _members(team):
        if client := getattr(member, "_model_client", None):
            member._model_client = _Watched(client, name, recorder)
    async for item in team.run_stream(task=fields_as_text(query), output_task_messages=False):
        for result in item.content if isinstance(item, ToolCallExecutionEvent) else ():
            recorder.turns.tool_result(result.call_id, result.content)
        if isinstance(item, BaseChatMessage) and answerer in (None, item.source):
            said.append(item.content if hasattr(item, "content") else item.to_text())
    if output:
        return output(item)
    bare = said
    for word in map(re.escape, _closing_words(getattr(team, "_termination_condition", None))):
        at_an_end = re.compile(rf"\A\s*{word}(?!\w)[.:!]?|(?<!\w){word}[.!]?\s*\Z")
        bare = [at_an_end.sub("", text).strip() if isinstance(text, str) else text for text in bare]
    return next(filter(None, [*reversed(bare), *reversed(said)]), "")


def _closing_words(condition: Any) -> list[str]:
    own = getattr(condition, "_termination_text", None)
    return [own] if own else [word for part in getattr(condition, "_conditions", ()) for word in _closing_words(part)]


class _Watched:
    """Stands in for a model client, and reports its calls."""

    def __init__(self, client: Any, agent: str, recorder: Recorder) -> None:
        model = getattr(client, "_create_args", {}).get("model", "")
        self._client, self._call = client, lambda messages: recorder.acall(agent, _as_openai(messages), model)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    async def create(self, messages: Any, **options: Any) -> Any:
        async with self._call(messages) as call:
            _end(call, result := await self._client.create(messages, **options))
        return result

    async def create_stream(self, messages: Any, **options: Any) -> AsyncIterator[Any]:
        async with self._call(messages) as call:
            async for item in self._client.create_stream(messages, **options):
                if not isinstance(item, str):
                    _end(call, item)
                yield item


def _end(call: ModelCall, result: Any) -> None:
    call.end(_said(result.content), result.usage.prompt_tokens, result.usage.completion_tokens)


def _said(content: Any) -> dict[str, Any]:
    calls = [] if isinstance(content, str) else [(call.id, call.name, call.arguments) for call in content]
    return assistant_message("" if calls else content, calls)


def _as_openai(messages: Any) -> list[dict[str, Any]]:
    converted = []
    for message in messages:
        if (role := _ROLES.get(message.type)) is None:
            converted += [
                {"role": "tool", "tool_call_id": got.call_id, "content": got.content} for got in message.content
            ]
        elif role == "assistant":
            converted.append(_said(message.content))
        else:
            parts = [message.content] if isinstance(message.content, str) else message.content
            text = "\n".join(part if isinstance(part, str) else "[image]" for part in parts)
            converted.append({"role": to_text(getattr(message, "source", role)), "content": text})
    return converted
