"""Divide the rows, so that those that choose a candidate never measure its gain."""

import random
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby

import dspy

from hmaw.errors import InputError
from hmaw.evals.rows.examples import inputs_for
from hmaw.evals.rows.identity import (
    TEST_SHARE,
    are_among,
    are_learned,
    group_of,
    position,
    row_hash,
    row_key,
    with_alike_grouped,
)
from hmaw.evals.rows.sampling import stratified
from hmaw.members.provenance import provenance_of

MIN_TRAIN = MIN_VALIDATION = 3
MIN_HOLDOUT = 4  # With fewer, not even a win on every row passes the test at 0.1.


@dataclass(frozen=True)
class Splits:
    """Rows to learn from, rows to choose by, and rows kept back to confirm the choice.

    Attributes:
        is_fixed: Whether the user chose the validation rows, so that they must never be learned from.
        taught: The rows, of all three kinds, that a teacher is to answer.
    """

    train: list[dspy.Example]
    validation: list[dspy.Example]
    holdout: list[dspy.Example]
    is_fixed: bool
    taught: list[dspy.Example] = field(default_factory=list)


@dataclass(frozen=True)
class AvailableRows:
    """The distinct rows, in the order in which they would be kept back. A group's rows stand together.

    Attributes:
        given: Further rows, which the user gave to choose by.
        ends: For each group that may be kept back, the number of rows up to its end.
        test_side: The number of rows that are kept back by default.
    """

    rows: list[dspy.Example]
    given: list[dspy.Example]
    ends: list[int]
    test_side: int

    @property
    def rows_per_group(self) -> float:
        return self.ends[-1] / len(self.ends) if self.ends else 1.0

    def holdout_size(self, most: int | None, whole: bool = False) -> int:
        """Return the number of rows to hold out, in whole groups. With `whole`, the search needs none of them."""
        spare = len(self.rows) - (0 if whole else _search_minimum(bool(self.given)))
        wanted = min(spare if whole else self.test_side, spare, spare if most is None else most)
        if len(self.ends) < MIN_HOLDOUT or self.ends[MIN_HOLDOUT - 1] > spare:
            raise InputError(self._shortage())
        return max(self.whole_groups(wanted), self.ends[MIN_HOLDOUT - 1])

    def whole_groups(self, most: int) -> int:
        """The most rows, up to `most`, that can be kept back without dividing a group."""
        return max((end for end in self.ends if end <= most), default=0)

    def _shortage(self) -> str:
        if self.ends[-1:] == [len(self.rows)]:
            return (
                f"The rows form {len(self.ends)} group(s), which is too few to keep {MIN_HOLDOUT} back and search on "
                "the others. Add rows, or name a finer column with --group, or none."
            )
        return (
            "Too few rows are left to confirm a gain, because the team has learned from the others, or they are in a "
            "group with a row of valset. Add new rows, or start from the team as it was before it was optimised."
        )


def available_rows(
    team: dspy.Module, trainset: list[dspy.Example], valset: list[dspy.Example], rng: random.Random
) -> AvailableRows:
    """Order the rows for holding out. That depends only on the rows, and on which of them `team` has met."""
    signature, seen = getattr(team, "signature", None), set[str]()
    grouped = with_alike_grouped([*trainset, *valset], signature)
    trainset, valset = grouped[: len(trainset)], grouped[len(trainset) :]
    given = stratified(outputs_of(team, trainset), distinct(team, valset, seen), rng)
    rows = distinct(team, trainset, seen)
    if repeats := len(trainset) + len(valset) - len(seen):
        warnings.warn(f"Left out {repeats} rows that repeat another row's inputs, or nearly.", stacklevel=3)
    _check_count(len(rows), len(distinct(team, trainset, set())) if given else len(rows), bool(given))

    chosen_by = set(map(group_of, given)) - {None}
    positions = [position(row, signature) for row in rows]
    cut = _cut(positions)
    learned = are_learned(rows, team)
    tested = are_among(rows, provenance_of(team).tested, signature)
    ranks = {
        row_key(row): (is_learned or group_of(row) in chosen_by, place >= cut, is_tested)
        for row, place, is_learned, is_tested in zip(rows, positions, learned, tested, strict=True)
    }
    rows.sort(key=lambda row: ranks[row_key(row)])
    untouched = [row for row in rows if not ranks[row_key(row)][0]]
    ends = list(accumulate(len(list(members)) for _, members in groupby(untouched, group_key)))
    return AvailableRows(rows, given, ends, sum(not ranks[row_key(row)][1] for row in untouched))


def distinct(team: dspy.Module, rows: list[dspy.Example], seen: set[str]) -> list[dspy.Example]:
    """Return one row of each set of near-duplicates that is not yet `seen`, whatever the rows' order."""
    signature, fresh = getattr(team, "signature", None), []
    if rows:
        inputs_for(team, rows[0])  # Refuse rows that the team cannot read.
    keyed = [(position(row, signature), row_hash(row, signature), row) for row in rows]
    ties = Counter(key for _, key, _ in keyed)
    for _, key, row in sorted(keyed, key=lambda each: (*each[:2], repr(each[2]) if ties[each[1]] > 1 else "")):
        if key not in seen:
            seen.add(key)
            fresh.append(row)
    return fresh


def _cut(positions: list[float]) -> float:
    """The position below which rows are kept back. Rows that are all from one half of a split are halved again."""
    low = TEST_SHARE if min(positions) >= TEST_SHARE else 0
    high = TEST_SHARE if max(positions) < TEST_SHARE else 1
    return low + TEST_SHARE * (high - low)


def _search_minimum(has_valset: bool) -> int:
    return MIN_TRAIN + (0 if has_valset else MIN_VALIDATION)


def _check_count(rows: int, with_overlap: int, has_valset: bool) -> None:
    needed = MIN_HOLDOUT + _search_minimum(has_valset)
    if rows < needed <= with_overlap:
        raise InputError("trainset and valset overlap, which leaves too few rows to confirm a gain. Leave valset out.")
    if rows < needed:
        raise InputError(
            f"Too few rows to optimise: {rows} distinct, and at least {needed} are needed, because some are kept "
            "back to confirm a gain. Add rows; 100 or more work well."
        )


def make_splits(
    team: dspy.Module, available: AvailableRows, train: int, validation: int, holdout: int, rng: random.Random
) -> Splits:
    """Take the given number of rows for each part. The validation set comes from the user's, if there is one."""
    rest = _with_groups_together(stratified(outputs_of(team, available.rows), available.rows[holdout:], rng))
    if available.given:
        return Splits(rest[:train], available.given[:validation], available.rows[:holdout], is_fixed=True)
    chosen, others = rest[:validation], rest[validation:]
    divided = {group_of(chosen[-1])} - {None}
    apart = [row for row in others if group_of(row) not in divided]
    return Splits(
        (apart if len(apart) >= MIN_TRAIN else others)[:train], chosen, available.rows[:holdout], is_fixed=False
    )


def _with_groups_together(rows: list[dspy.Example]) -> list[dspy.Example]:
    firsts: dict[str | int, int] = {}
    places = {row_key(row): firsts.setdefault(group_key(row), len(firsts)) for row in rows}
    return sorted(rows, key=lambda row: places[row_key(row)])


def group_key(row: dspy.Example) -> str | int:
    """Return a key for the row's group. A row with no group is a group of its own."""
    return group_of(row) or row_key(row)


def outputs_of(team: dspy.Module, rows: Sequence[dspy.Example]) -> list[str]:
    """The outputs that the team's signature names. For a module with none, the labels that some predictor writes."""
    if signature := getattr(team, "signature", None):
        return list(signature.output_fields)
    written = [name for predictor in team.predictors() for name in predictor.signature.output_fields]
    return [name for name in dict.fromkeys(written) if name in rows[0].labels()] or written[-1:]
