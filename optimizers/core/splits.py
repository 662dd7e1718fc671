"""Divide the rows, so that those that choose a candidate never measure its gain."""

import random
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import dspy

from hmaw.errors import InputError
from hmaw.evals.data.sampling import stratified
from hmaw.evals.examples import inputs_for, inputs_key

MIN_TRAIN = MIN_VALIDATION = 3
MIN_HOLDOUT = 4  # With fewer, not even a win on every row passes a sign test at 0.1.


@dataclass(frozen=True)
class Splits:
    """Rows to learn from, rows to choose by, and rows kept back to confirm the choice.

    Attributes:
        is_fixed: Whether the user chose the validation rows, so that they must never be learned from.
    """

    train: list[dspy.Example]
    validation: list[dspy.Example]
    holdout: list[dspy.Example]
    is_fixed: bool


def distinct(
    team: dspy.Module, trainset: list[dspy.Example], valset: list[dspy.Example] | None, rng: random.Random
) -> tuple[list[dspy.Example], list[dspy.Example]]:
    """Both sets without repeats, in a random order in which any stretch holds the classes in proportion."""
    seen, outputs = set[str](), outputs_of(team, trainset)
    given = stratified(outputs, _unseen(team, valset or [], seen), rng)
    rows = stratified(outputs, _unseen(team, trainset, seen), rng)
    if repeats := len(trainset) + len(valset or ()) - len(seen):
        warnings.warn(f"Left out {repeats} rows that repeat another row's inputs.", stacklevel=3)

    needed = MIN_TRAIN + MIN_HOLDOUT + (0 if given else MIN_VALIDATION)
    if len(rows) < needed <= len(_unseen(team, trainset, set())):
        raise InputError("trainset and valset overlap, which leaves too few rows to confirm a gain. Leave valset out.")
    if len(rows) < needed:
        raise InputError(
            f"Too few rows to optimise: {len(rows)} distinct, and at least {needed} are needed, because some are kept "
            "back to confirm a gain. Add rows; 100 or more work well."
        )
    return rows, given


def make_splits(
    rows: list[dspy.Example], given: list[dspy.Example], train: int, validation: int, holdout: int
) -> Splits:
    """So many rows of each kind. Those to choose by come from `given`, if there are any."""
    end = holdout + (0 if given else validation)
    return Splits(rows[end : end + train], given[:validation] or rows[holdout:end], rows[:holdout], bool(given))


def outputs_of(team: dspy.Module, rows: Sequence[dspy.Example]) -> list[str]:
    """The outputs that the team's signature names. For a module with none, the labels that some predictor writes."""
    if signature := getattr(team, "signature", None):
        return list(signature.output_fields)
    written = [name for predictor in team.predictors() for name in predictor.signature.output_fields]
    return [name for name in dict.fromkeys(written) if name in rows[0].labels()] or written[-1:]


def _unseen(team: dspy.Module, rows: list[dspy.Example], seen: set[str]) -> list[dspy.Example]:
    fresh = []
    for row in rows:
        inputs = inputs_key(inputs_for(team, row))
        if inputs not in seen:
            seen.add(inputs)
            fresh.append(row)
    return fresh
