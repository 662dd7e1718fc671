"""What a search needs of a kind of component: that it can propose edits."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import dspy

from hmaw.evals.outcome import Outcome
from hmaw.optimizers.core.candidate import Candidate, Kind
from hmaw.optimizers.core.lessons import Lesson, case_of
from hmaw.optimizers.core.replicas import Group, title_of
from hmaw.optimizers.prompts.search import Search

Failures = Sequence[Outcome]


@dataclass(frozen=True, eq=False)
class Edit:
    """One change to one component of a group's agents. It can be applied with or without the edits beside it.

    Attributes:
        kind: The name of the component's kind.
        change: Takes the component's value, and returns the new one.
        text: What it says.
        rows: Those whose failures taught it. It is kept only if it helps on one of them.
        removes: Whether it takes away something that was there.
    """

    group: Group
    kind: str
    change: Callable[[Any], Any]
    text: str
    rows: tuple[dspy.Example, ...] = ()
    removes: bool = False

    @property
    def lesson(self) -> Lesson:
        return Lesson(title_of(self.group), self.text, tuple(dict.fromkeys(map(case_of, self.rows))))


class ProposableKind(Kind):
    """A kind of component that can be learned from failures."""

    def propose(self, search: Search, parent: Candidate, group: Group, batches: Sequence[Failures]) -> list[Edit]:
        """Edits to the group's component in `parent`, from `batches` of like failures in which it took part."""
        raise NotImplementedError


def edited(parent: Candidate, edits: Iterable[Edit]) -> Candidate:
    for edit in edits:
        value = getattr(parent[edit.group[0]], edit.kind)
        parent = parent.changed(edit.group, **{edit.kind: edit.change(value)})
    return parent
