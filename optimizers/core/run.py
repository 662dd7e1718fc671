"""One call of `compile`: its ceilings, its checkpoint, and how each part of it may end."""

import math
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from statistics import fmean

import dspy

from hmaw._util.progress import duration
from hmaw.errors import BudgetExceeded, HmawError, OutOfTime, RunError
from hmaw.evals.metrics import Metric
from hmaw.evals.running.checkpoint import Checkpoint
from hmaw.members.provenance import OpenTest
from hmaw.models.limits.gate import Gate
from hmaw.optimizers.core.evaluator import CandidateEvaluator
from hmaw.optimizers.core.plan import CONFIRMATION_SHARE, Plan
from hmaw.optimizers.core.sequential import FIRST_BATCH
from hmaw.optimizers.core.splits import Splits
from hmaw.stats import gain_error
from hmaw.turns.turn import describe_failure
from hmaw.usage import Usage

CLEAR_STDERRS = 2.8  # A true gain of so many standard errors has an interval above zero four times in five.
RETRY_SHARE = 0.25  # Of the confirmation's calls.
STARVING_SHARE = 1 / 3  # A search that lost more of its requests than this says nothing about the team.
STARVING_STREAK = 3  # Nor does one whose last requests, so many of them, all failed.


class OptimizationRun:
    """The search gets its share of each of the `limits`, and the confirmation gets whatever it leaves.

    Attributes:
        stop_reason: Why the search ended.
        tested: The holdout rows that a confirmation has finished.
        open_tests: The state of each confirmation, by its subject.
        notes: For the report, on comparisons that were cut short.
    """

    def __init__(
        self,
        plan: Plan,
        splits: Splits,
        metric: Metric,
        limits: Gate,
        checkpoint: Checkpoint,
        rng: random.Random,
        shown: bool,
    ) -> None:
        self.plan, self.splits, self.limits, self.rng = plan, splits, limits, rng
        self.stop_reason, self.checkpoint, self._started = "finished", checkpoint, time.perf_counter()
        self.tested: list[dspy.Example] = []
        self.open_tests: dict[str, OpenTest] = {}
        self.notes: list[str] = []
        self._freed_calls = 0
        self._seconds_allowed = limits.seconds_left
        share = 1 - CONFIRMATION_SHARE if splits.holdout else 1
        gate = Gate(
            concurrency=limits.concurrency,
            max_cost=limits.max_cost and limits.max_cost * share,
            max_seconds=limits.seconds_left * share,
            within=limits,
        )
        self.evaluator = CandidateEvaluator(metric, gate, plan.search_calls, shown)
        self.replan(plan.calls_per_row)
        journal = checkpoint.journal
        self._earlier_unanswered = journal.unanswered
        journal.on_reuse = self._count_reused
        limits.on_usage = journal.charge
        if journal.spent.calls:
            self.evaluator.note(f"resuming: {journal.spent.calls:,} calls are paid for, and are not sent again")

    def _count_reused(self, usage: Usage) -> None:
        """Count an earlier run's request against the ceilings, now that this run has used its reply."""
        self.limits.count(usage)
        self.evaluator.gate.count(usage)

    @property
    def usage(self) -> Usage:
        """The whole cost, with all that the runs which this one resumes have paid."""
        journal = self.checkpoint.journal
        return self.limits.usage - journal.reused + journal.spent

    @property
    def _sent_calls(self) -> int:
        return self.limits.usage.calls - self.checkpoint.journal.reused.calls

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    @property
    def calls_left(self) -> int:
        return max(0, self.plan.max_calls - self.limits.nominal_calls)

    def adopt(self, plan: Plan, splits: Splits, rng: random.Random) -> None:
        """Follow another plan, before the search begins."""
        self.plan, self.splits, self.rng = plan, splits, rng
        self.limits.max_calls = plan.max_calls
        self.replan(plan.calls_per_row)

    def replan(self, calls_per_row: int) -> None:
        """Share out the calls again, now that a run's real cost is known."""
        self.plan = replace(self.plan, calls_per_row=calls_per_row)
        self.evaluator.calls = self.plan.search_calls
        self._cap_search()

    def expect(self, gains: list[float]) -> None:
        """Give the search what it will not take to confirm a candidate with these `gains` on the validation rows."""
        error = gain_error(gains or [0.0])
        lead = fmean(gains or [0.0]) - error  # The rows that chose the candidate overstate its gain.
        if lead > 0:
            self._reserve(math.ceil(len(gains) * (CLEAR_STDERRS * error / lead) ** 2))

    def release_if_unconfirmable(self, gains: list[float]) -> bool:
        """Give the search all but the least reserve, if the whole one would seldom confirm these `gains`."""
        return fmean(gains or [0.0]) < (self.plan.detectable_gain or 0) / 2 and self._reserve(0)

    def _reserve(self, rows: int) -> bool:
        """Keep only the calls, cost and time to confirm on so many rows. Return whether that frees any."""
        planned = self.plan.confirmation_rows
        needed = math.ceil(max(FIRST_BATCH, rows) * self.plan.rows_per_group)
        freed = (planned - needed) * self.plan.calls_per_pair
        if freed <= self._freed_calls or self.evaluator.goal or self.evaluator.taught:
            return False
        self.evaluator.calls += freed - self._freed_calls
        self._freed_calls = freed
        self._cap_search()
        share = 1 - CONFIRMATION_SHARE * needed / planned
        self.evaluator.gate.max_cost = self.limits.max_cost and self.limits.max_cost * share
        self.evaluator.gate.allow_seconds(self._seconds_allowed * share)
        return True

    def _cap_search(self) -> None:
        """Retries may borrow a little from the confirmation, so that they seldom change the search's course."""
        calls = self.plan.search_calls + self._freed_calls
        borrowed = int(RETRY_SHARE * (self.plan.max_calls - calls))
        self.evaluator.gate.max_calls = max(1, calls + borrowed)

    def say_pace(self) -> None:
        if sent := self._sent_calls:
            rest = self.seconds / sent * (self.plan.max_calls - self.limits.usage.calls)
            self.evaluator.note(f"at this pace, the rest takes up to {duration(min(rest, self.limits.seconds_left))}")

    def search(self, body: Callable[[], str]) -> None:
        """Run a search, which returns why it stopped. A ceiling or Ctrl-C ends it with what it has found."""
        try:
            self.stop_reason = body()
        except BudgetExceeded as error:
            self.stop_reason = "time" if isinstance(error, OutOfTime) else "budget"
        except KeyboardInterrupt:
            self.stop_reason = "interrupted"
        self.checkpoint.is_finished = self.stop_reason != "interrupted"

    def raise_if_starved(self) -> None:
        """Fail a run that kept nothing, where failed requests may be the reason. Its checkpoint stays."""
        if self.stop_reason in ("time", "interrupted"):
            return
        journal = self.checkpoint.journal
        sent = self._sent_calls
        failed = journal.unanswered - self._earlier_unanswered
        is_cut_short = self.limits.has_refused or self.evaluator.gate.has_refused or self.evaluator.lost_rows
        is_down = self.stop_reason == "outage" or journal.failing_streak >= STARVING_STREAK
        if is_down or (is_cut_short and failed > STARVING_SHARE * sent):
            self.checkpoint.is_finished = False
            raise RunError(
                f"There is no verdict, because {failed:,} of {sent:,} requests failed. "
                "Once the server is well, run the same command again: it goes on from here."
            )

    @contextmanager
    def confirming(self, rows: int) -> Iterator[None]:
        """Ctrl-C ends this block quietly, and leaves the run to be resumed."""
        skip = "; Ctrl-C again skips this" if self.stop_reason == "interrupted" else ""
        self.checkpoint.is_finished = False
        try:
            self.evaluator.note(f"confirming the best candidate on up to {rows} untouched rows{skip}")
            yield
            self.checkpoint.is_finished = True
        except KeyboardInterrupt:
            self.stop_reason = "interrupted"

    @contextmanager
    def afterwards(self, rival: str) -> Iterator[None]:
        """Compare a finished result with a `rival`. Whatever cuts that short costs a note, and never the result."""
        try:
            yield
        except KeyboardInterrupt:
            self.stop_reason = "interrupted"
            self.checkpoint.is_finished = False
            self.notes.append(f"The comparison with {rival} was interrupted. The same command finishes it.")
        except BudgetExceeded as error:
            self.notes.append(f"There is no comparison with {rival}. {error}")
        except (HmawError, dspy.LMError) as error:
            self.checkpoint.is_finished = False
            cause = describe_failure(error).rstrip(".")
            self.notes.append(f"The comparison with {rival} failed: {cause}. The same command finishes it.")
