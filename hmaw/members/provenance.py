"""What a team remembers of the runs and the rows that made it. It holds none of a row's text."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import dspy

from hmaw._context import Key
from hmaw.members.member import named_members


class Pair(NamedTuple):
    """The scores of a seed and its challenger on one row.

    Attributes:
        group: A number that the rows of one group share.
        before: The seed's score, as the mean of its samples.
        after: The challenger's score, likewise.
        first_gain: The challenger's lead in the first sample alone.
    """

    group: int
    before: float
    after: float
    first_gain: float


# The text of the file that a command read its seed from, before any flag changed the team.
SEED_FILE = Key[str | None]("hmaw_seed_file", None)


@dataclass(frozen=True)
class OpenTest:
    """A confirmation that ran out of rows or calls, and can go on.

    Attributes:
        subject: A hash of the two teams' prompts and the metric's name, which must not change meanwhile.
        margin: The loss that the challenger may have, in a test of non-inferiority.
        looks: How many verdicts the test has given. Each spent part of its significance level.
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


class Addition(NamedTuple):
    """One run of items that optimisers changed in a component of an agent, such as lines of its instructions.

    Attributes:
        start: The place of its first line, demonstration or other item.
        added: The hashes of those items.
        removed: The user's own items that stood there.
    """

    agent: str
    kind: str
    start: int
    added: tuple[str, ...]
    removed: tuple[Any, ...]


@dataclass(frozen=True)
class Origin:
    """The latest run that changed a team.

    Attributes:
        run: Its id in MLflow, if it was recorded.
        seed: The `text_hash` of the file that it was given.
        data: The name of its data, if that had one, the number of rows, and their hash.
        models: The models' names, by their part in the run.
        result: The scores before and after, in words.
    """

    optimizer: str
    run: str | None
    seed: str | None
    data: str
    metric: str
    models: dict[str, list[str]]
    verdict: str
    result: str | None


@dataclass(frozen=True)
class Provenance:
    """The rows that optimisers have used on a team.

    Attributes:
        learned: The rows that a search could learn from or select on.
        tested: The rows on which the team was compared with its seed.
        open_test: The unfinished confirmation of a promising challenger.
        check: For a judge, how it agrees with people's ratings.
        lessons: The lines of instructions that optimisers wrote, as `line_hash` gives them.
        additions: How it differed from its user's own version, when the latest run ended.
        deleted: The hashes of earlier additions that its user took out by hand.
        learned_before: `learned`, split by earlier run, so that a team file's old lines do not change.
        tested_before: Like `learned_before`, for `tested`.
    """

    learned: frozenset[str] = frozenset()
    tested: frozenset[str] = frozenset()
    open_test: OpenTest | None = None
    check: JudgeCheck | None = None
    lessons: frozenset[str] = frozenset()
    additions: tuple[Addition, ...] = ()
    deleted: frozenset[str] = frozenset()
    origin: Origin | None = None
    learned_before: tuple[frozenset[str], ...] = field(default=(), compare=False)
    tested_before: tuple[frozenset[str], ...] = field(default=(), compare=False)


def line_hash(line: str) -> str:
    return hashlib.sha256(line.strip().encode(errors="replace")).hexdigest()[:12]


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def provenance_of(*programs: dspy.Module) -> Provenance:
    """Return the first program's provenance, with the rows and lessons of all the programs and their parts."""
    own = _own(programs[0])
    records = [_own(part) for program in programs for _, part in program.named_sub_modules()]
    nested = []
    if own.origin is None and not own.additions:  # It was put together from teams that were optimised apart.
        for name, member in named_members(programs[0]):
            nested += [each._replace(agent=f"{name}.{each.agent}") for each in _own(member).additions]
    return replace(
        own,
        learned=frozenset[str]().union(*(record.learned for record in records)),
        tested=frozenset[str]().union(*(record.tested for record in records)),
        lessons=frozenset[str]().union(*(record.lessons for record in records)),
        deleted=frozenset[str]().union(*(record.deleted for record in records)),
        additions=(*own.additions, *nested),
    )


def _own(module: dspy.Module) -> Provenance:
    held = getattr(module, "provenance", None)
    return held if isinstance(held, Provenance) else Provenance()
