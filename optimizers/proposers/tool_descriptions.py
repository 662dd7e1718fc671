"""What an agent is told about its tools. A sentence is added to a tool's description, for that agent alone."""

import re
from collections.abc import Mapping, Sequence
from functools import partial

import dspy

from hmaw._util.text import to_text
from hmaw.agent import Agent
from hmaw.evals.rows.workspace import tools_of
from hmaw.evals.running.outcome import Outcome
from hmaw.optimizers.core.replicas import Group
from hmaw.optimizers.proposers.proposal import Proposal
from hmaw.optimizers.search import evidence
from hmaw.optimizers.search.kinds import ToolDescriptions
from hmaw.optimizers.search.reflector import Request
from hmaw.optimizers.search.screening import COPIED
from hmaw.optimizers.search.state import SearchState
from hmaw.tools.lending import as_tools, described, lend, reserved_for, with_lent

Descriptions = dict[str, str]

_NAMED = re.compile(r"^[-*\s`]*([\w.-]+)[*`]*:\**\s*(.+)", re.MULTILINE)


class DescribeTools(dspy.Signature):
    """You improve the descriptions of one agent's tools. Each case shows what the agent read, the tools that it used,
    what it wrote, and how the answer was graded. Where it chose the wrong tool, missed one, gave a wrong argument or
    misread a result, write a sentence to add to that tool's description, which would prevent such mistakes on new
    cases. Write one sentence to a line, as the tool's name, a colon and the sentence. Do not quote the cases."""

    agent: str = dspy.InputField()
    tools: str = dspy.InputField()
    cases: str = dspy.InputField()
    new_instructions: str = dspy.OutputField()


class ToolWriter:
    """Proposes additions to the descriptions of the tools that agents had in failed runs."""

    def __init__(self, search: SearchState) -> None:
        self._search = search
        self._lent: dict[int, list[dspy.Tool]] = {}

    def propose(self, failures: Mapping[Group, Sequence[Outcome]]) -> list[Proposal]:
        search = self._search
        tools = {group: found for group, runs in failures.items() if (found := self._described(group, runs))}
        replies = search.reflector.ask([self._request(group, failures[group], tools[group]) for group in tools])
        proposals = []
        for group, reply in zip(tools, replies, strict=True):
            lessons = self._lessons_in(reply.whole_lines if reply else "", group[0], tools[group])
            if lessons:
                text = "\n".join(f"{tool.name}: {sentence}" for tool, sentence in lessons)
                rows = tuple(run.example for run in failures[group])
                proposals.append(Proposal(group, ToolDescriptions.name, partial(_extended, lessons), text, rows))
        return proposals

    def _described(self, group: Group, failures: Sequence[Outcome]) -> dict[str, dspy.Tool]:
        offered = self._tools(self._search.agents[group[0]], [failure.example for failure in failures])
        descriptions = self._search.best.candidate[group[0]].tool_descriptions
        return {tool.name: tool for tool in described(offered, descriptions)}

    def _request(self, group: Group, failures: Sequence[Outcome], tools: Mapping[str, dspy.Tool]) -> Request:
        search, name = self._search, group[0]
        show = partial(evidence.case, search, group)
        batch = next(evidence.batches(failures, show, search.reflector.room // 2, len(failures)))
        cases = evidence.numbered([case for _, case in batch])
        inputs = {"agent": evidence.profile(name, search.agents[name]), "tools": _listing(tools)}
        return Request(DescribeTools, name, {**inputs, "cases": cases})

    def _lessons_in(self, reply: str, agent: str, tools: Mapping[str, dspy.Tool]) -> list[tuple[dspy.Tool, str]]:
        screen, lessons = self._search.screen, []
        for name, sentence in _NAMED.findall(reply):
            if name not in tools:
                screen.rejected["names no tool"] += 1
            elif screen.is_copied(sentence, _listing(tools)):
                screen.reject(agent, COPIED, sentence)
            else:
                lessons.append((tools[name], sentence.strip()))
        return lessons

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
        with lend({tool.name: tool for tool in lent}.values()), reserved_for(lambda: self._search.agents):
            return with_lent(as_tools(agent.tools), agent.task_tools)


def _listing(tools: Mapping[str, dspy.Tool]) -> str:
    return "\n".join(f"{tool.name}({to_text(tool.args)}): {tool.desc or ''}" for tool in tools.values())


def _extended(lessons: Sequence[tuple[dspy.Tool, str]], descriptions: Descriptions) -> Descriptions:
    for tool, sentence in lessons:
        current = descriptions.get(tool.name, tool.desc or "")
        if sentence not in current:
            descriptions = descriptions | {tool.name: f"{current} {sentence}".strip()}
    return descriptions
