"""The two conditions for passing. Both ignore rows that the team learned from, and allow for missing rows."""

import math
from collections import Counter
from collections.abc import Iterable, Sized
from typing import NamedTuple

from hmaw import stats
from hmaw._util.text import clip
from hmaw.evals.analysis.missing import at_best, at_worst, scale_of, why_missing
from hmaw.evals.reports.comparison import Comparison
from hmaw.evals.reports.evaluation import Evaluation, groups_of
from hmaw.evals.reports.scores import gain_text, score_text
from hmaw.evals.running.outcome import Outcome

SIGNIFICANCE = 0.05  # The highest chance of failing a team that is as good as its baseline.
FEWEST_GROUPS = 5  # With fewer, not even a loss in every group would be significant.
NEARLY_ALL = 0.9
CAUSE_SHOWN = 160  # Characters.


class Finding(NamedTuple):
    """The result of testing one condition. If it has a `doubt`, the condition is neither met nor failed."""

    sentence: str
    has_failed: bool = False
    doubt: str | None = None


_NO_ROWS = Finding("No row can be judged.", doubt="the team learned from every row that finished. Give it new rows")


def above_floor(evaluation: Evaluation, floor: float) -> Finding:
    """Test the score against a floor, with the missing rows at their lowest and at their highest."""
    rows = [row for row in evaluation.rows if not row.is_learned]
    if all(row.score is None for row in rows):
        return _NO_ROWS
    judged = Evaluation.of(rows)
    known = [row.score or 0.0 for row in rows if not row.is_missing]
    total = len(rows) + evaluation.left_out
    scale = scale_of(row.score for row in rows)
    worst, best = (round((math.fsum(known) + end * (total - len(known))) / total, 9) for end in scale)
    shown = f"{100 * floor:g}%" if judged.is_share else f"{floor:g}"
    is_under = round(judged.score, 9) < floor
    sentence = f"The score{_on_others(rows, evaluation.rows)}, {score_text(judged)}, is {'' if is_under else 'not '}"
    sentence += f"under {shown}."
    if worst < floor <= best:
        return Finding(sentence, doubt=_missing_text(rows, evaluation.left_out))
    return Finding(sentence, has_failed=best < floor)


def no_worse(comparison: Comparison, rows_run: int) -> Finding:
    """Test for a loss beyond noise, with the missing rows at their worst and at their best."""
    pairs = [(new, old) for new, old in comparison.pairs if not new.is_learned]
    ours, theirs = [new for new, _ in pairs], [old for _, old in pairs]
    if (judged := Comparison.of(ours, theirs)) is None:
        return _NO_ROWS
    scale = scale_of(row.score for row in [*ours, *theirs])
    worst, best = ([pair for new, old in pairs if (pair := end(new, old, scale))] for end in (at_worst, at_best))
    losses = _losses(zip(judged.team.rows, judged.against.rows, strict=True))
    p_value = stats.gain_p_value(losses, groups_of(judged.team.rows))
    verdict = "No loss beyond noise" if p_value > SIGNIFICANCE else "Worse than the baseline"
    gain = gain_text(judged.gain, judged.gain_ci, is_share=judged.is_share)
    moved = f"{sum(loss > 0 for loss in losses)} rows fell and {sum(loss < 0 for loss in losses)} rose"
    sentence = f"{verdict}{_on_others(pairs, comparison.pairs)}: {gain}; {moved} (one-sided p = {p_value:.2g})."

    groups = groups_of([new for new, _ in worst])
    if _is_worse(_losses(best), groups):
        return Finding(sentence, has_failed=True)
    if _is_worse(_losses(worst), groups):
        return Finding(sentence, doubt=_missing_text([new if new.is_missing else old for new, old in worst], 0))
    could_fail = _is_worse([(old.score or 0) - scale[0] for _, old in worst], groups)
    # A baseline that is wrong nearly everywhere leaves nothing to lose. A team that kept what there was is no worse.
    is_whole = len(comparison.pairs) >= rows_run and len(set(groups)) >= FEWEST_GROUPS
    if could_fail or (is_whole and max(_losses(worst)) <= 0):
        return Finding(sentence)
    compared = f"{len(worst)} of the {rows_run} rows were compared, in {len(set(groups))} group(s)"
    return Finding(sentence, doubt=f"the test could never fail: {compared}, and too few of them could fall")


def why_members_failed(evaluation: Evaluation) -> str | None:
    """Name the agents, if any, that failed in nearly all their turns on the rows that were answered."""
    turns = [turn for row in evaluation.rows if row.error is None for turn in row.transcript]
    taken, failed = Counter(turn.agent for turn in turns), Counter(turn.agent for turn in turns if turn.error)
    silent = [agent for agent, count in failed.items() if count >= max(FEWEST_GROUPS, NEARLY_ALL * taken[agent])]
    return f"the team did not run whole: nearly every turn of {', '.join(silent)} failed" if silent else None


def _losses(pairs: Iterable[tuple[Outcome, Outcome]]) -> list[float]:
    return [(old.score or 0) - (new.score or 0) for new, old in pairs]


def _is_worse(losses: list[float], groups: list[str]) -> bool:
    return stats.gain_p_value(losses, groups) <= SIGNIFICANCE


def _on_others(judged: Sized, every: Sized) -> str:
    return f" on the {len(judged)} rows that the team did not learn from" if len(judged) < len(every) else ""


def _missing_text(rows: list[Outcome], left_out: int) -> str:
    missing = sum(row.is_missing for row in rows)
    cause = clip(why_missing(rows), CAUSE_SHOWN).rstrip(".") if missing else "They were left out on loading"
    return f"{missing + left_out} missing row(s) could change it. {cause}"
