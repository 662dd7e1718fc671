"""What an agent is told about its tools. A lesson is added to a tool's description, for that agent alone."""

import re
from collections.abc import Sequence
from functools import partial

import dspy

from hmaw._util.text import to_text
from hmaw.agent import Agent
from hmaw.evals.workspace import tools_of
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.replicas import Group
from hmaw.optimizers.prompts.components.base import Edit, Failures, ProposableKind
from hmaw.optimizers.prompts.components.instructions import edits_in, reflect
from hmaw.optimizers.prompts.reflection import evidence
from hmaw.optimizers.prompts.reflection.reflector import Request
from hmaw.optimizers.prompts.search import Search
from hmaw.tools.toolbox import as_tools, described

Descriptions = dict[str, str]

_NAMED = re.compile(r"`?([\w.-]+)`?:\s*(.+)")


class DescribeTools(dspy.Signature):
    """You improve the descriptions of one agent's tools. Each case shows what the agent read, the tools that it used,
    what it wrote, and how the answer was graded. Where it chose the wrong tool, missed one, gave a wrong argument or
    misread a result, write a sentence to add to that tool's description, which would prevent such mistakes on new
    cases. Write one sentence to a line, as the tool's name, a colon and the sentence. Do not quote the cases."""

    agent: str = dspy.InputField()
    tools: str = dspy.InputField()
    cases: str = dspy.InputField()
    new_instructions: str = dspy.OutputField()


class ToolDescriptions(ProposableKind):
    """An agent's own descriptions of its tools, by the tool's name."""

    name = "tool_descriptions"

    def __init__(self) -> None:
        self._lent: dict[int, list[dspy.Tool]] = {}

    def apply(self, agent: Agent, value: Descriptions) -> None:
        agent.tool_descriptions = dict(value)

    def show(self, value: Descriptions) -> str:
        return "\n".join(f"The tool {name}: {description}" for name, description in value.items())

    def propose(self, search: Search, parent: Candidate, group: Group, batches: Sequence[Failures]) -> list[Edit]:
        name = group[0]
        offered = self._tools(search.agents[name], [failure.example for batch in batches for failure in batch])
        tools = {tool.name: tool for tool in described(offered, parent[name].tool_descriptions)}
        if not tools:
            return []
        listing = "\n".join(f"{tool.name}({to_text(tool.args)}): {tool.desc or ''}" for tool in tools.values())
        blank = Request(DescribeTools, name, {"agent": evidence.profile(name, search.agents[name]), "tools": listing})
        edits = []
        for reply, rows in reflect(search, blank, group, batches):
            for lesson in edits_in(search, parent, name, reply):
                named = _NAMED.fullmatch(lesson.new)
                if not named or named[1] not in tools:
                    search.filter.rejected["names no tool"] += 1
                elif search.filter.is_copied(named[2], listing):
                    search.filter.reject(name, "copied from a case", lesson.new)
                else:
                    edits.append(
                        Edit(group, self.name, partial(_extended, tools[named[1]], named[2]), lesson.new, rows)
                    )
        return edits

    def _tools(self, agent: Agent, rows: Sequence[dspy.Example]) -> list[dspy.Tool]:
        """The agent's own, and those that the rows lend. Rows that share a workspace's maker open only one."""
        if not agent.runs_here:
            return []
        lent = []
        for row in rows if agent.task_tools else ():
            source = id(getattr(row, "_tools", ()))
            if source not in self._lent:
                self._lent[source] = tools_of(row)
            lent += self._lent[source]
        return [*lent, *as_tools(agent.tools)]


def _extended(tool: dspy.Tool, sentence: str, descriptions: Descriptions) -> Descriptions:
    current = descriptions.get(tool.name, tool.desc or "")
    return descriptions if sentence in current else descriptions | {tool.name: f"{current} {sentence}".strip()}
