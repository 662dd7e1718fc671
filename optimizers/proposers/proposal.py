"""A proposed change to one component, and the candidates that several of them make."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import dspy

from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.replicas import Group, title_of
from hmaw.optimizers.reports.lessons import Lesson, case_of


@dataclass(frozen=True, eq=False)
class Proposal:
    """One change to one component of a group's agents. It can be applied with or without the others.

    Attributes:
        kind: The name of the component's kind.
        change: Takes the component's value, and returns the new one.
        text: What it tells the agent, for the report. Demonstrations have none.
        rows: The failed rows that prompted it.
        is_alternative: Whether it stands in for the group's first proposal of its kind, and does not add to it.
        edits_user_text: Whether it changes what the user wrote.
    """

    group: Group
    kind: str
    change: Callable[[Any], Any]
    text: str = ""
    rows: tuple[dspy.Example, ...] = ()
    is_alternative: bool = False
    edits_user_text: bool = False

    @classmethod
    def setting(cls, group: Group, kind: str, value: Any, **more: Any) -> "Proposal":
        """Propose `value`, whatever the component holds."""
        return cls(group, kind, lambda _: value, **more)

    @property
    def lesson(self) -> Lesson:
        return Lesson(title_of(self.group), self.text, tuple(dict.fromkeys(map(case_of, self.rows))))


def applied(parent: Candidate, proposals: Iterable[Proposal]) -> Candidate:
    for each in proposals:
        value = getattr(parent[each.group[0]], each.kind)
        parent = parent.changed(each.group, **{each.kind: each.change(value)})
    return parent


def together_and_apart(proposals: Sequence[Proposal]) -> list[list[Proposal]]:
    """List the sets to race: all the additions, then those with each edit, those of each kind, and each proposal alone.

    No set has two edits of the user's text, so an edit wins only by beating the same set without it.
    """
    whole = [each for each in proposals if not (each.is_alternative or each.edits_user_text)]
    edited = [[*whole, each] for each in proposals if each.edits_user_text]
    kinds = dict.fromkeys(each.kind for each in whole)
    of_each_kind = [[each for each in whole if each.kind == kind] for kind in kinds]
    return [whole, *edited, *of_each_kind, *([each] for each in proposals)]
