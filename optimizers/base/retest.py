"""Go on with a promising challenger's test, on more rows or with more calls, in place of a search."""

from dataclasses import dataclass
from typing import Any

import dspy

from hmaw.errors import InputError
from hmaw.evals.metrics.grading import Metric, calls_of
from hmaw.evals.rows.customer import expected_calls
from hmaw.evals.rows.identity import are_among, are_learned, with_alike_grouped
from hmaw.members.provenance import OpenTest, provenance_of
from hmaw.optimizers.confirmation.confirm import confirm, subject_of
from hmaw.optimizers.core.plan import Plan, default_calls
from hmaw.optimizers.core.run import OptimizationRun
from hmaw.optimizers.core.splits import Splits, distinct
from hmaw.optimizers.reports.attempts import Change
from hmaw.optimizers.reports.optimization import Optimization
from hmaw.optimizers.reports.verdict import measures, verdict_on
from hmaw.programs.predictors import agents_of


@dataclass(frozen=True, kw_only=True)
class RetestPlan(Plan):
    """`calls_per_row` is for both teams together, and `earlier_rows` have been run already."""

    earlier_rows: int

    @property
    def calls_per_pair(self) -> int:
        return self.calls_per_row

    @property
    def confirmation_rows(self) -> int:
        return min(self.holdout_rows, self.max_calls // self.calls_per_pair)

    @property
    def candidates(self) -> int:
        return 0

    @property
    def search_calls(self) -> int:
        return 0

    @property
    def detectable_gain(self) -> None:
        return None

    def _lines(self) -> list[str]:
        return [
            f"At most {self.max_calls:,} calls, and no search.",
            f"Confirmation: it goes on from {self.earlier_rows} rows, with up to {self.confirmation_rows} more.",
        ]


def open_test_of(challenger: dspy.Module) -> OpenTest:
    test = provenance_of(challenger).open_test if isinstance(challenger, dspy.Module) else None
    if test is None:
        raise InputError(
            "This challenger has no open test. Give the one that a promising run left, or compare the two teams on "
            "new rows with hmaw eval --against."
        )
    return test


def plan_retest(
    seed: dspy.Module, challenger: dspy.Module, rows: list[dspy.Example], metric: Metric, scale: int, **options: Any
) -> tuple[Plan, Splits]:
    """Every row that neither team has met is used, on whichever side it falls. The `options` are the plan's."""
    test, signature = open_test_of(challenger), getattr(seed, "signature", None)
    rows = distinct(seed, with_alike_grouped(rows, signature), set())
    learned = are_learned(rows, seed, challenger)
    tested = are_among(rows, provenance_of(seed, challenger).tested, signature)
    fresh = [row for row, *uses in zip(rows, learned, tested, strict=True) if not any(uses)]
    if not fresh:
        raise InputError("The challenger's search or its test has had all of these rows. Add new ones.")
    calls = expected_calls(seed, rows) + expected_calls(challenger, rows) + 2 * calls_of(metric)
    options["max_calls"] = options["max_calls"] or scale * default_calls(calls // 2)
    plan = RetestPlan(
        calls_per_row=calls,
        search_calls_per_row=0,
        train_rows=0,
        validation_rows=0,
        holdout_rows=len(fresh),
        significance=test.significance,
        earlier_rows=len(test.pairs),
        **options,
    )
    if not plan.confirmation_rows:
        raise InputError(f"max_calls={plan.max_calls} is too small: one row takes the two teams {calls} calls.")
    return plan, Splits([], [], fresh, is_fixed=False)


def retest(run: OptimizationRun, seed: dspy.Module, challenger: dspy.Module) -> tuple[dspy.Module, Optimization]:
    """The team to return, and the report."""
    test = open_test_of(challenger)
    if test.subject != subject_of(seed, challenger, run):
        raise InputError(
            "This challenger's test began with another seed, model, metric or objective, or it has been edited "
            "since. Give the same ones as then."
        )
    run.stop_reason = "taken_up"
    comparison = confirm(run, seed, challenger, run.plan.calls_per_pair, earlier=test)
    report = Optimization(
        **measures(run, comparison, verdict_on(comparison, test.significance, test.margin), None),
        changes=_changes(seed, challenger),
        challenger=challenger,
        candidates=[],
        credit={},
        rejected={},
    )
    return challenger if report.accepted else seed, report


def _changes(seed: dspy.Module, challenger: dspy.Module) -> dict[str, Change]:
    """Return the changes to the instructions and demonstrations of the agents that both teams have."""
    before, after = agents_of(seed), agents_of(challenger)
    pairs = {name: (before[name], after[name]) for name in after if name in before}
    return {
        name: Change(old.instructions, new.instructions, len(old.demos), len(new.demos))
        for name, (old, new) in pairs.items()
        if (old.instructions, old.demos, old.pool) != (new.instructions, new.demos, new.pool)
    }
