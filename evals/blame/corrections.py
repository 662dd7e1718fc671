"""Have a model, the reflector, rewrite the turn at which it thinks that a run went wrong."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import dspy

from hmaw._util.text import to_text
from hmaw.agent import Agent
from hmaw.answers import read_value
from hmaw.chat.conversation import Conversation
from hmaw.chat.media import without_media
from hmaw.chat.tool_call import ToolCall
from hmaw.evals.blame.choices import labels_of, values_of, words_in
from hmaw.evals.blame.transcripts import Reading
from hmaw.evals.rows.customer import customer_of
from hmaw.evals.rows.examples import offered_inputs
from hmaw.evals.rows.workspace import tools_of
from hmaw.models.apis.failures import is_bad_reply, is_row_level
from hmaw.signatures import Signature
from hmaw.transcript import Turn
from hmaw.turns.replay import Calls

NONE = "none"


class CorrectText(dspy.Signature):
    """A team of agents got a row wrong. Find the first turn, before the answer, in which an agent did its own job
    badly. Judge each agent only by its instructions and by what it was given.

    Then write that turn's output again, as the agent should have. Do its job and no other's: do not pass on the right
    answer, or anything else that it could not have worked out for itself.

    If every such turn did its job, choose "none"."""

    agents: str = dspy.InputField(desc="What each agent is told to do.")
    run: str = dspy.InputField(desc="The row, each turn in order, and how the answer was scored.")
    turn: str = dspy.OutputField()
    correction: str = dspy.OutputField(desc='the whole new output, or nothing for "none"')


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


class Correction(NamedTuple):
    """The `new` outputs or tool calls for a `turn`. With no turn, it says that none was at fault."""

    turn: Turn | None
    new: Mapping[str, Any] | Calls


def correct_text(
    model: dspy.BaseLM, agents: Mapping[str, Agent], reading: Reading, turns: Sequence[Turn]
) -> Correction | None:
    """Ask which of `turns` was at fault, and what it should have said. Return None if the reply is of no use."""
    turn, reply = _ask(model, CorrectText, agents, reading, turns)
    if reply is None or turn is None:
        return None if reply is None else Correction(None, {})
    if _hands_down_answer(reply.correction, turn, reading):
        return None
    name = written_outputs(agents[turn.agent], turn)[-1]
    try:
        return Correction(turn, {name: read_value(reply.correction, agents[turn.agent].signature.fields[name])})
    except ValueError:
        return None


def correct_calls(
    model: dspy.BaseLM, agents: Mapping[str, Agent], reading: Reading, turns: Sequence[Turn]
) -> Correction | None:
    """Ask which of `turns` called the wrong tools. Only a workspace's tools may be named: any other acts for real."""
    row, turns = reading.outcome.example, [turn for turn in turns if type(agents.get(turn.agent)) is Agent]
    tools = {tool.name: tool for tool in tools_of(row)} if callable(getattr(row, "_tools", ())) else {}
    if not (turns and tools):
        return None
    listing = "\n".join(f"{name}({to_text(tool.args)}): {tool.desc or ''}" for name, tool in tools.items())
    turn, reply = _ask(model, CorrectCalls, agents, reading, turns, tools=listing)
    if reply is None or turn is None:
        return None
    try:
        calls = [ToolCall(tools[call["tool"]].name, dict(call["arguments"])) for call in json.loads(reply.calls)]
    except (LookupError, TypeError, ValueError):
        return None
    return Correction(turn, Calls(calls))


def written_outputs(agent: Agent, turn: Turn) -> list[str]:
    """List the outputs of a turn that are neither choices nor its chain of thought."""
    fields = agent.signature.output_fields
    names = [name for name in turn.outputs if name in fields and name != "reasoning"]
    return [name for name in names if not values_of(fields[name].annotation)]


def _ask(
    model: dspy.BaseLM,
    signature: Signature,
    agents: Mapping[str, Agent],
    reading: Reading,
    turns: Sequence[Turn],
    **inputs: str,
) -> tuple[Turn | None, dspy.Prediction | None]:
    """Return the turn that the reflector picks, and its reply. There is none if that was lost or unreadable."""
    by_id = {turn.id: turn for turn in turns}
    reflector = Agent(
        signature.with_updated_fields("turn", type_=Literal[(*by_id, NONE)]), name="reflector", model=model
    )
    try:
        reply = reflector(agents=_jobs_of(agents, reading), run=_story_of(reading), **inputs)
    except (dspy.AdapterParseError, dspy.LMError) as failure:
        if is_bad_reply(failure) or is_row_level(failure):
            return None, None
        raise
    return by_id.get(reply.turn), reply


def _hands_down_answer(correction: str, turn: Turn, reading: Reading) -> bool:
    """Whether a correction gives away the answer, which would mend any row. A turn that argued for one may."""
    if reading.stances[turn.id] is False:
        return False
    unknown = words_in(labels_of(reading.outcome.example)) - words_in([*turn.inputs.values(), *turn.outputs.values()])
    return bool(reading.argues_for_right(correction)) or len(unknown & words_in(correction)) > len(unknown) / 2


def _jobs_of(agents: Mapping[str, Agent], reading: Reading) -> str:
    names = dict.fromkeys(turn.agent for turn in reading.outcome.transcript if turn.agent in agents)
    prompts = {name: [agents[name].role, agents[name].task, agents[name].instructions] for name in names}
    return "\n\n".join("\n".join(filter(None, [f"[{name}]", *parts])) for name, parts in prompts.items())


def _story_of(reading: Reading) -> str:
    """Write out the row, the turns and the score. An input that has been shown already is not shown again."""
    outcome = reading.outcome
    inputs = offered_inputs(outcome.example)
    parts, shown = [_lines(inputs)], set(map(to_text, inputs.values()))
    for turn in outcome.transcript:
        given = {
            name: value for name, value in turn.inputs.items() if name != "briefing" and to_text(value) not in shown
        }
        shown.update(map(to_text, [*given.values(), *turn.outputs.values()]))
        if customer_of(outcome.example):  # Its earlier messages have all been shown.
            given = {name: value[-1] if isinstance(value, Conversation) else value for name, value in given.items()}
        heading = f"[{turn.id}]" + (f" after reading {', '.join(turn.reads)}" if turn.reads else "")
        lines = [heading, _lines(given, "given "), *map(str, turn.tool_calls), turn.error or _lines(turn.outputs)]
        parts.append("\n".join(filter(None, lines)))
    return "\n\n".join(
        [*parts, f"Score: {outcome.score:g}. {outcome.feedback}\n{_lines(reading.right, 'right ')}".strip()]
    )


def _lines(fields: Mapping[str, Any], prefix: str = "") -> str:
    return "\n".join(f"{prefix}{name}: {to_text(value)}" for name, value in without_media(dict(fields), {}).items())
