"""Notice a class that a challenger has stopped finding. A better mean score can hide that."""

from collections import Counter

import dspy

from hmaw.evals.data.sampling import class_of, classes_of
from hmaw.evals.outcome import Outcome
from hmaw.evals.reports.results import Comparison
from hmaw.evals.runner import Runner
from hmaw.optimizers.core.run import OptimizationRun
from hmaw.optimizers.core.splits import outputs_of

RARE_CLASSES, ROWS_EACH = 3, 8  # The most that are run for this check alone.
FEWEST_LOST = 3


def collapses(
    run: OptimizationRun, runner: Runner, teams: tuple[dspy.Module, dspy.Module], found: Comparison, calls_per_row: int
) -> list[str]:
    """A sentence for each class whose recall has at least halved from the first of the `teams` to the second.

    A test that stopped early may have met few rows of a rare class, so some more of those are run.
    """
    holdout = run.splits.holdout
    outputs = outputs_of(teams[0], holdout)
    labels = {id(row): class_of(outputs, row) for row in holdout}
    if not classes_of(list(labels.values())):
        return []

    def right(rows: list[Outcome]) -> Counter[str]:
        return Counter(labels[id(row.example)] for row in rows if (row.score or 0) >= 1)

    before, after = list(found.against.rows), list(found.team.rows)
    sizes, met, still_found = Counter(labels.values()), {id(row.example) for row in after}, right(after)
    rare = [label for label, size in reversed(sizes.most_common()) if size < len(holdout) / len(sizes) / 2]
    unsure = [label for label in rare if not still_found[label]][:RARE_CLASSES]
    waiting = [[row for row in holdout if labels[id(row)] == label and id(row) not in met] for label in unsure]
    if more := [row for rows in waiting for row in rows[:ROWS_EACH]][: run.calls_left // calls_per_row]:
        for side, outcomes in zip((before, after), runner.run(teams, more), strict=True):
            side += outcomes
        run.tested += more
    pairs = [(old, new) for old, new in zip(before, after, strict=True) if None not in (old.score, new.score)]
    was, now = right([old for old, _ in pairs]), right([new for _, new in pairs])
    rows = Counter(labels[id(old.example)] for old, _ in pairs)
    return [
        f"The new team finds {now[label]} of {rows[label]} rows of the class {label!r}, where the seed found {count}. "
        f"If it matters, optimise with --objective macro-f1 or --guard recall:{label}={count / rows[label]:.1f}."
        for label, count in was.items()
        if count - now[label] >= FEWEST_LOST and now[label] <= count / 2
    ]
