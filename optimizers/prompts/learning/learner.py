"""The rounds of the default search: find the best candidate's failures, reflect on them all, and test the edits."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import zip_longest
from statistics import fmean

from hmaw.errors import BudgetExceeded
from hmaw.evals.data.sampling import class_of
from hmaw.evals.outcome import Outcome
from hmaw.optimizers.core.evaluator import is_failure
from hmaw.optimizers.core.replicas import Group
from hmaw.optimizers.prompts.components.base import Edit, Failures, ProposableKind, edited
from hmaw.optimizers.prompts.learning.comments import read_comments
from hmaw.optimizers.prompts.learning.merging import Merger
from hmaw.optimizers.prompts.learning.reading import read_data
from hmaw.optimizers.prompts.learning.selection import FEWEST_CHECKS, EditTest
from hmaw.optimizers.prompts.search import Search

ATTEMPTS = 3  # The most times that one agent's part in one failed row is reflected on.
FAILURES_SOUGHT = 12  # New ones, for each round. A round studies up to twice as many.
RUNS_PER_FAILURE = 3  # What studying one is taken to cost: its reflection, and two tests.
SEEKING_SHARE = 1 / 3  # The most of the spare runs that a round spends on finding failures, once it has some.
FRUITLESS_BEFORE_PARTING = 4  # Rounds, after which replicas are tried apart.


class Learner:
    """Improves a search's best candidate by edits to components of the `kinds` given.

    Args:
        minibatch: The failures that one reflection reads.
        draws: The most groups of agents that one round reflects on.
        uses_reflector: Whether the reflector may be asked to read the data and to merge lessons.
    """

    def __init__(
        self, search: Search, kinds: Sequence[ProposableKind], minibatch: int, draws: int, uses_reflector: bool
    ) -> None:
        self._search = search
        self._kinds = kinds
        self._minibatch = minibatch
        self._draws = draws
        self._uses_reflector = uses_reflector
        self._merger = Merger(search)
        self._attempts = Counter[tuple[int, Group]]()  # By the row's identity.
        self._studied = Counter[int]()

    def read_data(self) -> None:
        """Teach the agents that answer what the labels and people's comments show."""
        search = self._search
        if not self._uses_reflector:
            return
        if not search.is_perfect():
            for sets in zip_longest(*(read_data(search, group) for group in search.answering_groups), fillvalue=()):
                if self._test([edit for edits in sets for edit in edits]):
                    break
        if edits := [edit for group in search.answering_groups for edit in read_comments(search, group)]:
            self._test(edits)

    def learn(self, patience: int | None, also: Callable[[list[Outcome]], bool] = lambda _: False) -> str:
        """Run rounds until nothing is left to learn from, and return the reason for stopping.

        Args:
            patience: The rounds running that may bring no new best. None sets no limit.
            also: A further step for each round. It is given the failures, and returns whether it found a new best.
        """
        search = self._search
        fruitless = 0
        while True:
            failures = self._find_failures()
            if failures:
                improved = self._test(self._propose(failures))
                improved |= also(failures)
                fruitless = 0 if improved else fruitless + 1
            is_stuck = not failures or fruitless >= (patience or FRUITLESS_BEFORE_PARTING)
            if is_stuck and self._known_failures() and search.part_replicas():
                fruitless = 0
            elif not failures:
                return "exhausted" if self._known_failures() else "perfect" if search.is_perfect() else "no_mistakes"
            elif patience and is_stuck:
                return "stagnation"

    def _find_failures(self) -> list[Outcome]:
        """Failures of the best candidate that may still teach something, the least studied first.

        It runs on further rows until it has enough new failures, and spends all that is left only while it has none.
        """
        search = self._search
        search.best_outcomes()
        spare = search.runs_left - min(FEWEST_CHECKS, len(search.validation))
        reserve = search.runs_left - int(SEEKING_SHARE * spare)
        while True:
            failures = [failure for failure in self._known_failures() if self._open_groups(failure)]
            missing = FAILURES_SOUGHT - sum(id(failure.example) not in self._studied for failure in failures)
            spare = search.runs_left - min(FEWEST_CHECKS, len(search.validation))
            affordable = search.runs_left - reserve if failures else spare - RUNS_PER_FAILURE
            if missing < 1 or affordable < 1 or not self._has_unseen_rows():
                break
            wanted = self._rows_to_find(missing) if search.is_ample else missing
            wanted = min(wanted, max(missing, search.runs_left - reserve), affordable)
            search.run(search.best.candidate, search.next_rows(wanted), "Looking for mistakes")
        count = min(2 * FAILURES_SOUGHT, spare // RUNS_PER_FAILURE)
        is_unfinished = failures or (self._has_unseen_rows() and not search.is_perfect())
        if is_unfinished and not (failures and count > 0):
            raise BudgetExceeded("The search has spent its share of max_calls.")
        return sorted(failures, key=lambda failure: self._studied[id(failure.example)])[:count]

    def _rows_to_find(self, failures: int) -> int:
        """The new rows that will most often hold so many failures, at the best candidate's rate so far."""
        outcomes = self._search.best_outcomes()
        rate = (sum(map(is_failure, outcomes)) + 1) / (len(outcomes) + 1)
        return math.ceil((failures + math.sqrt(failures)) / rate)

    def _known_failures(self) -> list[Outcome]:
        """The best candidate's, on rows that may be learned from."""
        search = self._search
        outcomes = search.evaluator.outcomes_of(search.best.candidate, search.learnable)
        return [outcome for outcome in outcomes if is_failure(outcome)]

    def _has_unseen_rows(self) -> bool:
        search = self._search
        shown = search.demonstrated()
        best = search.best.candidate
        return any(id(row) not in shown and best not in search.evaluator.runs_on(row) for row in search.train)

    def _open_groups(self, failure: Outcome) -> list[Group]:
        """The groups that took part in a failure, and have attempts on it left."""
        took_part = [each for each in self._search.groups if self._search.credit.first_turn(each, failure) is not None]
        return [group for group in took_part if self._attempts[id(failure.example), group] < ATTEMPTS]

    def _propose(self, failures: list[Outcome]) -> list[Edit]:
        """Edits for the groups most to blame. Those that speak later are shown the edits of those that speak first."""
        search, credit = self._search, self._search.credit
        groups = [group for group in search.groups if any(group in self._open_groups(each) for each in failures)]
        shares = {group: self._share(group, failures) for group in credit.sample_agents(groups, failures, self._draws)}
        order = sorted(shares, key=lambda group: fmean(credit.first_turn(group, each) or 0 for each in shares[group]))
        edits: list[Edit] = []
        for group in order:
            self._attempts.update((id(failure.example), group) for failure in shares[group])
            self._studied.update(id(failure.example) for failure in shares[group])
            for kind in self._kinds:
                with search.evaluator.keeping(len(failures) * search.evaluator.calls_per_row(search.best.candidate)):
                    edits += kind.propose(
                        search, edited(search.best.candidate, edits), group, self._batches(shares[group])
                    )
        credit.note_attempt(order)
        return edits

    def _share(self, group: Group, failures: list[Outcome]) -> list[Outcome]:
        """The failures for a group to study: all but the new ones that another group caused, if that leaves any."""
        credit = self._search.credit
        own = [failure for failure in failures if group in self._open_groups(failure)]

        def is_another_s(failure: Outcome) -> bool:
            culprits = [each for each in self._search.groups if credit.has_caused(each, failure)]
            return bool(culprits) and group not in culprits and id(failure.example) not in self._studied

        return [failure for failure in own if not is_another_s(failure)] or own[: self._minibatch]

    def _batches(self, failures: list[Outcome]) -> list[Failures]:
        """Failures with the same right answer stand together, so that a reflection can see what they share."""
        ordered = sorted(failures, key=lambda failure: class_of(self._search.outputs, failure.example))
        return [ordered[start : start + self._minibatch] for start in range(0, len(ordered), self._minibatch)]

    def _test(self, edits: list[Edit]) -> bool:
        test = EditTest(self._search, edits)
        if not test.run():
            return False
        self._search.credit.note_success(edit.group for edit in test.edits)
        if self._uses_reflector:
            self._merger.add(test.edits)
        return True
