"""Racing: candidates take a few rows at a time, and those that fall behind take no more."""

import math
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

from hmaw.evals.running.outcome import Outcome
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.evaluator import CandidateEvaluator, Rows, differences, gain, is_failure, mean_score

Results = dict[Candidate, list[Outcome]]

RUNG = 6  # The fewest rows between two cuts.
MOST_RUNGS = 4  # Longer rungs keep more requests in flight.
DROP_STDERRS = 0.5  # The standard errors by which a challenger must be heading for a loss to be dropped.


def race(
    evaluator: CandidateEvaluator,
    entrants: Iterable[Candidate],
    rows: Rows,
    rungs: Sequence[int],
    survivors: Callable[[Results], list[Candidate]],
    next_risk: int = 0,
) -> tuple[list[Candidate], Results]:
    """Return the entrants that last to the end, and everyone's outcomes for as long as they lasted.

    After each rung, which ends at that many rows, `survivors` names those that go on, the best first. The worst are
    dropped too if their next rung would leave too few calls for the first to finish. A lone survivor runs to the rung
    `next_risk` all at once, which saves time.
    """
    alive, results = list(entrants), Results()
    for end in rungs:
        if results and len(alive) == 1 and end < next_risk:
            continue
        spare = evaluator.calls_left - evaluator.cost(alive[0], rows[: rungs[-1]]) if len(alive) > 1 else 0
        while len(alive) > 1 and sum(evaluator.cost(each, rows[:end]) for each in alive[1:]) > spare:
            alive.pop()
        results |= (rung := evaluator.run(alive, rows[:end]))
        if not (alive := survivors(rung)):
            break
    return alive, results


def challenge(
    evaluator: CandidateEvaluator, challengers: Sequence[Candidate], best: Candidate, rows: Rows, prompted: int = 0
) -> list[Candidate]:
    """Return the challengers that last to the end of a race against `best`.

    The first `prompted` rows are a rung of their own. The other rows where `best` is weak come next, because any gain
    must show there. Challengers are ranked on these, and the worse half is dropped after each rung, ties apart. On the
    rest they can only lose, so one is dropped once it is heading for a loss.
    """
    record = evaluator.run([best], rows)[best]
    mean = mean_score(record[prompted:] or record)

    def is_weak(outcome: Outcome) -> bool:
        return is_failure(outcome) and (outcome.score or 0) <= mean + 1e-9

    baseline = record[:prompted] + sorted(record[prompted:], key=is_weak, reverse=True)
    order = [outcome.example for outcome in baseline]
    turn = prompted + sum(map(is_weak, record[prompted:]))
    step = max(RUNG, len(rows) // MOST_RUNGS)

    def survivors(rung: Results) -> list[Candidate]:
        seen = len(next(iter(rung.values())))
        if seen < len(order):
            rung = {
                each: runs for each, runs in rung.items() if evaluator.cost(each, order[seen:]) <= evaluator.calls_left
            }
        if not rung:
            return []
        if seen <= turn:
            return _better_half({each: gain(runs, baseline[:seen]) for each, runs in rung.items()})
        outlooks = {each: _outlook(runs, baseline, turn) for each, runs in rung.items()}
        ranked = sorted(rung, key=lambda each: -outlooks[each][0])
        floor = outlooks[ranked[0]][0]
        return [each for each in ranked if outlooks[each][0] + DROP_STDERRS * outlooks[each][1] >= max(floor, 1e-9)]

    rungs = sorted({*range(prompted, turn, step), *range(turn, len(order), 2 * step), len(order)} - {0})
    alive, _ = race(evaluator, challengers, order, rungs, survivors, min(turn + 2 * step, len(order)))
    return alive


def keeps_up(
    evaluator: CandidateEvaluator, candidate: Candidate, against: Candidate, rows: Rows, margin: float
) -> bool:
    """Run `candidate` on the rows until it is clearly more than `margin` behind. Return whether it lasted."""
    baseline = evaluator.run([against], rows, "Scoring the best")[against]
    may_return = min(1, sum(map(is_failure, baseline)))  # A later row may make up for one.
    step = max(RUNG, len(rows) // MOST_RUNGS)
    for end in (*range(step, len(rows), step), len(rows)):
        runs = evaluator.run([candidate], rows[:end], "Trying a cut")[candidate]
        if round(-sum(differences(runs, baseline[:end])), 9) > margin * len(rows) + may_return:
            return False
    return True


def _better_half(gains: dict[Candidate, float]) -> list[Candidate]:
    ranked = sorted(gains, key=lambda each: -gains[each])
    cut = gains[ranked[(len(ranked) - 1) // 2]]
    return [each for each in ranked if gains[each] >= cut and gains[each] > 0]


def _outlook(runs: list[Outcome], baseline: list[Outcome], turn: int) -> tuple[float, float]:
    """The total gain that a challenger is heading for, if the strong rows go on as they began, and its error."""
    strong, left = differences(runs[turn:], baseline[turn : len(runs)]) or [0.0], len(baseline) - len(runs)
    total = sum(differences(runs, baseline[: len(runs)])) + left * fmean(strong)
    variance = fmean((value - fmean(strong)) ** 2 for value in strong)
    return total, math.sqrt(variance * left * (1 + left / len(strong)))
