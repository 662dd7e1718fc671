"""Racing: candidates take a few rows at a time, and those that fall behind take no more."""

import math
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

from hmaw.evals.outcome import Outcome
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.evaluator import CandidateEvaluator, Rows, differences, gain, is_failure, mean_score

Results = dict[Candidate, list[Outcome]]

LAP = 6  # Rows between two cuts, at first.
DOUBT = 0.5  # The standard errors by which a challenger must be heading for a loss to be dropped.


def race(
    arena: CandidateEvaluator,
    entrants: Iterable[Candidate],
    rows: Rows,
    laps: Sequence[int],
    survivors: Callable[[Results], list[Candidate]],
    next_risk: int = 0,
) -> tuple[list[Candidate], Results]:
    """Those that last to the end, and everyone's outcomes for as long as they lasted.

    After each lap, which ends at that many rows, `survivors` names those that go on, the best first. The worst are
    dropped too if their next lap would leave too few calls for the first to finish. A lone survivor runs to the lap
    `next_risk` all at once, which saves time.
    """
    alive, results = list(entrants), Results()
    for end in laps:
        if results and len(alive) == 1 and end < next_risk:
            continue
        spare = arena.calls_left - arena.cost(alive[0], rows[: laps[-1]]) if len(alive) > 1 else 0
        while len(alive) > 1 and sum(arena.cost(each, rows[:end]) for each in alive[1:]) > spare:
            alive.pop()
        results |= (lap := arena.run(alive, rows[:end]))
        if not (alive := survivors(lap)):
            break
    return alive, results


def challenge(
    arena: CandidateEvaluator, challengers: Sequence[Candidate], best: Candidate, rows: Rows, warm_up: Rows = ()
) -> tuple[Candidate | None, Results]:
    """The challenger that beats `best` on `rows`, if one does.

    The rows where `best` is weak come first, because any gain must show there. Challengers are ranked on those, and
    the worse half is dropped after each lap, ties apart. On the other rows they can only lose, so one is dropped once
    it is heading for a loss. Rows to `warm_up` on go before all, and count in the ranking but not in the result.
    """
    record = arena.run([best], rows)[best]
    mean = mean_score(record)
    weak = [run.example for run in record if is_failure(run) and (run.score or 0) <= mean + 1e-9]
    weak_ids = set(map(id, weak))
    order = [*warm_up, *weak, *(row for row in rows if id(row) not in weak_ids)]
    baseline, start, turn = arena.run([best], order)[best], len(warm_up), len(warm_up) + len(weak)

    def survivors(lap: Results) -> list[Candidate]:
        seen = len(next(iter(lap.values())))
        if seen < len(order):
            lap = {each: runs for each, runs in lap.items() if arena.cost(each, order[seen:]) <= arena.calls_left}
        if not lap:
            return []
        if seen <= turn:
            return _better_half({each: gain(runs, baseline[:seen]) for each, runs in lap.items()})
        outlooks = {each: _outlook(runs, baseline, start, turn) for each, runs in lap.items()}
        ranked = sorted(lap, key=lambda each: -outlooks[each][0])
        floor = outlooks[ranked[0]][0]
        return [each for each in ranked if outlooks[each][0] + DOUBT * outlooks[each][1] >= max(floor, 1e-9)]

    laps = sorted({*range(LAP, turn, LAP), turn, *range(turn, len(order), 2 * LAP), len(order)} - {0})
    alive, results = race(arena, challengers, order, laps, survivors, min(turn + 2 * LAP, len(order)))
    results = {each: runs[start:] for each, runs in results.items()}
    return next((each for each in alive if gain(results[each], baseline[start:]) > 0), None), results


def _better_half(gains: dict[Candidate, float]) -> list[Candidate]:
    ranked = sorted(gains, key=lambda each: -gains[each])
    cut = gains[ranked[(len(ranked) - 1) // 2]]
    return [each for each in ranked if gains[each] >= cut and gains[each] > 0]


def _outlook(runs: list[Outcome], baseline: list[Outcome], start: int, turn: int) -> tuple[float, float]:
    """The total gain that a challenger is heading for, if the strong rows go on as they began, and its error."""
    strong, left = differences(runs[turn:], baseline[turn : len(runs)]) or [0.0], len(baseline) - len(runs)
    total = sum(differences(runs[start:], baseline[start : len(runs)])) + left * fmean(strong)
    variance = fmean((value - fmean(strong)) ** 2 for value in strong)
    return total, math.sqrt(variance * left * (1 + left / len(strong)))
