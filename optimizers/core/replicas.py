"""Agents that are copies of one another, and the smaller team that stands in while they are improved together."""

from collections.abc import Sequence

import dspy

from hmaw.members.member import named_members
from hmaw.optimizers.core.candidate import Candidate, copy_of
from hmaw.programs.predictors import agents_of
from hmaw.team import Team
from hmaw.teams import KINDS

Group = tuple[str, ...]  # Agents that are given one and the same change.


def groups_in(seed: Candidate) -> list[Group]:
    """Group the agents that have the same prompt and the same kind of turn."""
    agents = agents_of(seed.team)
    groups: list[list[str]] = []
    for name in seed:
        if group := next((group for group in groups if agents[group[0]].is_like(agents[name])), None):
            group.append(name)
        else:
            groups.append([name])
    return [tuple(group) for group in groups]


def proxy_team(team: dspy.Module) -> dspy.Module:
    """Return a copy whose votes have as few replicas as possible, or `team` itself if it has none to spare."""
    smaller = copy_of(team)
    for member in [smaller, *(member for _, member in named_members(smaller))]:
        if isinstance(member, Team) and type(member) in KINDS.values():  # A subclass may count on them all.
            member._thin()
    return smaller if len(agents_of(smaller)) < len(agents_of(team)) else team


def title_of(group: Sequence[str]) -> str:
    return ", ".join(group) if len(group) < 3 else f"{group[0]} and {len(group) - 1} more"
