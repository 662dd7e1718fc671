"""A candidate is a team with some of its components changed. A component is one agent's value of one kind."""

import copy
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import dspy

from hmaw._util.copying import shared_tools
from hmaw._util.text import to_json
from hmaw.agent import Agent
from hmaw.models.gated import ungated
from hmaw.optimizers.core.stand_ins import Shipping
from hmaw.privacy.stand_ins import STAND_INS
from hmaw.programs.predictors import agents_of, tunable_predictors
from hmaw.programs.program import copy_sharing
from hmaw.teamfile.undoing import Deleted, deleted_from


class Kind:
    """A kind of component, such as instructions: how to read it, apply it, compare it and show it.

    Attributes:
        name: The attribute of an agent that holds it.
    """

    name: str

    def read(self, agent: Agent) -> Any:
        return getattr(agent, self.name)

    def apply(self, agent: Agent, value: Any) -> None:
        setattr(agent, self.name, value)

    def key(self, value: Any) -> str:
        """A text that two values share if an agent would send the same requests with either."""
        return json.dumps(to_json(value), sort_keys=True)

    def describe(self, value: Any) -> str:
        """A few words for a report on a change to `value`."""
        return f"new {self.name.replace('_', ' ')}"

    def describe_change(self, old: Any, new: Any) -> str:
        return self.describe(new)

    def show(self, value: Any) -> str:
        """The text from which a report draws the difference between two values."""
        return ""


@dataclass(frozen=True)
class _Component:
    key: str
    value: Any = field(compare=False)


@dataclass(frozen=True)
class Components:
    """One agent's components in a candidate, as attributes: `instructions`, `demos` and so on."""

    _agent: Agent
    _kinds: Mapping[str, Kind]
    _changed: Mapping[str, _Component]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self._changed:
            return self._changed[name].value
        return self._kinds[name].read(self._agent) if name in self._kinds else getattr(self._agent, name)


class Candidate(Mapping[str, Components]):
    """A `team`, with a prompt for each agent that is not frozen. Of agents that share one, only the first is named.

    Equal candidates send equal requests.

    Attributes:
        kinds: The kinds of component that may be changed, by name.
        shipped: Takes a text or a component's value, and returns it with the stand-ins that `changed` would give it.
        deleted: What the team's user took out by hand, which `changed` keeps out.
    """

    def __init__(
        self,
        team: dspy.Module,
        kinds: Mapping[str, Kind],
        prompts: Mapping[str, Components],
        shipped: Shipping,
        deleted: Deleted,
    ) -> None:
        self.deleted = deleted
        self.shipped = shipped
        self.team = team
        self.kinds = kinds
        self._prompts = dict(prompts)
        self._changes = frozenset(
            (name, kind, component) for name, prompt in prompts.items() for kind, component in prompt._changed.items()
        )
        self._hash = hash((id(team), self._changes))

    @classmethod
    def of(cls, team: dspy.Module, kinds: Iterable[Kind] = ()) -> "Candidate":
        """The team as it is."""
        agents = agents_of(team)
        named = {kind.name: kind for kind in kinds}
        prompts = {name: Components(agents[name], named, {}) for name in owners_in(team).values()}
        return cls(team, named, prompts, Shipping(STAND_INS.get()), deleted_from(team))

    def changed(self, names: Iterable[str], **values: Any) -> "Candidate":
        """This candidate, with new values for the agents named, such as `instructions` or `demos`.

        Customers' identifiers in the values get stand-ins here, so that every candidate is scored as it will ship.
        """
        values = {kind: self.shipped(value) for kind, value in values.items()}
        prompts = dict(self._prompts)
        for name in names:
            components = dict(self[name]._changed)
            for kind, proposed in values.items():
                value = self.deleted.without(name, self[name]._agent, kind, proposed)
                components[kind] = _Component(self.kinds[kind].key(value), value)
                if components[kind].key == self.kinds[kind].key(self.kinds[kind].read(self[name]._agent)):
                    del components[kind]
            prompts[name] = replace(self[name], _changed=components)
        return Candidate(self.team, self.kinds, prompts, self.shipped, self.deleted)

    def reverted(self, names: Iterable[str]) -> "Candidate":
        """This candidate, without its changes to the agents named."""
        originals = {name: replace(self[name], _changed={}) for name in names}
        return Candidate(self.team, self.kinds, self._prompts | originals, self.shipped, self.deleted)

    def on(self, team: dspy.Module) -> "Candidate":
        """These prompts in another team, which may lack some of the agents."""
        return Candidate(team, self.kinds, self._prompts, self.shipped, self.deleted)

    def differences(self, other: "Candidate") -> list[str]:
        """The agents that `other`, a candidate from the same seed, has changed otherwise."""
        differing = {name for name, _, _ in self._changes ^ other._changes}
        return [name for name in self if name in differing]

    def differing_kinds(self, other: "Candidate", agent: str) -> list[Kind]:
        differing = {kind for name, kind, _ in self._changes ^ other._changes if name == agent}
        return [kind for name, kind in self.kinds.items() if name in differing]

    @cached_property
    def program(self) -> dspy.Module:
        """A copy of the team, with these prompts."""
        program = copy_of(self.team)
        for name, agent in agents_of(program).items():
            if name in self._prompts:
                for kind, component in self[name]._changed.items():
                    self.kinds[kind].apply(agent, component.value)
        return program

    def __getitem__(self, name: str) -> Components:
        return self._prompts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._prompts)

    def __len__(self) -> int:
        return len(self._prompts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Candidate) and self.team is other.team and self._changes == other._changes

    def __hash__(self) -> int:
        return self._hash


def owners_in(team: dspy.Module) -> dict[str, str]:
    """For each agent that is not frozen, the name under which a candidate holds its prompt."""
    tuned = {id(predictor) for predictor in tunable_predictors(team)}
    agents = agents_of(team)
    first = {id(agent.predict): name for name, agent in reversed(agents.items())}
    return {name: first[id(agent.predict)] for name, agent in agents.items() if id(agent.predict) in tuned}


def copy_of(program: dspy.Module) -> dspy.Module:
    """A copy that shares the original's models and tools. DSPy's own would copy those of a plain program."""
    models = {id(lm): ungated(lm) for _, lm in program.named_sub_modules(dspy.BaseLM)}
    try:
        return copy.deepcopy(program, shared_tools(program) | models)
    except (TypeError, copy.Error):  # It holds something like a lock or a connection.
        with suppress(TypeError, copy.Error):
            return copy_sharing(program)
        return program.deepcopy()
