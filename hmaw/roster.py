"""Describe a team for a person: its task, who may speak to whom, and each member."""

import textwrap
from collections.abc import Iterator

from hmaw._util.text import clip, to_text
from hmaw.agent import Agent
from hmaw.members.member import Member, members_of, named_members
from hmaw.signatures import describe_outputs, instructions_of
from hmaw.tools.lending import as_tools
from hmaw.views.diagram import Diagram, Stroke
from hmaw.views.facts import Section
from hmaw.views.terminal import print_section

DEMOS_SHOWN = 20


def print_team(team: Member) -> None:
    for section in sections_of(team):
        print_section(section.title, section.text, section.note)
        if section.diagram:
            print(textwrap.indent(section.diagram.text(), "  "), end="\n\n")


def sections_of(team: Member) -> Iterator[Section]:
    """Describe the team, then each member. Agents that are alike are described once."""
    yield _heading(type(team).__name__, team)
    seen: dict[str, Agent] = {}
    for name, member in (dict(named_members(team)) | team.agents).items():
        if not isinstance(member, Agent):
            yield _heading(f"{name}: {type(member).__name__}", member)
            continue
        twin = next((other for other, agent in seen.items() if _are_twins(member, agent)), None)
        if twin is None:
            yield Section(name, _profile(member), member.signature.signature + (", frozen" if member.frozen else ""))
        elif member.predict is seen[twin].predict:
            yield Section(name, f"Shares the prompt of {twin}.")
        else:
            yield Section(name, f"Like {twin}.")
        seen[name] = member


def _are_twins(first: Agent, second: Agent) -> bool:
    return first.is_like(second) and (first.own_model, first.frozen) == (second.own_model, second.frozen)


def _heading(title: str, team: Member) -> Section:
    facts = {
        "Task": instructions_of(team.signature),
        "Outputs": describe_outputs(team.signature),
        "Model": team.runs_here and team.default_model and team.default_model.model,
        "Calls a query": f"at most {team.calls_per_query}, apart from tools",
    }
    return Section(title, _lines(facts), team.signature.signature, _diagram(team) if team.links() else None)


def _diagram(team: Member) -> Diagram:
    """Draw a stroke from each member to all that may read it."""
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
