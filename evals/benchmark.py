"""A task: its rows, its signature, its metric and its tools."""

import os
import random
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

import dspy

from hmaw._dspy import input_keys
from hmaw.errors import InputError
from hmaw.evals.data.download import read_ids
from hmaw.evals.metrics import Metric, exact_match
from hmaw.evals.rows.examples import Row, as_examples, id_of, inputs_key
from hmaw.evals.rows.identity import TEST_SHARE, group_of, hashes_of, position, row_hash, row_key, with_alike_grouped
from hmaw.evals.rows.sampling import sample, stratified
from hmaw.evals.rows.workspace import Tools
from hmaw.signatures import Signature, as_signature

Ids = str | os.PathLike[str] | Iterable[str | int]


class Split(NamedTuple):
    """Rows for an optimiser, and rows that it never sees."""

    train: list[dspy.Example]
    test: list[dspy.Example]


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Benchmark:
    """Rows, and all that is needed to run and score them. Each row remembers the metric and the tools.

    Args:
        rows: The rows to score, in their source's order. One with no `id` field is known by its place, from 0.
        signature: What a team reads and writes. Its docstring describes the task.
        metric: A function of (example, prediction) that returns a bool, a number, or a score with feedback.
        tools: Functions for the team's working agents, or a context manager that sets up a `Workspace` for a row.
        training: Reads the published training rows, if there are any. Only `split` calls it.
        scored_output: The prediction's field that the metric reads, if it is not the signature's last output.
        is_published: Whether the rows are a fixed, public set. Its test half is then a `balanced_split`'s.
    """

    rows: list[dspy.Example]
    signature: Signature
    metric: Metric
    tools: Tools
    training: Callable[[], Sequence[dspy.Example]]
    scored_output: str | None
    is_published: bool

    def __init__(
        self,
        rows: Iterable[dspy.Example],
        signature: str | Signature,
        metric: Metric = exact_match,
        *,
        tools: Tools = (),
        training: Callable[[], Sequence[dspy.Example]] = list,
        scored_output: str | None = None,
        is_published: bool = False,
    ) -> None:
        # Frozen, because the rows would not learn of a new metric. `dataclasses.replace` makes new rows too.
        vars(self).update(signature=as_signature(signature), metric=metric, tools=tools, is_published=is_published)
        vars(self).update(training=training, scored_output=scored_output, rows=self._adopted(as_examples(rows, "rows")))

    def sample(self, limit: int | None, seed: int = 0) -> list[dspy.Example]:
        """Draw at most `limit` rows at random, because files are often sorted by class."""
        return sample(self.rows, limit, seed)

    def select(self, ids: Ids) -> list[dspy.Example]:
        """Return the rows with these ids, which may be listed in a file."""
        return self._selected(self.rows, ids)

    def _selected(self, among: list[dspy.Example], ids: Ids) -> list[dspy.Example]:
        wanted = dict.fromkeys(read_ids(ids) if isinstance(ids, str | os.PathLike) else map(str, ids))
        known = [id_of(row, place) for place, row in enumerate(among)]
        rows = [row for name, row in zip(known, among, strict=True) if name in wanted]
        if not rows:
            raise InputError(f"No row has one of these {len(wanted)} ids. The data's ids are like {known[0]!r}.")
        if missing := sorted(wanted.keys() - set(known)):
            warnings.warn(
                f"{len(missing)} of the {len(wanted)} ids are not in the data, such as {missing[0]!r}.", stacklevel=3
            )
        return rows

    def split(self, seed: int = 0, *, test_ids: Ids | None = None) -> Split:
        """Split the rows for training and testing. A group, or a set of near-duplicates, stays on one side.

        The test rows are those of `test_ids`; else all rows, if training rows are published; else about half. A row's
        side then depends only on its group and `seed`, so reordering the rows moves none.
        """
        if test_ids is not None:
            return self._split(lambda rows: self._selected(rows, test_ids), is_chosen=True)
        if self.is_published:
            return self.balanced_split(seed)
        return self._split(lambda rows: self._hashed_half(rows, seed))

    def balanced_split(self, seed: int = 0) -> Split:
        """Like `split`, for rows that will not change: exactly half are for testing, stratified by class."""

        def half(rows: list[dspy.Example]) -> list[dspy.Example]:
            return self._hashed_half(rows, seed) if any(map(group_of, rows)) else self._balanced_half(seed)

        return self._split(half)

    def _split(self, choose_test: Callable[[list[dspy.Example]], list[dspy.Example]], is_chosen: bool = False) -> Split:
        """A published benchmark keeps its near-duplicates, so that its scores compare with its authors'."""
        training = self.training()
        every = [*self.rows, *self._adopted(as_examples(training, "training") if training else ())]
        if not self.is_published:
            every = with_alike_grouped(every, self.signature)
        own, published = every[: len(self.rows)], every[len(self.rows) :]
        test = own if published and not is_chosen else choose_test(own)
        tested, groups = set(map(row_key, test)), set(map(group_of, test)) - {None}
        rest = published or [row for row in own if row_key(row) not in tested]
        hashes = hashes_of(test, self.signature)
        train = [row for row in rest if group_of(row) not in groups and row_hash(row, self.signature) not in hashes]
        if repeats := len(rest) - len(train):
            shared = "repeat a test row's inputs" + (", or are in its group" if groups else "")
            warnings.warn(f"Left out {repeats} training row(s) that {shared}.", stacklevel=3)
        return Split(train, test)

    def _hashed_half(self, rows: list[dspy.Example], seed: int) -> list[dspy.Example]:
        positions = [position(row, self.signature, seed) for row in rows]
        cut = TEST_SHARE if min(positions) < TEST_SHARE <= max(positions) else median(positions)
        return [row for row, place in zip(rows, positions, strict=True) if place < cut] or rows

    def _balanced_half(self, seed: int) -> list[dspy.Example]:
        """Choose a stratified half. Stored studies and tuned teams rely on this choice never changing."""
        distinct = list({self._key(row): row for row in self.rows}.values())
        order = stratified(list(self.signature.output_fields), distinct, random.Random(seed))
        keys = set(map(self._key, order[len(order) // 2 :]))
        return [row for row in self.rows if self._key(row) in keys]

    def _key(self, row: dspy.Example) -> str:
        return inputs_key({name: row[name] for name in input_keys(row) or self.signature.input_fields if name in row})

    def _adopted(self, rows: Iterable[dspy.Example]) -> list[dspy.Example]:
        return [
            Row.of(row, _id=id_of(row, place), _metric=self.metric, _tools=self.tools) for place, row in enumerate(rows)
        ]

    def __repr__(self) -> str:
        return f"Benchmark({self.signature.signature!r}, {len(self.rows)} rows)"
