"""Notice a class that a challenger has stopped finding. A better mean score can hide that."""

from collections import Counter

import dspy

from hmaw.evals.analysis.classes import Choice, choice_of, figures_by_class
from hmaw.evals.rows.identity import RowKey, row_key
from hmaw.evals.rows.sampling import classes_of
from hmaw.evals.running.outcome import Outcome
from hmaw.optimizers.confirmation.samples import Samples
from hmaw.optimizers.core.run import OptimizationRun
from hmaw.optimizers.core.splits import outputs_of

MOST_DOUBTED, ROWS_EACH = 3, 8  # The most classes, and rows of each, that are run for this check alone.
FEWEST_LOST = 3


def collapses(run: OptimizationRun, samples: Samples, team: dspy.Module, calls_per_row: int) -> list[str]:
    """Return a sentence for each class whose recall the challenger has at least halved, and whose F1 it has lowered.

    A test that stopped early may have met few rows of a class, so some more of those in doubt are run.
    """
    holdout = run.splits.holdout
    labels = {output: [_label_of(row, output) for row in holdout] for output in outputs_of(team, holdout)}
    outputs = [output for output, values in labels.items() if classes_of(values)]
    before, after = samples.sides()
    met = {row_key(row.example) for row in after}
    more: dict[RowKey, dspy.Example] = {}
    for output in outputs:
        waiting = [(row, label) for row, label in zip(holdout, labels[output], strict=True) if row_key(row) not in met]
        for doubted in _in_doubt(Counter(labels[output]), _choices(before, output), _choices(after, output)):
            more |= {row_key(row): row for row in [row for row, label in waiting if label == doubted][:ROWS_EACH]}
    if rows := list(more.values())[: run.calls_left // calls_per_row]:
        extra_before, extra_after = samples.aside(rows)
        before, after = before + extra_before, after + extra_after
        run.tested += rows
    return [note for output in outputs for note in _collapsed(_choices(before, output), _choices(after, output))]


def _in_doubt(sizes: Counter[str], before: list[Choice], after: list[Choice]) -> list[str]:
    """The classes that the challenger has yet to find: first those that the seed found, then the rarest."""
    was, now = _found(before), _found(after)
    unfound = sorted((label for label in sizes if not now[label]), key=lambda label: (-was[label], sizes[label]))
    rare = sizes.total() / len(sizes) / 2
    doubted = [label for label in unfound if was[label] or sizes[label] < rare or len(unfound) <= MOST_DOUBTED]
    halved = [label for label in sizes if 0 < now[label] <= was[label] / 2]
    return [label for label in [*doubted, *halved] if sizes[label] >= FEWEST_LOST][:MOST_DOUBTED]


def _collapsed(before: list[Choice], after: list[Choice]) -> list[str]:
    """Describe each collapsed class. Its F1 must fall too, since a seed that guesses one class has all its recall."""
    was, now, rows = _found(before), _found(after), Counter(each.label for each in before)
    old, new = figures_by_class(before), figures_by_class(after)
    return [
        f"The challenger finds {now[label]} of {rows[label]} rows of the class {label!r}, where the seed found "
        f"{count}. To keep it, optimise with --objective macro-f1 or --guard recall:{label}={count / rows[label]:.1f}."
        for label, count in was.items()
        if count - now[label] >= FEWEST_LOST and now[label] <= count / 2 and new[label]["f1"] < old[label]["f1"]
    ]


def _label_of(row: dspy.Example, output: str) -> str:
    return choice_of(Outcome(row, None, None), output).label


def _choices(rows: list[Outcome], output: str) -> list[Choice]:
    """Return each row's label and answer for one output. A failed row may still have this output right."""
    choices = [choice_of(row, output) for row in rows]
    return [
        Choice(each.label, each.label) if row.prediction is not None and each.answer is None else each
        for row, each in zip(rows, choices, strict=True)
    ]


def _found(choices: list[Choice]) -> Counter[str]:
    return Counter(each.label for each in choices if each.answer == each.label)
