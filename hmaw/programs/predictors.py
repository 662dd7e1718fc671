"""See the plain predictors of any DSPy module as agents, and its trace as a transcript."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import dspy

from hmaw._dspy import BaseCallback, lineage_of
from hmaw._util.text import to_text
from hmaw.agent import Agent
from hmaw.members.member import members_of, named_members
from hmaw.members.tree import walk
from hmaw.signatures import choices_of, description_of
from hmaw.tools.lending import as_tools
from hmaw.transcript import Transcript, Turn
from hmaw.turns.turn import describe_failure


def agents_of(program: dspy.Module) -> dict[str, Agent]:
    """Return a program's agents by name. Each plain predictor is included, wrapped as an agent."""
    agents = agents_within(program)
    owned = {id(agent.predict) for agent in agents.values()}
    for path, predictor in _named_predictors(program):
        if id(predictor) not in owned:
            agents[f"self.{path}" if path in agents else path] = _view_of(predictor, path)
    return agents


def agents_within(program: dspy.Module) -> dict[str, Agent]:
    """Return only the real `Agent`s in a program, by name."""
    if isinstance(program, Agent):
        return {program.name: program}
    return {name: member for name, member in named_members(program) if isinstance(member, Agent)}


def tunable_predictors(program: dspy.Module) -> list[dspy.Predict]:
    """List every predictor that an optimiser may change: at any depth, but not in a frozen module."""
    return [predictor for _, predictor in _named_predictors(program)]


def _named_predictors(program: dspy.Module) -> list[tuple[str, dspy.Predict]]:
    """List DSPy's `named_predictors`, and then those that it misses in nested containers."""
    found = {id(predictor): (path, predictor) for path, predictor in program.named_predictors()}
    for path, module, _ in walk(program, skip_frozen=True):
        if isinstance(module, dspy.Predict):
            found.setdefault(id(module), (path, module))
    return list(found.values())


def modules_by_path(program: dspy.Module) -> dict[str, dspy.Module]:
    """Return every module inside `program`, frozen or not, by its path. The program itself has the empty path."""
    return {"": program} | {place.path: place.module for place in walk(program)}


def plain_predictors(program: dspy.Module) -> dict[str, dspy.Predict]:
    """Return every predictor that belongs to no agent, frozen or not, by its path."""
    modules = modules_by_path(program)
    owned = {id(module.predict) for module in modules.values() if isinstance(module, Agent)}
    return {
        path or "self": module
        for path, module in modules.items()
        if isinstance(module, dspy.Predict) and id(module) not in owned
    }


def has_plain_predictors(program: dspy.Module) -> bool:
    return any(isinstance(agent, _View) for agent in agents_of(program).values())


def is_replayable(program: dspy.Module) -> bool:
    """Whether hmaw sends all of a program's requests, and so can replay them. A bridged framework sends its own."""
    return all(agent.runs_here for agent in agents_of(program).values())


def calls_per_query(program: dspy.Module) -> int:
    """Count a program's calls for one query: those that its teams declare, and one for each plain predictor."""
    stated = getattr(program, "calls_per_query", None)
    if getattr(program, "counts_predictors", False):
        return program.calls_per_query
    if stated is None:
        stated = sum(member.calls_per_query for member in members_of(program).values())
    return max(1, stated + sum(isinstance(agent, _View) for agent in agents_of(program).values()))


def tracing(trace: list[Any]) -> AbstractContextManager[None]:
    """Collect DSPy's trace in `trace`, with each call's inputs as they were when it was made."""
    return dspy.context(trace=trace, callbacks=[*dspy.settings.callbacks, _InputSnapshots()])


class _InputSnapshots(BaseCallback):
    """Copies each traced call's inputs, because a loop such as `dspy.ReAct`'s changes them afterwards."""

    def on_module_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        for _, inputs, traced in reversed(dspy.settings.trace or []):
            if traced is outputs:
                inputs.update({name: _snapshot(value) for name, value in inputs.items()})
                return


def _snapshot(value: Any) -> Any:
    if isinstance(value, dspy.History):
        return value.model_copy(update={"messages": _snapshot(value.messages)})
    if type(value) is list:
        return [_snapshot(item) for item in value]
    if type(value) is dict:
        return {key: _snapshot(item) for key, item in value.items()}
    return value


def transcript_of(program: dspy.Module, trace: Sequence[Any], failure: Exception | None) -> Transcript:
    """Make a transcript from DSPy's `trace`. A turn reads any earlier turn whose output is in its inputs."""
    agents, rounds = agents_of(program), Counter[str]()
    names = {id(agent.predict): name for name, agent in reversed(agents.items())}
    turns: list[Turn] = []
    for predictor, inputs, outputs in trace:
        if name := names.get(id(predictor)) or _original_of(predictor, agents, rounds):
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


def _original_of(copy: dspy.Predict, agents: dict[str, Agent], rounds: Counter[str]) -> str | None:
    """Find the agent whose predictor this is a copy of. `dspy.BestOfN` and `dspy.Refine` run only copies."""
    related = [name for name, agent in agents.items() if lineage_of(agent.predict) == lineage_of(copy)]
    # A program's own predictors may be copies of one another.
    alike = [name for name in related if agents[name].predict.signature is copy.signature]
    return min(alike or related, key=rounds.__getitem__, default=None)


def _is_in(given: str, value: Any) -> bool:
    return bool(text := to_text([value])[1:-1].strip('"')) and text in given


class _View(Agent):
    """A plain predictor wrapped as an agent, to read and set its prompt. It is never called."""

    @property
    def model(self) -> dspy.BaseLM | None:
        return self.predict.lm

    @model.setter
    def model(self, model: dspy.BaseLM | None) -> None:
        self.predict.lm = model


def _view_of(predictor: dspy.Predict, name: str) -> Agent:
    view = _View.__new__(_View)
    view.__dict__.update(vars(_blank()), name=name, signature=predictor.signature, predict=predictor)
    view.tool_descriptions = {}  # Its own, and not the blank agent's.
    return view


@cache
def _blank() -> Agent:
    return Agent("input -> output")


def prompt_texts(program: dspy.Module) -> Iterator[Any]:
    """Yield every text and demonstration that a program's prompts hold."""
    for agent in agents_of(program).values():
        yield from (agent.instructions, list(agent.demos))
        if agent.runs_here:
            yield from (agent.role, agent.task, list(agent.notes), agent.tool_descriptions)
            yield [tool.desc for tool in as_tools(agent.tools)]
            yield agent.pool and agent.pool["examples"]
            for name, field in agent.signature.fields.items():
                yield [description_of(name, field), {name: choices_of(field)}]
