"""What a team remembers of the rows that made it. It holds hashes and scores, and none of a row's text."""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple

import dspy


class Pair(NamedTuple):
    """The scores of a seed and its challenger on one row.

    Attributes:
        group: A number that the rows of one group share.
        before: The seed's score, as the mean of its samples.
        after: The challenger's.
        first_gain: The challenger's lead in the first sample alone.
    """

    group: int
    before: float
    after: float
    first_gain: float


@dataclass(frozen=True)
class OpenTest:
    """A confirmation that ran out of rows or calls, and can go on.

    Attributes:
        subject: A hash of the two teams' prompts and the metric's name, which must not change meanwhile.
        margin: The loss that the challenger may have, in a test of non-inferiority.
        looks: How many times the test has run out, and spent part of its level on a verdict.
    """

    subject: str
    significance: float
    margin: float | None
    looks: int
    pairs: tuple[Pair, ...]


class Rated(NamedTuple):
    """A judge's score for one answer, and a person's rating of it. Both are from 0 to 1."""

    group: int
    score: float
    rating: float


@dataclass(frozen=True)
class JudgeCheck:
    """A judge's scores beside ratings that it did not learn from. `subject` is a hash of its prompt and its model."""

    subject: str
    rated: tuple[Rated, ...]


@dataclass(frozen=True)
class Provenance:
    """The rows that optimisers have used on a team.

    Attributes:
        learned: Those that a search could learn from or choose by.
        tested: Those on which the team was compared with its seed.
        open_test: That of a promising challenger.
        check: That of a judge.
        lessons: The lines of instructions that optimisers wrote, as `line_hash` gives them.
    """

    learned: frozenset[str] = frozenset()
    tested: frozenset[str] = frozenset()
    open_test: OpenTest | None = None
    check: JudgeCheck | None = None
    lessons: frozenset[str] = frozenset()


def line_hash(line: str) -> str:
    return hashlib.sha256(line.strip().encode(errors="replace")).hexdigest()[:12]


def provenance_of(*programs: dspy.Module) -> Provenance:
    """The rows behind these programs and every team within them, and the first one's open test and check."""
    own = getattr(programs[0], "provenance", None)
    parts = [part for program in programs for _, part in program.named_sub_modules()]
    records = [record for part in parts if isinstance(record := getattr(part, "provenance", None), Provenance)]
    return Provenance(
        frozenset[str]().union(*(record.learned for record in records)),
        frozenset[str]().union(*(record.tested for record in records)),
        own.open_test if isinstance(own, Provenance) else None,
        own.check if isinstance(own, Provenance) else None,
        frozenset[str]().union(*(record.lessons for record in records)),
    )
