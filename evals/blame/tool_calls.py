"""Have the reflector rewrite the tool calls with which it thinks that a conversation went wrong."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal

import dspy

from hmaw._util.text import to_text
from hmaw.agent import Agent
from hmaw.chat.tool_call import ToolCall
from hmaw.evals.blame.corrections import NONE, jobs_of, reflect, story_of
from hmaw.evals.blame.transcripts import Reading
from hmaw.evals.rows.workspace import tools_of
from hmaw.signatures import Signature
from hmaw.transcript import Turn
from hmaw.turns.replay import Calls


class CorrectCalls(dspy.Signature):
    """A team of agents held a conversation with a customer, and the outcome was wrong. Find the first turn in which an
    agent called the wrong tool, gave a wrong argument, or did not call a tool when it should have. Judge each agent
    only by its instructions and by what had been said until then.

    Then list all the calls that the turn should have made. If every turn used its tools well, choose "none"."""

    agents: str = dspy.InputField(desc="What each agent is told to do.")
    tools: str = dspy.InputField()
    run: str = dspy.InputField(desc="The row, each turn in order, and how the outcome was scored.")
    turn: str = dspy.OutputField()
    calls: str = dspy.OutputField(desc='a JSON list, such as [{"tool": "its name", "arguments": {...}}], or []')


def correct_calls(model: dspy.BaseLM, agents: Mapping[str, Agent], reading: Reading) -> tuple[Turn, Calls] | None:
    """Ask which reply's calls were at fault. Only a workspace's tools may be named, since any other acts for real."""
    row = reading.outcome.example
    turns = {turn.id: turn for turn in reading.answering if type(agents.get(turn.agent)) is Agent}
    tools = {tool.name: tool for tool in tools_of(row)} if callable(getattr(row, "_tools", ())) else {}
    if not (turns and tools):
        return None
    listing = "\n".join(f"{name}({to_text(tool.args)}): {tool.desc or ''}" for name, tool in tools.items())
    inputs = {"agents": jobs_of(agents, reading), "tools": listing, "run": story_of(reading)}
    reply = reflect(model, _signature_for(tuple(turns)), inputs)
    if reply is None or reply.turn == NONE:
        return None
    try:
        calls = [ToolCall(tools[call["tool"]].name, dict(call["arguments"])) for call in json.loads(reply.calls)]
    except (LookupError, TypeError, ValueError):
        return None
    return turns[reply.turn], Calls(calls)


@lru_cache(maxsize=256)
def _signature_for(turn_ids: tuple[str, ...]) -> Signature:
    return CorrectCalls.with_updated_fields("turn", type_=Literal[(*turn_ids, NONE)])
