"""The smaller teams that are left when one agent, or one round, is taken out of a team."""

from collections.abc import Iterator, Mapping
from typing import Any

from hmaw.agent import Agent
from hmaw.errors import InputError
from hmaw.members.member import members_of
from hmaw.team import Team
from hmaw.teams import (
    Centralized,
    Council,
    Decentralized,
    Hierarchy,
    Independent,
    Network,
    Refinement,
    Sequential,
    Single,
    option_for,
)
from hmaw.teams._parts.roles import by_name
from hmaw.teams._parts.voting_team import are_replicas

# Where each kind keeps the members that it could do without.
_RANKS = {
    Independent: "solvers",
    Refinement: "solvers",
    Decentralized: "peers",
    Network: "peers",
    Sequential: "stages",
    Centralized: "workers",
    Council: "councillors",
}


def ablations_of(team: Team) -> dict[str, Team]:
    """Return the smaller teams, by what each leaves out. The remaining agents keep their instructions."""
    found = {}
    for name, changes in _changes(team):
        try:
            found[name] = _rebuilt(team, changes)
        except InputError:
            continue  # Its method cannot do without it.
    pair = [member for member in members_of(team).values() if member.name != "selector"]
    for gone, kept in (pair, pair[::-1]) if len(pair) == 2 and _ranks(team) else ():
        if type(kept) is Agent and _answers(kept, team) and (gone is pair[1] or not are_replicas(pair)):
            single = found[gone.name] = Single(team.signature, agents={kept.name: ""})
            _copy_agent(kept, single.agents[kept.name], role="", is_in_place=False)
            single.default_model = team.default_model
    return found


def _answers(agent: Agent, team: Team) -> bool:
    """Whether it could do the team's job alone."""
    ours, theirs = agent.signature, team.signature
    return (
        ours.input_fields.keys() <= theirs.input_fields.keys()
        and ours.output_fields.keys() >= theirs.output_fields.keys()
    )


def _ranks(team: Team) -> list[str]:
    kept: Any = next((getattr(team, name) for kind, name in _RANKS.items() if isinstance(team, kind)), [])
    return list(kept) if isinstance(kept, Mapping) else [member.name for member in kept]


def _changes(team: Team) -> Iterator[tuple[str, dict[str, Any]]]:
    """What is left out, and the options that leave it out."""
    options, members = team._recipe.options, members_of(team)
    if isinstance(team, Hierarchy):
        for layer in team.layers[:-1]:
            given = options.get("without", ())
            yield (
                layer.name,
                {"without": [*([given] if isinstance(given, str) else given), layer.name]} | _less(team, layer.name),
            )
    names = _ranks(team)
    for place, name in enumerate(names[: -1 if isinstance(team, Sequential) else None]):
        if not any(are_replicas([members[name], members[later]]) for later in names[place + 1 :]):
            given = by_name(team.signature, options.get("agents"))
            agents = {each: given.get(each, "") for each in names} | given
            gone = (name, f"{name}_ranker")
            fewer = {"agents": {key: value for key, value in agents.items() if key not in gone}, "size": None}
            if weights := getattr(team, "weights", None):
                fewer["weights"] = {voter: weight for voter, weight in weights.items() if voter != name}
            yield name, fewer | ({"models": None} if isinstance(team, Council) else {})
    if option := option_for("rounds", type(team)):
        count = getattr(team, option, None) or options.get(option, 0)
        yield (
            f"{'round' if option == 'rounds' else 'revision' if option == 'revisions' else 'hop'} {count}",
            {option: count - 1},
        )


def _less(team: Team, layer: str) -> dict[str, Any]:
    """A hierarchy's options that name layers, without this one."""
    options = team._recipe.options
    changes: dict[str, Any] = {}
    if agents := options.get("agents"):
        changes["agents"] = {
            name: agent for name, agent in by_name(team.signature, agents).items() if name != layer
        } or None
    if models := options.get("models"):
        changes["models"] = {name: model for name, model in models.items() if name != layer}
    if not isinstance(readers := options.get("skip_connections", True), bool):
        below = [each.name for each in team.layers if each.name != layer][1:]
        changes["skip_connections"] = [name for name in below if name in readers]
    return changes


def _rebuilt(team: Team, changes: dict[str, Any]) -> Team:
    recipe, kind = team._recipe, type(team)
    fresh, smaller = kind(*recipe.values, **recipe.options).agents, kind(*recipe.values, **recipe.options | changes)
    smaller.default_model, originals = team.default_model, team.agents
    for name, agent in smaller.agents.items():
        if original := originals.get(name):
            # A role names the agent's teammates, and anything that the user added to it stays.
            role = original.role.replace(fresh[name].role, agent.role) if fresh[name].role else original.role
            _copy_agent(original, agent, role, original.signature.signature == agent.signature.signature)
    return smaller


def _copy_agent(original: Agent, agent: Agent, role: str, is_in_place: bool) -> None:
    """Demonstrations of a turn with other fields would mislead, so only the labelled parts of those are kept."""
    agent.role, agent.task, agent.notes, agent.frozen = role, original.task, original.notes, original.frozen
    agent.strategy, agent.instructions, agent.model = original.strategy, original.instructions, original.own_model
    agent.tools, agent.tool_steps, agent.task_tools = original.tools, original.tool_steps, original.task_tools
    agent.template = original.template
    agent.predict.config, fields = dict(original.settings), agent.demo_fields
    agent.demos = [demo if is_in_place else demo.without(*(demo.keys() - fields.keys())) for demo in original.demos]
