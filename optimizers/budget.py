"""Share `max_calls` between the search and the confirmation."""

from dataclasses import dataclass

from hmaw.errors import InputError
from hmaw.optimizers.splits import MIN_HOLDOUT, MIN_VALIDATION

CONFIRMATION_SHARE = 0.5


@dataclass(frozen=True)
class Budget:
    """A plan for `max_calls`, where one run of the team makes `calls_per_row`."""

    max_calls: int
    calls_per_row: int
    holdout_rows: int

    def check(self) -> None:
        """Refuse a budget that could not score the seed, try one candidate, and confirm it."""
        least = (2 * MIN_HOLDOUT + 4 * MIN_VALIDATION) * self.calls_per_row + 1
        if self.max_calls < least:
            raise InputError(
                f"max_calls={self.max_calls} is too small to search and then confirm with this team. "
                f"It needs at least {least}; {200 * self.calls_per_row} works well."
            )

    @property
    def search_calls(self) -> int:
        """What is left once enough is set aside for both teams to run on the holdout rows."""
        pair = 2 * self.calls_per_row
        rows = max(MIN_HOLDOUT, min(self.holdout_rows, int(self.max_calls * CONFIRMATION_SHARE / pair)))
        return self.max_calls - rows * pair

    @property
    def validation_rows(self) -> int:
        """As many as let the search score the seed for a third of its calls."""
        return max(MIN_VALIDATION, self.search_calls // (3 * self.calls_per_row))
