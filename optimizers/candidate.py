"""A version of a team: each agent's instructions and demonstrations."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import dspy

from hmaw.team import Team
from hmaw.text import to_json


@dataclass(frozen=True)
class Prompt:
    """What an optimiser may change in one agent."""

    instructions: str
    demos: tuple[dspy.Example, ...] = field(default=(), compare=False)
    _content: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_content", json.dumps(to_json([dict(demo.items()) for demo in self.demos])))


class Candidate(Mapping[str, Prompt]):
    """A prompt for each agent that is not frozen. Of agents that share one, only the first is named.

    Equal candidates send equal requests.
    """

    def __init__(self, prompts: Mapping[str, Prompt]) -> None:
        self._prompts = dict(prompts)

    @classmethod
    def of(cls, team: Team) -> "Candidate":
        tuned = {id(predictor) for predictor in team.predictors()}
        prompts = {}
        for name, agent in team.agents.items():
            if id(agent.predict) in tuned:
                tuned.remove(id(agent.predict))
                prompts[name] = Prompt(agent.instructions, tuple(agent.demos))
        return cls(prompts)

    def changed(self, prompts: Mapping[str, Prompt]) -> "Candidate":
        return Candidate(self._prompts | dict(prompts))

    def differences(self, other: "Candidate") -> list[str]:
        """The agents whose prompts are not the same in `other`."""
        return [name for name, prompt in self.items() if prompt != other[name]]

    def applied_to(self, team: Team) -> Team:
        """A copy of `team` with these prompts."""
        team = team.deepcopy()
        agents = team.agents
        for name, prompt in self.items():
            agents[name].instructions, agents[name].demos = prompt.instructions, list(prompt.demos)
        return team

    def __getitem__(self, name: str) -> Prompt:
        return self._prompts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._prompts)

    def __len__(self) -> int:
        return len(self._prompts)

    def __hash__(self) -> int:
        return hash(frozenset(self._prompts.items()))
