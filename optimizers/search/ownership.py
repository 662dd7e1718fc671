"""An agent's instructions have two owners: the user's text comes first, and hmaw's block follows it.

They are one text, so that every kind of file and every framework can hold them. A team's provenance has the hashes of
the lines that hmaw wrote. A line that the user adds or edits is not among those, so it and all before it are theirs.
"""

from typing import NamedTuple

import dspy

from hmaw.members.provenance import line_hash, provenance_of
from hmaw.programs.predictors import agents_of


class Parts(NamedTuple):
    own: str
    block: str

    @property
    def text(self) -> str:
        return f"{self.own}\n\n{self.block}".strip()


class Ownership:
    """Tells the user's text from hmaw's block, in a team and in the candidates made from it."""

    def __init__(self, team: dspy.Module) -> None:
        self._written = set(provenance_of(team).lessons)
        seeds = [self.split(agent.instructions).own for agent in agents_of(team).values()]
        self._users = {line_hash(line) for text in seeds for line in text.splitlines()}

    def split(self, instructions: str) -> Parts:
        lines = instructions.splitlines(keepends=True)
        start = len(lines)
        earlier = set[str]()
        for place, line in enumerate(lines):
            if not line.strip():
                continue
            if line_hash(line) in self._written:
                start = min(start, place)
            elif line.strip() not in earlier:  # A block may repeat a line of the user's, such as a code fence.
                start = len(lines)
            earlier.add(line.strip())
        return Parts("".join(lines[:start]).strip(), "".join(lines[start:]).strip())

    def claim(self, block: str) -> None:
        """Note that hmaw wrote these lines."""
        self._written |= {line_hash(line) for line in block.splitlines()} - self._users

    def hashes_in(self, instructions: str) -> set[str]:
        """The hashes of the lines that hmaw wrote, for the team's provenance."""
        return {line_hash(line) for line in instructions.splitlines() if line.strip()} & self._written
