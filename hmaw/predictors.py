"""See the plain predictors of any DSPy module as agents, and its trace as a transcript."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

import dspy

from hmaw._util.text import to_text
from hmaw.agent import Agent
from hmaw.member import members_of, named_members
from hmaw.transcript import Transcript, Turn, describe_failure


def agents_of(program: dspy.Module) -> dict[str, Agent]:
    """Its agents by name, and for each other predictor an agent that reads and writes that predictor's prompt."""
    agents = {name: member for name, member in named_members(program) if isinstance(member, Agent)}
    agents = {program.name: program} if isinstance(program, Agent) else agents
    owned = {id(agent.predict) for agent in agents.values()}
    for name, predictor in program.named_predictors():
        if id(predictor) not in owned:
            view = agents[name if name not in agents else f"self.{name}"] = _View.__new__(_View)
            view.__dict__.update(vars(_blank()), name=name, signature=predictor.signature, predict=predictor)
    return agents


def has_plain_predictors(program: dspy.Module) -> bool:
    return any(isinstance(agent, _View) for agent in agents_of(program).values())


def calls_per_query(program: dspy.Module) -> int:
    """What a team says of itself. Any other predictor is taken to be called once."""
    stated = getattr(program, "calls_per_query", None)
    if stated is None:
        stated = sum(member.calls_per_query for member in members_of(program).values())
    return max(1, stated + sum(isinstance(agent, _View) for agent in agents_of(program).values()))


def transcript_of(program: dspy.Module, trace: Sequence[Any], failure: Exception | None) -> Transcript:
    """The turns in DSPy's `trace` of a run. One that was given an earlier one's output is taken to have read it."""
    agents, rounds = agents_of(program), Counter[str]()
    names = {id(agent.predict): name for name, agent in reversed(agents.items())}
    turns: list[Turn] = []
    for predictor, inputs, outputs in trace:
        if name := names.get(id(predictor)):
            rounds[name] += 1
            given = to_text(list(inputs.values()))
            reads = tuple(turn.id for turn in turns if any(_is_in(given, value) for value in turn.outputs.values()))
            turns.append(
                Turn(agent=name, round=rounds[name], reads=reads, inputs=inputs, outputs=dict(outputs.items()))
            )
    if isinstance(failure, dspy.AdapterParseError):
        asked = set(failure.signature.input_fields)
        alike = [name for name, agent in agents.items() if set(agent.signature.input_fields) == asked]
        if name := min(alike, key=rounds.__getitem__, default=None):
            turns.append(Turn(agent=name, round=rounds[name] + 1, error=describe_failure(failure)))
    return Transcript(turns)


def _is_in(given: str, value: Any) -> bool:
    return bool(text := to_text([value])[1:-1].strip('"')) and text in given


class _View(Agent):
    """A plain predictor, as an agent. It is never called."""


@cache
def _blank() -> Agent:
    return Agent("input -> output")
