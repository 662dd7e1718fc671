"""Find the failures that a round of the search learns from."""

from collections import Counter
from collections.abc import Callable, Sequence

from hmaw.errors import BudgetExceeded
from hmaw.evals.rows.identity import RowKey, row_key
from hmaw.evals.running.outcome import Outcome
from hmaw.optimizers.core.evaluator import Rows, is_failure
from hmaw.optimizers.search.state import SearchState

SOUGHT = 6  # A round runs fresh rows until it has so many new failures. It studies up to twice as many.
FRESH_ROWS = 24  # The most that are run at a time.
STUDIES = 3  # The most rounds that one failed row prompts.


class Failures:
    """The best team's failures, and how often each has been studied. `on_run` is given the outcomes of fresh rows."""

    def __init__(self, search: SearchState, on_run: Callable[[Sequence[Outcome]], None]) -> None:
        self._search = search
        self._on_run = on_run
        self._studied = Counter[RowKey]()

    def for_round(self) -> list[Outcome]:
        """Run the best team on fresh rows, and return its failures, the least studied first.

        Validation rows are studied only once the training rows have run out, because studying a row flatters its score.
        """
        search = self._search
        self._run_fresh_rows()
        affordable = max(1, search.runs_left - len(search.validation) - 2)
        failures = self._open(search.train)[: min(2 * SOUGHT, affordable)]
        if not self._fresh_rows():
            return failures + self.on_validation()[: max(0, SOUGHT - len(failures))]
        if not (failures or search.is_perfect):
            raise BudgetExceeded("The search has spent its share of max_calls.")
        return failures

    def on_validation(self) -> list[Outcome]:
        """Return at most half of the failures there, so that the others can still show a gain."""
        failures = [] if self._search.is_fixed else self._open(self._search.validation)
        return failures[: (len(failures) + 1) // 2]

    def on(self, rows: Rows) -> list[Outcome]:
        """Return the failures that are known on any of these rows."""
        return list(filter(is_failure, self._search.evaluator.outcomes_of(self._search.best.candidate, rows)))

    def note_studied(self, rows: Rows) -> None:
        self._studied.update(map(row_key, rows))

    def _run_fresh_rows(self) -> None:
        """Run rows until enough have failed, but leave the calls to run a challenger on those and on validation."""
        search = self._search
        size = len(search.validation)
        while (found := sum(self._studies_of(failure) == 0 for failure in self.on(search.train))) < SOUGHT:
            spare = max(0, search.runs_left - size - found - 1)
            if not (rows := self._fresh_rows()[: min(size, FRESH_ROWS, spare // 2)]):
                return
            self._on_run(search.run(search.best.candidate, rows, "Looking for mistakes"))

    def _fresh_rows(self) -> Rows:
        """Return the training rows that the best team has not run. Those that no team has run come first."""
        search = self._search
        runs_on = search.evaluator.runs_on
        rows = [row for row in search.not_demonstrated(search.train) if search.best.candidate not in runs_on(row)]
        return sorted(rows, key=lambda row: bool(runs_on(row)))

    def _open(self, rows: Rows) -> list[Outcome]:
        """Return the failures that may still teach something, the least studied first."""
        return sorted((each for each in self.on(rows) if self._studies_of(each) < STUDIES), key=self._studies_of)

    def _studies_of(self, failure: Outcome) -> int:
        return self._studied[row_key(failure.example)]
