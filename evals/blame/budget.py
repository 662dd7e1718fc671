"""An explanation's calls and money, which its steps take in shares."""

import math

from hmaw.errors import BudgetExceeded
from hmaw.models.limits.gate import Gate
from hmaw.models.stores.journal import Journal
from hmaw.usage import Usage


class Budget:
    """Sets `gate`'s ceilings for one step at a time. What the `journal` says was spent before a restart counts too.

    A step ends at its nominal calls, so that a run with a warm cache examines the same rows as one without.

    Attributes:
        calls: The most for the whole run. Until it is set, that is the gate's own ceiling.
        calls_per_run: What one run of the team takes, on average.
    """

    def __init__(self, gate: Gate, journal: Journal) -> None:
        self.gate, self._journal = gate, journal
        self.calls: float = gate.max_calls or math.inf
        self.calls_per_run = 1.0
        self._most_sent, self._earlier_unanswered = self.calls, journal.unanswered
        self._most_cost, self._end = gate.max_cost, self.calls
        gate.on_usage, journal.on_reuse = journal.charge, gate.count

    @property
    def usage(self) -> Usage:
        """The whole cost, including that of the runs which this one resumes."""
        return self.gate.usage - self._journal.reused + self._journal.spent

    def allow(self, share: float) -> None:
        """Give the next step this share of what is left."""
        used, cost = self.gate.nominal_calls, self.gate.usage.cost or 0
        self._end = used + share * (self.calls - used)
        retries = self._journal.unanswered - self._earlier_unanswered
        most = min(self._most_sent, self._end + retries)
        self.gate.max_calls = None if most == math.inf else math.ceil(most)
        self.gate.max_cost = self._most_cost and cost + share * (self._most_cost - cost)

    def check(self) -> None:
        if self.gate.nominal_calls >= self._end:
            raise BudgetExceeded("This step's share of the calls is spent.")

    def jobs_that_fit(self, runs: int) -> int:
        """Count the jobs that this step can still pay for, if each takes `runs` of the team. It is at least 1."""
        return max(1, int((self._end - self.gate.nominal_calls) / (runs * self.calls_per_run)))
