"""What a report records of a search: each candidate, what it changed, and each agent's part."""

from dataclasses import dataclass

from hmaw._util.text import sentences
from hmaw.optimizers.reports.lessons import Lesson
from hmaw.teamfile.difference import unified


@dataclass(frozen=True)
class Change:
    """One agent's prompt before and after. Demonstrations are counted.

    Attributes:
        summary: The kinds of component that changed, in a few words.
        diffs: The difference in each of them that has a text, in unified form.
    """

    instructions_before: str
    instructions_after: str
    demos_before: int
    demos_after: int
    summary: str = "a new prompt"
    diffs: tuple[str, ...] = ()

    @property
    def diff(self) -> str:
        """The unified diff of the instructions and any tool descriptions."""
        return "\n".join(self.diffs) or unified(self.instructions_before, self.instructions_after)

    @property
    def removed(self) -> list[str]:
        """The sentences of the instructions that are gone or reworded."""
        return [each for each in sentences(self.instructions_before) if each not in self.instructions_after]

    def __str__(self) -> str:
        return self.summary


@dataclass(frozen=True)
class Credit:
    """One agent's part in a search.

    Attributes:
        turns: How many it took in the search. 0 for an agent that never ran.
        blame: Its share of the blame for the seed's failures on the validation rows.
        findings: In how many of those it was `first_wrong`, `overruled` a right answer, was `misled`, `outvoted` or
            `unreadable`, or `diverged` from a better run.
        tried: The candidates that changed it.
        improved: Those of them that became the best.
    """

    turns: int
    blame: float
    findings: dict[str, int]
    tried: int
    improved: int


@dataclass(frozen=True)
class Attempt:
    """One candidate that was run. The seed is number 0.

    Attributes:
        parent: The number of the one that it came from.
        changes: What differs from that one, by agent.
        rows: The validation rows that it lasted for.
        score: On those, if it lasted for them all. Being chosen by it, the best score overstates.
        improved: Whether it became the best.
        calls: The search's nominal calls when it ended.
        lessons: The edits that made it, where it was made by edits.
    """

    number: int
    parent: int | None
    changes: dict[str, Change]
    rows: int
    score: float | None
    improved: bool
    calls: int
    lessons: tuple[Lesson, ...] = ()

    def __str__(self) -> str:
        what = ", ".join(f"{name} ({change})" for name, change in self.changes.items())
        what = what or ("the seed" if self.parent is None else "with all its replicas")
        if self.score is not None:
            fate = f"{self.score:.1%}"
        else:
            fate = f"{'chosen' if self.improved else 'dropped'} after {self.rows} validation rows"
        return f"{self.number}. {what}: {fate}" + (", the best so far" if self.improved and self.changes else "")
