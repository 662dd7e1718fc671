"""Racing: candidates take a few rows at a time, and those that fall behind take no more."""

import math
from collections.abc import Callable, Iterable, Sequence

from hmaw.evals.running.outcome import Outcome
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.evaluator import CandidateEvaluator, Rows, differences, gain, is_failure, mean_score

Results = dict[Candidate, list[Outcome]]

CUT_RUNGS = 4  # After each, a cut that has fallen behind is given up.


def race(
    evaluator: CandidateEvaluator,
    entrants: Iterable[Candidate],
    rows: Rows,
    rungs: Sequence[int],
    survivors: Callable[[Results], list[Candidate]],
) -> tuple[list[Candidate], Results]:
    """Return the entrants that last to the end, and everyone's outcomes for as long as they lasted.

    After each rung, which ends at that many rows, `survivors` names those that go on, the best first. The worst are
    dropped too if their next rung would leave too few calls for the first to finish.
    """
    alive, results = list(entrants), Results()
    for end in rungs:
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
    """Return the challengers that last to the end of a race against `best`, by successive halving.

    There are four rungs: the first `prompted` rows; the other rows where `best` is weak, because any gain must show
    there; and two halves of the rest, where a challenger can only lose.
    """
    record = evaluator.run([best], rows)[best]
    mean = mean_score(record[prompted:] or record)

    def is_weak(outcome: Outcome) -> bool:
        return is_failure(outcome) and (outcome.score or 0) <= mean + 1e-9

    baseline = record[:prompted] + sorted(record[prompted:], key=is_weak, reverse=True)
    order = [outcome.example for outcome in baseline]

    def survivors(rung: Results) -> list[Candidate]:
        can_finish = {each: runs for each, runs in rung.items() if evaluator.can_run(each, order)}
        return _better_half({each: gain(runs, baseline[: len(runs)]) for each, runs in can_finish.items()})

    weak = prompted + sum(map(is_weak, record[prompted:]))
    rungs = sorted({prompted, weak, (weak + len(order)) // 2, len(order)} - {0})
    alive, _ = race(evaluator, challengers, order, rungs, survivors)
    return alive


def keeps_up(
    evaluator: CandidateEvaluator, candidate: Candidate, against: Candidate, rows: Rows, margin: float
) -> bool:
    """Run `candidate` on the rows until it is clearly more than `margin` behind. Return whether it lasted."""
    baseline = evaluator.run([against], rows, "Scoring the best")[against]
    may_return = min(1, sum(map(is_failure, baseline)))  # A later row may make up for one.
    step = math.ceil(len(rows) / CUT_RUNGS)
    for end in (*range(step, len(rows), step), len(rows)):
        runs = evaluator.run([candidate], rows[:end], "Trying a cut")[candidate]
        if round(-sum(differences(runs, baseline[:end])), 9) > margin * len(rows) + may_return:
            return False
    return True


def _better_half(gains: dict[Candidate, float]) -> list[Candidate]:
    """Return those that gain, and no less than the median does, the best first."""
    ranked = sorted(gains, key=lambda each: -gains[each])
    return [each for each in ranked if gains[each] > 0 and gains[each] >= gains[ranked[(len(ranked) - 1) // 2]]]
