"""What optimisers added to a team: record it, take it out again, and tell what the user has deleted of it.

Each component of an agent is seen as a list of lines, so that one comparison serves them all.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any, NamedTuple, TypeVar

import dspy

from hmaw._util.text import sentences
from hmaw.agent import Agent
from hmaw.errors import InputError, check_choice
from hmaw.members.provenance import Addition, Provenance, line_hash, provenance_of
from hmaw.programs.predictors import agents_of, modules_by_path
from hmaw.programs.program import copy_sharing
from hmaw.prompting.pool import Pool
from hmaw.team import prompt_owners
from hmaw.teamfile.fields import read_demos, write_demos

M = TypeVar("M", bound=dspy.Module)

_SHARED = "="  # Marks the hash of an added line that is blank, or that the user's own text has too.
_BULLETS = ("", "- ", "* ")


class _Component(NamedTuple):
    read: Callable[[Agent], list[Any]]
    write: Callable[[Agent, list[Any]], None]


def _write_limit(agent: Agent, limits: list[Any]) -> None:
    agent.settings.pop("max_tokens", None)
    if limits:
        agent.settings["max_tokens"] = limits[-1]


_COMPONENTS = {
    "instructions": _Component(
        lambda agent: agent.instructions.split("\n") if agent.instructions else [],
        lambda agent, lines: setattr(agent, "instructions", "\n".join(lines)),
    ),
    "demos": _Component(
        lambda agent: write_demos(agent.demos, agent.demo_fields),
        lambda agent, demos: setattr(agent, "demos", read_demos(demos, agent.demo_fields)),
    ),
    "tool_descriptions": _Component(
        lambda agent: [list(pair) for pair in agent.tool_descriptions.items()],
        lambda agent, pairs: setattr(agent, "tool_descriptions", dict(pairs)),
    ),
    "pool": _Component(
        lambda agent: [agent.pool] if agent.pool else [],
        lambda agent, pools: setattr(agent, "pool", Pool(pools[-1]) if pools else None),
    ),
    "max_tokens": _Component(lambda agent: list(filter(None, [agent.settings.get("max_tokens")])), _write_limit),
}


def undo(team: M, agent: str | None = None) -> M:
    """Return a copy of a team or a DSPy program, without what hmaw's optimisers added to it.

    What they replaced or removed comes back. Your own later edits are kept, and so are the team's models.

    Args:
        agent: The one agent to undo. The default is all of them.
    """
    if not isinstance(team, dspy.Module):
        raise InputError(f"undo takes a team or another DSPy program; got {type(team).__name__}.")
    result, known = copy_sharing(team), provenance_of(team)
    chosen = _owners(result)
    if agent is not None:
        agents = agents_of(result)
        check_choice("agent", agent, agents)
        chosen = {name: each for name, each in chosen.items() if each.predict is agents[agent].predict}
    for name, each in chosen.items():
        _undo_agent(each, [addition for addition in known.additions if addition.agent == name], known)
    for module in modules_by_path(result).values():
        vars(module).pop("provenance", None)
    result.provenance, result.report = _what_is_left(result, known, chosen, deleted_from(team).hashes), None
    return result


def additions_to(seed: dspy.Module, tuned: dspy.Module) -> tuple[Addition, ...]:
    """List how `tuned` differs from what the user wrote of `seed`, which may have been tuned before."""
    given = agents_of(undo(seed))
    return tuple(
        Addition(name, kind, *change)
        for name, agent in _owners(tuned).items()
        if name in given
        for kind, component in _COMPONENTS.items()
        for change in _changes(component.read(given[name]), component.read(agent))
    )


class Deleted(NamedTuple):
    """The hashes of what optimisers once added to a team, and its user then took out by hand."""

    hashes: frozenset[str] = frozenset()

    def has_line(self, line: str) -> bool:
        """Whether the user deleted `line`, the text after its colon, or a sentence of either, with any bullet."""
        parts = [line, line.partition(": ")[2]] if self.hashes else []
        texts = [text.strip().lstrip("-* ") for part in parts if part for text in [part, *sentences(part)]]
        return any(line_hash(bullet + text) in self.hashes for text in texts for bullet in _BULLETS)

    def without(self, name: str, agent: Agent, kind: str, value: Any) -> Any:
        """Return a new `value` for one of an agent's components, less its deleted demonstrations, tools or pool."""
        if not self.hashes:
            return value
        if kind == "demos":
            records = write_demos(value, agent.demo_fields)
            return tuple(demo for demo, record in zip(value, records, strict=True) if _hash(record) not in self.hashes)
        if kind == "tool_descriptions":
            return {tool: text for tool, text in value.items() if _hash([tool, text]) not in self.hashes}
        return None if kind == "pool" and _pool_mark(name) in self.hashes else value


def deleted_from(team: dspy.Module) -> Deleted:
    """Find what optimisers added and the user has since deleted. What the user has put back does not count."""
    known, present = provenance_of(team), set[str]()
    held: dict[tuple[str, str], set[str]] = {}
    for name, agent in agents_of(team).items() if known.lessons or known.additions or known.deleted else ():
        for kind, component in _COMPONENTS.items():
            held[name, kind] = {_pool_mark(name) if kind == "pool" else _hash(each) for each in component.read(agent)}
            present |= held[name, kind]
    gone = set((known.lessons | known.deleted) - present)
    for name, kind, _, added, _ in known.additions:
        marks = [_pool_mark(name)] if kind == "pool" and added else [each for each in added if each[0] != _SHARED]
        gone.update(mark for mark in marks if mark not in held.get((name, kind), marks))
    return Deleted(frozenset(gone))


def _owners(team: dspy.Module) -> dict[str, Agent]:
    """Return the team's agents, except those that share an earlier agent's prompt."""
    agents = agents_of(team)
    owners = prompt_owners(agents)
    return {name: agent for name, agent in agents.items() if owners[id(agent.predict)] == name}


def _undo_agent(agent: Agent, additions: list[Addition], known: Provenance) -> None:
    for addition in reversed(additions):
        component = _COMPONENTS[addition.kind]
        component.write(agent, _reverted(component.read(agent), addition))
    if not known.additions:  # An earlier release recorded only its lessons' hashes, and its pools' sources.
        lines = agent.instructions.split("\n")
        if len(own := [line for line in lines if line_hash(line) not in known.lessons]) < len(lines):
            agent.instructions = "\n".join(own)
        if agent.pool and agent.pool["sources"]:
            agent.pool = None


def _what_is_left(team: dspy.Module, known: Provenance, undone: Iterable[str], deleted: frozenset[str]) -> Provenance:
    """Return the provenance after an undo. Rows are forgotten only if nothing learned from them remains."""
    agents = agents_of(team).values()
    additions = tuple(each for each in known.additions if each.agent not in undone)
    lessons = known.lessons & {line_hash(line) for agent in agents for line in agent.instructions.split("\n")}
    if additions or lessons or deleted or any(agent.demos or agent.pool for agent in agents):
        origin = known.origin if additions else None
        return replace(known, additions=additions, lessons=lessons, deleted=deleted, origin=origin, open_test=None)
    return Provenance()


def _changes(old: list[Any], new: list[Any]) -> Iterator[tuple[int, tuple[str, ...], tuple[Any, ...]]]:
    """Yield each run of `new` that differs: where it starts, its hashes, and the items of `old` that it replaced."""
    ours, theirs = list(map(_hash, old)), list(map(_hash, new))
    shared = {*ours, _hash("")}
    same = next((place for place, pair in enumerate(zip(ours, theirs, strict=False)) if pair[0] != pair[1]), None)
    same = min(len(ours), len(theirs)) if same is None else same  # difflib is quadratic in a long prompt's blank lines.
    old, ours, theirs = old[same:], ours[same:], theirs[same:]
    for step, old_start, old_end, start, end in SequenceMatcher(None, ours, theirs, autojunk=False).get_opcodes():
        if step != "equal":
            added = tuple(_SHARED * (each in shared) + each for each in theirs[start:end])
            yield same + start, added, tuple(old[old_start:old_end])


def _reverted(items: list[Any], addition: Addition) -> list[Any]:
    """Take an addition out of `items`, in which the user may since have moved, edited or deleted parts of it."""
    added, hashes = [each.removeprefix(_SHARED) for each in addition.added], list(map(_hash, items))
    places = list(range(addition.start, addition.start + len(added)))
    if hashes[addition.start : addition.start + len(added)] != added:
        runs = SequenceMatcher(None, added, hashes, autojunk=False).get_matching_blocks()
        distinct = {each for each in addition.added if each[0] != _SHARED}
        ours = [run for run in runs if distinct.intersection(added[run.a : run.a + run.size])]
        places = [place for run in ours for place in range(run.b, run.b + run.size)]
        places += [place for place, each in enumerate(hashes) if each in distinct]
    if addition.kind in ("pool", "max_tokens") and items and not places:
        return items  # An agent has only one, and this one is the user's.
    first, gone, present = min(places, default=addition.start), set(places), set(hashes)
    returned = [item for item in addition.removed if places or _hash(item) not in present]
    return [
        *items[:first],
        *returned,
        *(item for place, item in enumerate(items) if place >= first and place not in gone),
    ]


def _hash(item: Any) -> str:
    if isinstance(item, Pool):
        return line_hash(json.dumps(item["examples"], sort_keys=True))
    return line_hash(item if isinstance(item, str) else json.dumps(item, sort_keys=True))


def _pool_mark(agent: str) -> str:
    return line_hash(f"the pool of {agent}")
