"""How far a judge agrees with people, and what that means for the scores that it gives."""

import math
from collections.abc import Sequence
from statistics import fmean

import dspy

from hmaw import stats
from hmaw._util.text import to_text
from hmaw.evals.fingerprints import fingerprint
from hmaw.evals.metrics import Metric, Preference, Rubric
from hmaw.evals.metrics.judged import request_of
from hmaw.evals.rows.examples import Row, labels_for
from hmaw.evals.rows.identity import are_among, group_hash
from hmaw.evals.rows.ratings import COMMENT, LOGGED, NEUTRAL, RATING, comment_of, rating_of
from hmaw.evals.running.runner import Runner
from hmaw.members.provenance import JudgeCheck, Rated, provenance_of
from hmaw.models.limits.gate import Gate
from hmaw.programs.predictors import agents_of

Z = 1.96
FEWEST_OF_A_KIND = 5  # The good replies, and the bad ones, that are needed to correct a score.
FEWEST_CHECKED = 10  # The ratings that are needed to fail a judge.
CHANCE = 0.6  # A judge that agrees no more often than this with ratings of one kind has failed.
MOST_CHECKED = 200  # The most rated rows on which a run checks its judge.


def judge_rows(rows: Sequence[dspy.Example], task: str) -> list[dspy.Example]:
    """Turn each rated reply into a row that asks a `RubricJudge` about it."""
    found = []
    for row in filter(_takes_a_side, rows):
        fields = {"request": request_of(row, task), "answer": to_text(row[LOGGED])}
        example = dspy.Example(fields | {RATING: rating_of(row), COMMENT: comment_of(row)}).with_inputs(*fields)
        found.append(Row.of(example, _label=None, _group=group_hash(row)))
    return found


def _takes_a_side(row: dspy.Example) -> bool:
    """Whether a person rated the row's logged reply as good or as bad."""
    return rating_of(row) not in (None, NEUTRAL)


def agrees(score: float, rating: float) -> float:
    """Return 1 if the judge agrees with the person, 0 if it disagrees, and 0.5 if it is neutral."""
    return NEUTRAL if score == NEUTRAL else float((score > NEUTRAL) == (rating > NEUTRAL))


def subject_of(judge: dspy.Module) -> str:
    """Fingerprint a judge's prompt and model. A stored check applies only while these are unchanged."""
    (agent, *_) = agents_of(judge).values()
    lm = agent.own_model or dspy.settings.lm or getattr(judge, "default_model", None)
    return fingerprint(agent.role, agent.instructions, len(agent.demos), getattr(lm, "model", None))


def agreement_of(check: JudgeCheck) -> tuple[float, stats.Interval]:
    scores = [agrees(each.score, each.rating) for each in check.rated]
    return fmean(scores), stats.mean_interval(scores, [each.group for each in check.rated])


def check_for(metric: Metric, rows: Sequence[dspy.Example], gate: Gate, calls: int | None) -> JudgeCheck | None:
    """Return the judge's stored check, or else check it now on the rated rows, in at most `calls` calls."""
    if known := _own_check(metric):
        return known
    rated = rows_to_check(metric, rows)[: MOST_CHECKED if calls is None else min(MOST_CHECKED, calls)]
    answers = [dspy.Prediction(answer=row[LOGGED]) for row in rated]
    outcomes = Runner(metric, gate, proven=True).score(rated, answers) if rated else []
    return check_from("", [(each.example, each.score) for each in outcomes])


def rows_to_check(metric: Metric, rows: Sequence[dspy.Example]) -> list[dspy.Example]:
    """Choose the rated rows to check a `Rubric` on. A rating of one reply cannot check a `Preference`."""
    if not isinstance(metric, Rubric) or _own_check(metric):
        return []
    rated = [row for row in rows if _takes_a_side(row) and not labels_for(["answer"], row)]
    hashes = provenance_of(metric.judge).learned if isinstance(metric.judge, dspy.Module) else ()
    learned = are_among(judge_rows(rated, metric.task), hashes, None)
    return sorted((row for row, is_learned in zip(rated, learned, strict=True) if not is_learned), key=group_hash)


def _own_check(metric: Metric) -> JudgeCheck | None:
    if not (isinstance(metric, Preference | Rubric) and isinstance(metric.judge, dspy.Module)):
        return None
    check = provenance_of(metric.judge).check
    return check if check and check.subject == subject_of(metric.judge) else None


def check_from(subject: str, scored: Sequence[tuple[dspy.Example, float | None]]) -> JudgeCheck | None:
    groups: dict[str, int] = {}
    rated = [
        Rated(groups.setdefault(group_hash(row), len(groups)), score, row[RATING])
        for row, score in scored
        if score is not None
    ]
    return JudgeCheck(subject, tuple(rated)) if rated else None


def has_failed(check: JudgeCheck, is_corrected: bool) -> bool:
    """Tell whether, given enough ratings, the judge fails to do better than chance."""
    sides = [side for side in _good_and_bad(check) if len(side) >= FEWEST_OF_A_KIND]
    if len(check.rated) < FEWEST_CHECKED:
        return False
    return not is_corrected if len(sides) == 2 else agreement_of(check)[0] <= CHANCE


def _good_and_bad(check: JudgeCheck) -> list[list[Rated]]:
    return [[each for each in check.rated if (each.rating > NEUTRAL) is is_good] for is_good in (True, False)]


def corrected(
    measured: float, interval: stats.Interval, check: JudgeCheck, is_gain: bool = False
) -> tuple[float, stats.Interval] | None:
    """Estimate the share of answers that people would call good, or the gain in it (the Rogan-Gladen correction).

    This assumes that the judge scores good and bad answers as it did the rated ones, and widens the interval by the
    error in those scores. Returns None unless the ratings show that the judge tells good from bad.
    """
    sides = _good_and_bad(check)
    if min(map(len, sides)) < FEWEST_OF_A_KIND:
        return None
    (good, good_error), (bad, bad_error) = map(_mean_and_error, sides)
    spread = good - bad
    if spread <= Z * math.hypot(good_error, bad_error):
        return None
    if is_gain:
        value, floor = measured / spread, -1.0
        doubt = abs(value) * math.hypot(good_error, bad_error)
    else:
        value, floor = (measured - bad) / spread, 0.0
        doubt = math.hypot(value * good_error, (1 - value) * bad_error)
    reach = Z * math.hypot((interval[1] - interval[0]) / (2 * Z), doubt) / spread

    def bounded(figure: float) -> float:
        return max(floor, min(1.0, figure))

    return bounded(value), (bounded(value - reach), bounded(value + reach))


def _mean_and_error(rated: list[Rated]) -> tuple[float, float]:
    mean = fmean(each.score for each in rated)
    return mean, stats.gain_error([round(each.score - mean, 9) for each in rated], [each.group for each in rated])
