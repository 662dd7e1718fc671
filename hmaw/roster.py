"""What a team is for, who may speak to whom, and each member."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, cast

from hmaw._util.text import clip, to_text
from hmaw.agent import Agent
from hmaw.members.member import members_of, named_members
from hmaw.signatures import describe_outputs, instructions_of
from hmaw.tools.lending import as_tools
from hmaw.views.diagram import Diagram, Stroke
from hmaw.views.terminal import print_section

if TYPE_CHECKING:
    from hmaw.team import Team

DEMOS_SHOWN = 20


class Entry(NamedTuple):
    title: str
    text: str
    note: str = ""
    diagram: Diagram | None = None


def print_team(team: Team) -> None:
    for entry in entries_of(team):
        print_section(entry.title, entry.text, entry.note)
        if entry.diagram:
            print(textwrap.indent(entry.diagram.text(), "  "), end="\n\n")


def entries_of(team: Team) -> Iterator[Entry]:
    """The team, then its members. Like agents are described once."""
    yield _heading(type(team).__name__, team)
    seen: dict[str, Agent] = {}
    for name, member in (dict(named_members(team)) | team.agents).items():
        if not isinstance(member, Agent):
            yield _heading(f"{name}: {type(member).__name__}", cast("Team", member))
        else:
            twin = next((other for other, agent in seen.items() if _are_twins(member, agent)), None)
            if twin:
                yield Entry(
                    name, f"{'Shares the prompt of' if member.predict is seen[twin].predict else 'Like'} {twin}."
                )
            else:
                yield Entry(name, _profile(member), member.signature.signature + (", frozen" if member.frozen else ""))
            seen[name] = member


def _are_twins(first: Agent, second: Agent) -> bool:
    return first.is_like(second) and (first.own_model, first.frozen) == (second.own_model, second.frozen)


def _heading(title: str, team: Team) -> Entry:
    runs_here = any(agent.runs_here for agent in team.agents.values())
    facts = {
        "Task": instructions_of(team.signature),
        "Outputs": describe_outputs(team.signature),
        "Model": runs_here and team.default_model and team.default_model.model,
        "Calls a query": f"at most {team.calls_per_query}, apart from tools",
    }
    return Entry(title, _lines(facts), team.signature.signature, _diagram(team) if team.links() else None)


def _diagram(team: Team) -> Diagram:
    """A stroke for each member, to all that may read it."""
    names, links = list(members_of(team)), team.links()
    readers = [{names.index(reader.name) for speaker, reader in links if speaker.name == name} for name in names]
    return Diagram(names, [Stroke(line, frozenset(lines)) for line, lines in enumerate(readers)])


def _profile(agent: Agent) -> str:
    demos = [" → ".join(clip(" ".join(to_text(value).split()), 60) for value in demo.values()) for demo in agent.demos]
    listed = [*demos[:DEMOS_SHOWN], *["…"][: len(demos) > DEMOS_SHOWN]]
    facts = {
        "Role": agent.role,
        "Instructions": agent.instructions or "(none)",
        "Notes": "".join(f"\n  {number}. {note}" for number, note in enumerate(agent.notes, 1)),
        "Protocol": agent.message_field and agent.protocol.name != "freeform" and agent.protocol.name,
        "Model": agent.own_model and agent.own_model.model,
        "Settings": ", ".join(f"{key}={value}" for key, value in agent.settings.items()),
        "Tools": ", ".join(tool.name for tool in as_tools(agent.tools)),
        "Tool descriptions": "".join(f"\n  {name}: {text}" for name, text in agent.tool_descriptions.items()),
        "Demonstrations": demos and str(len(demos)) + "".join(f"\n  {demo}" for demo in listed),
    }
    return _lines(facts)


def _lines(facts: dict[str, object]) -> str:
    return "\n".join(f"{name}: {value}" for name, value in facts.items() if value)
