"""A version of a team: each agent's instructions and demonstrations."""

import copy
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import dspy

from hmaw._util.text import to_json
from hmaw.models.gated import ungated
from hmaw.predictors import agents_of


@dataclass(frozen=True)
class Prompt:
    """What an optimiser may change in one agent."""

    instructions: str
    demos: tuple[dspy.Example, ...] = field(default=(), compare=False)
    _content: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_content", json.dumps(to_json([dict(demo.items()) for demo in self.demos])))


class Candidate(Mapping[str, Prompt]):
    """A `team`, with a prompt for each agent that is not frozen. Of agents that share one, only the first is named.

    Equal candidates send equal requests.
    """

    def __init__(self, team: dspy.Module, prompts: Mapping[str, Prompt]) -> None:
        self.team, self._prompts = team, dict(prompts)
        self._hash = hash((id(team), frozenset(self._prompts.items())))

    @classmethod
    def of(cls, team: dspy.Module) -> "Candidate":
        agents = agents_of(team)
        names = dict.fromkeys(owners_in(team).values())
        return cls(team, {name: Prompt(agents[name].instructions, tuple(agents[name].demos)) for name in names})

    def changed(self, names: Iterable[str], **parts: Any) -> "Candidate":
        """This candidate, with new `instructions` or `demos` for the agents named."""
        return Candidate(self.team, self._prompts | {name: replace(self[name], **parts) for name in names})

    def on(self, team: dspy.Module) -> "Candidate":
        """These prompts in another team, which may lack some of the agents."""
        return Candidate(team, self._prompts)

    def differences(self, other: "Candidate") -> list[str]:
        """The agents whose prompts are not the same in `other`."""
        return [name for name, prompt in self.items() if prompt != other.get(name)]

    @cached_property
    def program(self) -> dspy.Module:
        """A copy of the team, with these prompts."""
        program = copy_of(self.team)
        for name, agent in agents_of(program).items():
            if prompt := self.get(name):
                agent.demos = list(prompt.demos)
                if agent.instructions != prompt.instructions:
                    agent.instructions = prompt.instructions
        return program

    def __getitem__(self, name: str) -> Prompt:
        return self._prompts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._prompts)

    def __len__(self) -> int:
        return len(self._prompts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Candidate) and self.team is other.team and self._prompts == other._prompts

    def __hash__(self) -> int:
        return self._hash


def owners_in(team: dspy.Module) -> dict[str, str]:
    """For each agent that is not frozen, the name under which a candidate holds its prompt."""
    tuned, agents = {id(predictor) for predictor in team.predictors()}, agents_of(team)
    first = {id(agent.predict): name for name, agent in reversed(agents.items())}
    return {name: first[id(agent.predict)] for name, agent in agents.items() if id(agent.predict) in tuned}


def copy_of(program: dspy.Module) -> dspy.Module:
    """A copy that shares the original's models. DSPy's own would copy those of plain predictors."""
    models = {id(lm): ungated(lm) for _, lm in program.named_sub_modules(dspy.BaseLM)}
    try:
        return copy.deepcopy(program, models)
    except (TypeError, copy.Error):  # It holds something like a lock or a connection.
        return program.deepcopy()
