"""Score missing rows at their worst or best, so that a verdict holds whatever they would have scored."""

from collections.abc import Iterable
from dataclasses import replace

from hmaw.evals.running.outcome import Outcome
from hmaw.stats import Interval

SHARES = (0.0, 1.0)


def scale_of(scores: Iterable[float | None]) -> Interval:
    """Return the lowest and the highest score that a missing row could have had."""
    known = [*SHARES, *(score for score in scores if score is not None)]
    return min(known), max(known)


def filled(row: Outcome, score: float) -> Outcome:
    """Return the row with this score, if it is missing."""
    return replace(row, score=score) if row.is_missing else row


def at_worst(after: Outcome, before: Outcome, scale: Interval = SHARES) -> tuple[Outcome, Outcome] | None:
    """Score a pair's missing side so as to hurt `after`. Returns None if both sides are missing."""
    if after.is_missing and before.is_missing:
        return None
    return filled(after, scale[0]), filled(before, scale[1])


def at_best(after: Outcome, before: Outcome, scale: Interval = SHARES) -> tuple[Outcome, Outcome] | None:
    """Return the pair with a missing side scored in favour of `after`."""
    return at_worst(after, before, (scale[1], scale[0]))


def why_missing(rows: Iterable[Outcome]) -> str:
    """Say why the first missing row is missing."""
    row = next(row for row in rows if row.is_missing)
    if row.score is None:
        return row.error or "The judge's verdict could not be read."
    return next(f"The team lost {turn.agent}: {turn.error}" for turn in row.lost_turns)
