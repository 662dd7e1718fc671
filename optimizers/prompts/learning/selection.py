"""Test a set of edits together, drop those that do nothing or do harm, and keep the rest if they gain."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, pvariance

import dspy

from hmaw.errors import BudgetExceeded
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.evaluator import Rows, differences, gain, is_failure
from hmaw.optimizers.core.replicas import title_of
from hmaw.optimizers.core.splits import MIN_VALIDATION
from hmaw.optimizers.prompts.components.base import Edit, edited
from hmaw.optimizers.prompts.search import Search

Probe = tuple[Sequence[Edit], Rows]  # Some of the edits, and the rows to try them on.

CLEAR_STDERRS = 1.65  # A gain of so many standard errors needs no fresh rows.
TAUGHT_WEIGHT = 0.5  # Of the gain on the rows that taught and chose the edits, against that on fresh rows.
FEWEST_CHECKS = 8  # The validation rows on which edits must be seen to do no harm, where there are so many.
HARM_SEARCHES = 3  # The most spoilt rows that are traced to an edit, in one test.

AMPLE_WAYS = 5  # The parts into which an ample budget divides the suspects at each step. A tight one bisects them.


class EditTest:
    """One test of `edits` to the search's best candidate.

    Attributes:
        edits: Those that are left.
    """

    def __init__(self, search: Search, edits: Sequence[Edit]) -> None:
        self.edits = list(edits)
        self._search = search
        self._evaluator = search.evaluator
        self._parent = search.best
        self._taught = _distinct([row for edit in edits for row in edit.rows])
        self._tested: list[dspy.Example] = []
        self._gains: dict[int, float] = {}  # By the row's identity, for the latest edits that ran there.

    def run(self) -> bool:
        """Return whether the edits that are left have become the best candidate."""
        proposed = self._child
        if self._search.has_tried(proposed):
            self._search.filter.rejected["already tried"] += bool(self.edits)
            return False
        lessons = [edit.lesson for edit in self.edits]
        self._drop_ineffective()
        if not self.edits:
            self._search.add(proposed, self._parent, lessons=lessons)
            self._search.note("the new edits mended none of the mistakes that taught them")
            return False
        try:
            is_better = self._refine_and_compare()
        except BudgetExceeded:
            self._search.add_unfinished([self._child], [edit.lesson for edit in self.edits])
            raise
        self._search.add(self._child, self._parent, is_better, [edit.lesson for edit in self.edits])
        changed = title_of(self._child.differences(self._parent.candidate))
        count = f"{len(self.edits)} edit{'' if len(self.edits) == 1 else 's'}"
        self._search.note(f"a change to {changed} wins, with {count}" if is_better else f"{count} did no better")
        return is_better

    def _refine_and_compare(self) -> bool:
        """Drop the needless and the harmful edits, and return whether the others beat the parent."""
        with self._evaluator.keeping(self._evaluator.cost(self._child, self._search.validation)):
            self._drop_passengers()
        self._measure(self._rows_to_test())
        if self._taught or not self._is_clear():
            with self._evaluator.keeping(0):
                self._drop_harmful()
        return self._is_better() and self._search.keeps_goal(self._child)

    @property
    def _child(self) -> Candidate:
        return edited(self._parent.candidate, self.edits)

    def _gains_of(self, edits: Sequence[Edit], rows: Rows) -> list[float]:
        """Row by row, over the parent. A row that either side lost counts as a tie."""
        parent = self._parent.candidate
        child = edited(parent, edits)
        runs = self._evaluator.run(dict.fromkeys([parent, child]), rows, "Testing edits")
        return [sum(differences([ours], [theirs])) for ours, theirs in zip(runs[child], runs[parent], strict=True)]

    def _total_gains(self, probes: Sequence[Probe]) -> list[float]:
        """Each probe's gain over the parent, summed over its rows. All of them run at once."""
        wanted: dict[Candidate, list[dspy.Example]] = defaultdict(list)
        for edits, rows in probes:
            wanted[edited(self._parent.candidate, edits)] += rows
        self._evaluator.run_apart({each: _distinct(rows) for each, rows in wanted.items()}, "Testing edits")
        return [sum(self._gains_of(edits, rows)) for edits, rows in probes]

    def _measure(self, rows: Rows) -> None:
        self._gains |= dict(zip(map(id, rows), self._gains_of(self.edits, rows), strict=True))
        self._tested = _distinct([*self._tested, *rows])

    def _drop_ineffective(self) -> None:
        """Drop each edit that mended none of the rows that taught it."""
        self._measure(self._taught)
        self.edits = [edit for edit in self.edits if not edit.rows or self._mended([edit])]

    def _mended(self, edits: Sequence[Edit]) -> list[dspy.Example]:
        return _distinct([row for edit in edits for row in edit.rows if self._gains[id(row)] > 0])

    def _drop_passengers(self) -> None:
        """Drop an agent's additions, or a removal, where the other edits mend the same rows without them."""
        units: dict[object, list[Edit]] = {}
        for edit in sorted(self.edits, key=lambda edit: not edit.removes):
            units.setdefault(edit if edit.removes else (edit.group, edit.kind), []).append(edit)

        def without(unit: list[Edit]) -> tuple[list[Edit], Rows]:
            others = [edit for edit in self.edits if edit not in unit]
            return others, self._mended(unit) if others else []

        if self._search.is_ample:
            self._total_gains([without(unit) for unit in units.values()])  # These stand until a unit is dropped.
        for unit in units.values():
            others, rows = without(unit)
            if rows and sum(self._gains_of(others, rows)) >= sum(self._gains[id(row)] for row in rows):
                self.edits = others

    def _rows_to_test(self) -> list[dspy.Example]:
        """The mended rows, and as many of the untaught validation rows as the budget pays for."""
        child = self._child
        mended = self._mended(self.edits)
        checks = [row for row in self._search.validation if id(row) not in self._gains]
        fewest = min(len(checks), FEWEST_CHECKS)
        if self._evaluator.cost(child, mended + checks[:fewest]) > self._evaluator.calls_left:
            mended = []
        while len(checks) > fewest and self._evaluator.cost(child, mended + checks) > self._evaluator.calls_left:
            checks.pop()
        return mended + checks

    def _drop_harmful(self) -> None:
        """Trace spoilt rows to the edits that spoil them. Rows that lead to the same edit count as one search."""
        traced: set[int] = set()
        searches = 0
        while len(self.edits) > 1 and searches < HARM_SEARCHES:
            spoilt = [row for row in self._tested if self._gains[id(row)] < 0 and id(row) not in traced]
            rows = spoilt[: HARM_SEARCHES - searches if self._search.is_ample else 1]
            if not rows:
                return
            traced.update(map(id, rows))
            found = self._culprits(rows)
            culprits = {id(edit): edit for edit in found if edit}
            searches += len(culprits) + found.count(None)
            for culprit in culprits.values():
                self._drop_unless_it_pays(culprit)

    def _drop_unless_it_pays(self, culprit: Edit) -> None:
        others = [edit for edit in self.edits if edit is not culprit]
        moved = [row for row in self._tested if self._gains[id(row)]]
        if others and sum(self._gains_of(others, moved)) >= sum(self._gains.values()):
            self._search.filter.warn(culprit.group[0], "did harm", culprit.text)
            self.edits = others
            self._measure(moved)

    def _culprits(self, rows: Rows) -> list[Edit | None]:
        """The edit that spoils each row. It must do so alone too, or the loss may be chance.

        Each step parts a row's suspects, and keeps the first part with which the edits so far spoil the row.
        """
        ways = AMPLE_WAYS if self._search.is_ample else 2
        suspects = [range(len(self.edits)) for _ in rows]
        while any(len(span) > 1 for span in suspects):
            parted = [_parted(span, ways) for span in suspects]
            tried = [(place, part) for place, parts in enumerate(parted) for part in parts[:-1]]
            gains = self._total_gains([(self.edits[: part.stop], [rows[place]]) for place, part in tried])
            spoiling = {each for each, gained in zip(tried, gains, strict=True) if gained < 0}
            for place, parts in enumerate(parted):
                suspects[place] = next((part for part in parts if (place, part) in spoiling), parts[-1])
        edits = [self.edits[span.start] for span in suspects]
        alone = self._total_gains([([edit], [row]) for edit, row in zip(edits, rows, strict=True)])
        return [edit if gained < 0 else None for edit, gained in zip(edits, alone, strict=True)]

    def _is_better(self) -> bool:
        estimate, _ = self._estimate()
        if estimate <= 0:
            return False
        if self._is_clear():
            return True
        search = self._search
        if search.is_apart:
            return False
        if not self._taught:
            return True  # No tested row taught these edits, so their gain is not overstated.
        if search.is_fixed:
            return sum(self._gains.get(id(row), 0) for row in search.validation) > 0
        return self._untaught_gain() + TAUGHT_WEIGHT * estimate > 0

    def _untaught_gain(self) -> float:
        """The gain on fresh rows. If the budget pays for too few, on the tested rows that taught no edit."""
        search = self._search
        count = min(len(search.validation), search.runs_left // 2)
        if count < MIN_VALIDATION:
            taught = set(map(id, self._taught))
            return fmean([gained for row, gained in self._gains.items() if row not in taught] or [0])
        child, parent = self._child, self._parent.candidate
        runs = self._evaluator.run([child, parent], search.next_rows(count), "Testing edits on fresh rows")
        return gain(runs[child], runs[parent])

    def _is_clear(self) -> bool:
        estimate, error = self._estimate()
        return estimate > 0 and (min(self._gains.values()) >= 0 or estimate >= CLEAR_STDERRS * error)

    def _estimate(self) -> tuple[float, float]:
        """The gain in score, and its standard error.

        The tested rows hold more than their share of the parent's failures, so its failures and its successes are
        averaged apart, and weighed as the validation rows have them.
        """
        baseline = self._search.run(self._parent.candidate, self._search.validation)
        failure_rate = max(sum(map(is_failure, baseline)), 0.5) / len(baseline)
        strata: dict[bool, list[float]] = {True: [], False: []}
        for outcome in self._search.run(self._parent.candidate, self._tested):
            strata[is_failure(outcome)].append(self._gains[id(outcome.example)])
        weighted = [(failure_rate if failed else 1 - failure_rate, gains) for failed, gains in strata.items() if gains]
        estimate = sum(weight * fmean(gains) for weight, gains in weighted)
        variance = sum(weight**2 * pvariance(gains) / len(gains) for weight, gains in weighted)
        return round(estimate, 9), math.sqrt(variance)


def _parted(span: range, ways: int) -> list[range]:
    size = math.ceil(len(span) / ways)
    return [span[start : start + size] for start in range(0, len(span), size)]


def _distinct(rows: Rows) -> list[dspy.Example]:
    return list({id(row): row for row in rows}.values())
