"""What surrounds a search for prompts: which team it runs, how its rows are shared out, and what is kept."""

import dspy

from hmaw.optimizers.confirmation.confirm import MOST_DRAWS, Confirmation
from hmaw.optimizers.core.plan import Plan, allocate_budget
from hmaw.optimizers.core.replicas import proxy_team
from hmaw.optimizers.core.splits import MIN_HOLDOUT, AvailableRows
from hmaw.optimizers.reports.verdict import verdict_on


class Procedure:
    """hmaw's own procedure. A paper's preset replaces it with a subclass.

    Attributes:
        most_draws: How many times a close confirmation may sample each row.
        refuses_copies: Whether a proposal that quotes a row is refused.
        margin: The loss that a challenger may have, where it is meant to be cheaper and not better.
    """

    fewest_confirm_rows = MIN_HOLDOUT
    most_draws = MOST_DRAWS
    refuses_copies = True

    def __init__(self, margin: float | None = None) -> None:
        self.margin = margin

    def proxy_team(self, team: dspy.Module) -> dspy.Module:
        """The team that the search runs in place of `team`."""
        return proxy_team(team)

    def allocate_budget(self, blank: Plan, available: AvailableRows, confirm_rows: int | None, scale: int) -> Plan:
        return allocate_budget(blank, available, confirm_rows, scale)

    def verdict(self, comparison: Confirmation | None, significance: float) -> str:
        return verdict_on(comparison, significance, self.margin)
