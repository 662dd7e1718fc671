"""A team's design as data, and the space of designs that a team search explores."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import dspy

from hmaw.errors import InputError
from hmaw.models.factory import as_lm
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.replicas import groups_in, title_of
from hmaw.team import Team
from hmaw.teams import KINDS, Hierarchy, kind_named, option_for, options_of, sampling_for
from hmaw.teams._parts.roles import AGENT_OPTIONS

_INHERITED = ("equivalent", "vote_on", "guidance_tokens")  # From the student, by the designs that take them.


@dataclass(frozen=True)
class TeamSpec:
    """A built-in team, its options, the model of all its agents, and the models of some."""

    kind: str
    options: Mapping[str, Any] = field(default_factory=dict)
    model: dspy.BaseLM | None = None
    roles: tuple[tuple[tuple[str, ...], dspy.BaseLM], ...] = ()

    @property
    def name(self) -> str:
        parts = [f"{key} {value}" for key, value in self.options.items()]
        parts += [f"on {self.model.model}"] if self.model else []
        parts += [f"{title_of(agents)} on {model.model}" for agents, model in self.roles]
        return f"{self.kind} ({', '.join(parts)})" if parts else self.kind

    def build(self, student: Team) -> Team:
        """Build this design with the student's signature, and with the options that it gave its agents."""
        kind = KINDS[self.kind]
        inherited = [*AGENT_OPTIONS, *(option for option in _INHERITED if option in options_of(kind))]
        given = student._recipe.options if type(student) in KINDS.values() else {}
        options = {key: value for key, value in given.items() if key in inherited and key != "frozen"}
        options |= {"model": self.model} if self.model else {}
        options = sampling_for(kind, as_lm(options.get("model")) or student.default_model) | options
        if self.options.get("protocol", "freeform") != "freeform":
            options.pop("guidance_tokens", None)  # It would cut a message off.
        team = kind(student.signature, **options | dict(self.options))
        team.default_model = student.default_model
        for agents, own in self.roles:
            for name in agents:
                team.agents[name].model = own
        return team


@dataclass(frozen=True)
class Space:
    """The values to try, by the name of `TeamSearch`'s option."""

    teams: Sequence[str]
    sizes: Sequence[int]
    depths: Sequence[int]
    variations: Mapping[str, Sequence[Any]]  # The first value of each is where every design starts.
    models: Sequence[dspy.BaseLM]

    def starts(self) -> Iterator[TeamSpec]:
        """A single agent on each model, then each topology at each size on each model."""
        for kind in dict.fromkeys(map(_kind, ["single", *self.teams])):
            option = option_for("size", KINDS[kind])
            sizes = self.depths if KINDS[kind] is Hierarchy else self.sizes
            first = {key: values[0] for key, values in self._variations_of(kind).items() if _is_notable(values[0])}
            for size in [{option: size} for size in sizes] if option else [{}]:
                yield from (TeamSpec(kind, size | first, model) for model in self.models or [None])

    def neighbours(self, design: TeamSpec, team: Team) -> Iterator[TeamSpec]:
        """The designs that differ from `team`'s in one option, or in one role's model."""
        for key, values in self._variations_of(design.kind).items():
            others = (value for value in values if value != design.options.get(key, values[0]))
            yield from (replace(design, options={**design.options, key: value}) for value in others)
        groups = groups_in(Candidate.of(team))
        for group in groups if len(groups) > 1 else ():
            others = (model for model in self.models if model is not team.agents[group[0]].own_model)
            kept = tuple(role for role in design.roles if role[0] != group)
            yield from (replace(design, roles=(*kept, (group, model))) for model in others)

    def _variations_of(self, kind: str) -> dict[str, Sequence[Any]]:
        named = {option_for(flag, KINDS[kind]): values for flag, values in self.variations.items()}
        return {option: values for option, values in named.items() if option}


def _is_notable(value: Any) -> bool:
    """Whether a design's name should show it, as it is not every team's default."""
    return value not in (None, "freeform", "company")


def _kind(name: str) -> str:
    if not (kind := isinstance(name, str) and kind_named(name)):
        raise InputError(f"teams may name {', '.join(KINDS)}; got {name!r}.")
    return kind.__name__.lower()


def is_same(team: Team, other: Team) -> bool:
    """Whether two teams would send the same requests."""
    ours, theirs = team.agents, other.agents
    alike = type(team) is type(other) and ours.keys() == theirs.keys() and team.calls_per_query == other.calls_per_query
    return alike and all(
        ours[name].is_like(theirs[name]) and ours[name].own_model is theirs[name].own_model for name in ours
    )
