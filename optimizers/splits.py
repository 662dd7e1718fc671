"""Divide the rows, so that those that choose a candidate never measure its gain."""

import random
import warnings
from dataclasses import dataclass

import dspy

from hmaw.errors import InputError
from hmaw.evals.examples import inputs_for, inputs_key
from hmaw.evals.sampling import stratified
from hmaw.team import Team

MIN_TRAIN = MIN_VALIDATION = 3
MIN_HOLDOUT = 4  # With fewer, not even a win on every row passes a sign test at 0.1.
HOLDOUT_SHARE, VALIDATION_SHARE = 0.4, 0.2


@dataclass(frozen=True)
class Splits:
    """Rows to learn from, rows to choose by, and rows kept back to confirm the choice."""

    train: list[dspy.Example]
    validation: list[dspy.Example]
    holdout: list[dspy.Example]


def split(
    team: Team,
    trainset: list[dspy.Example],
    valset: list[dspy.Example] | None,
    rng: random.Random,
    *,
    most_validation: int,
    most_holdout: int,
) -> Splits:
    """Cut the holdout rows from `trainset`, and the validation rows too unless they are given."""
    seen, outputs = set[str](), list(team.signature.output_fields)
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
    holdout = max(MIN_HOLDOUT, min(most_holdout, int(len(rows) * HOLDOUT_SHARE)))
    validation = 0 if given else max(MIN_VALIDATION, min(most_validation, int(len(rows) * VALIDATION_SHARE)))
    end = holdout + validation
    return Splits(train=rows[end:], validation=given[:most_validation] or rows[holdout:end], holdout=rows[:holdout])


def _unseen(team: Team, rows: list[dspy.Example], seen: set[str]) -> list[dspy.Example]:
    fresh = []
    for row in rows:
        inputs = inputs_key(inputs_for(team, row))
        if inputs not in seen:
            seen.add(inputs)
            fresh.append(row)
    return fresh
