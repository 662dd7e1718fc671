"""The state that every search for prompts shares: what has been tried, how it scored, and what to try next."""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import dspy

from hmaw._util.text import to_text
from hmaw.errors import BudgetExceeded
from hmaw.evals.examples import inputs_for
from hmaw.evals.outcome import Outcome
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.evaluator import CandidateEvaluator, Rows, differences, gain, is_failure, mean_score
from hmaw.optimizers.core.plan import rows_for
from hmaw.optimizers.core.racing import LAP, challenge
from hmaw.optimizers.core.replicas import groups_in, title_of
from hmaw.optimizers.core.splits import Splits, outputs_of
from hmaw.optimizers.prompts.credit import CreditAssigner
from hmaw.predictors import agents_of
from hmaw.stats import gain_p_value

APART_LEVEL = 0.1  # Replicas are parted only for a gain that passes a paired test at this level.
PATIENCE = 4
SPARE_MISTAKES = 2  # In a round, beyond one for each challenger.
FLAWLESS = 20  # The further rows that a team must get right, after all the validation rows, to end the search.


@dataclass(frozen=True)
class Trial:
    """A candidate that has been run.

    Attributes:
        parent: The number of the trial that it came from. None for the seed.
        outcomes: On the validation rows of the time, for as long as it lasted.
        score: Their mean. None if it was dropped.
        improved: Whether it became the best.
        calls: The search's nominal calls when it ended.
    """

    number: int
    candidate: Candidate
    parent: int | None
    outcomes: list[Outcome]
    score: float | None
    improved: bool
    calls: int


class Search:
    """A search for better prompts for `team`. It begins on `stand_in`, which may have fewer replicas.

    Attributes:
        groups: The agents to change together.
        rejected: The proposals that were never run, by their flaw.
    """

    def __init__(
        self, team: dspy.Module, stand_in: dspy.Module, arena: CandidateEvaluator, splits: Splits, rng: random.Random
    ) -> None:
        self.team, self.arena, self.rng = team, arena, rng
        self.train, self.validation, self._is_fixed = splits.train, splits.validation, splits.is_fixed
        self.agents, self.outputs = agents_of(team), outputs_of(team, self.train)
        self.seed = Candidate.of(team).on(stand_in)
        self.groups = groups_in(self.seed.on(team))
        self.accounts = CreditAssigner(arena, team, self.outputs, rng)
        self.trials: list[Trial] = []
        self.rejected = Counter[str]()
        self._is_apart, self._spent_before = False, arena.gate.nominal_calls

    @property
    def best(self) -> Trial:
        return next(trial for trial in reversed(self.trials) if trial.improved)

    @property
    def standing(self) -> list[Outcome]:
        """The best candidate's outcomes on the validation rows."""
        return self.run(self.best.candidate, self.validation, "Scoring the best on fresh rows")

    @property
    def has_improved(self) -> bool:
        return bool(self.trials and self.best.candidate.differences(self.seed))

    @property
    def is_perfect(self) -> bool:
        return not any(map(is_failure, self.standing)) and mean_score(self.standing) > 0

    def start(self) -> None:
        outcomes = self.run(self.seed, self.validation, "Scoring the seed")
        if all(outcome.score is None for outcome in outcomes):
            raise self.arena.runner.why_nothing_finished()
        self.add(self.seed, None, outcomes, improved=True)
        self.note(f"the seed: {mean_score(outcomes):.0%} on validation")

    def run(self, candidate: Candidate, rows: Rows, title: str = "Searching") -> list[Outcome]:
        return self.arena.run([candidate], rows, title)[candidate]

    def add(
        self, candidate: Candidate, parent: Trial | None, outcomes: Sequence[Outcome] = (), improved: bool = False
    ) -> Trial:
        score = mean_score(outcomes) if len(outcomes) == len(self.validation) else None
        origin, calls = parent.number if parent else None, self.arena.gate.nominal_calls
        self.trials.append(Trial(len(self.trials), candidate, origin, list(outcomes), score, improved, calls))
        return self.trials[-1]

    def validate(self, candidate: Candidate, label: str, parent: Trial) -> Trial:
        """Score `candidate` on all the validation rows. It becomes the best if it beats it."""
        outcomes = self.run(candidate, self.validation, f"Scoring {label}")
        trial = self.add(candidate, parent, outcomes, gain(outcomes, self.standing) > 0)
        self.note(f"{label}: {trial.score:.0%} on validation")
        return trial

    def race(self, challengers: Iterable[Candidate], warm_up: Sequence[Outcome] = ()) -> bool:
        """Race changes to the best candidate against it, and return whether one has taken its place."""
        best, standing, tried = self.best, self.standing, {trial.candidate for trial in self.trials}
        rows, early = self.rng.sample(self.validation, len(self.validation)), [run.example for run in warm_up]
        costs = {each: self.arena.cost(each, rows + early) for each in challengers if each not in tried}
        if not costs:
            return False
        self.arena.require(min(costs.values()))
        entrants = sorted((each for each in costs if costs[each] <= self.arena.calls_left), key=costs.__getitem__)
        winner, results = challenge(self.arena, entrants, best.candidate, rows, early)
        if winner and self._is_apart:
            gains = differences(self.run(winner, self.validation), standing)
            winner = winner if gain_p_value(gains) <= APART_LEVEL else None
        for each, runs in results.items():
            self.add(each, best, runs, each == winner)
        changed = winner.differences(best.candidate) if winner else []
        self.accounts.settle([each.differences(best.candidate) for each in results], changed)
        result = f"a change to {title_of(changed)} wins" if winner else "none is better"
        self.note(f"{len(results)} raced on up to {len(rows)} rows, and {result}")
        return bool(winner)

    def climb(self, step: Callable[[int, list[Outcome]], bool], width: int, patience: int) -> str:
        """Take steps until `patience` running bring nothing. Then, if there are replicas, go on with them apart.

        A `step` races up to `width` challengers. It is told how many it can afford, and some of the best's mistakes.
        Patience is three times as long while some agent has hardly been tried.
        """
        fruitless = 0
        while mistakes := self._mistakes((count := self._affordable(width)) + SPARE_MISTAKES):
            fruitless = 0 if step(count, mistakes) else fruitless + 1
            is_thorough = self._is_apart or self.accounts.has_tried_all(self.groups, mistakes)
            if fruitless >= (patience if is_thorough else 3 * patience):
                if not self._part_replicas():
                    return "stagnation"
                fruitless = patience // 2
        return "perfect" if self.is_perfect else "no_mistakes"

    def note(self, message: str) -> None:
        self.arena.note(f"{message} (best {self.best.score:.0%})" if len(self.trials) > 1 else message)

    def _spare_calls(self) -> int:
        """Those left once the cheapest kind of challenger, a change to the last agent, has been written and scored."""
        best, last = self.best.candidate, self.groups[-1]
        cheapest = best.changed(last, instructions=f"{best[last[0]].instructions}!")
        return self.arena.calls_left - self.arena.cost(cheapest, self.validation) - 1

    def _affordable(self, wanted: int) -> int:
        """How many challengers a round can have."""
        return max(1, min(wanted, self._spare_calls() // (2 * LAP * self.arena.calls_per_row(self.best.candidate))))

    def _mistakes(self, count: int) -> list[Outcome]:
        """About `count` of the best candidate's failures, on rows to learn from. None if it has no more to make."""
        best, found, read = self.best.candidate, list[Outcome](), 0
        most = len(self.train) if self._is_fixed else max(len(self.validation), min(len(self.train), FLAWLESS))
        while len(found) < count and read < (min(most, FLAWLESS) if self.is_perfect else most):
            spare = (self._spare_calls() // self.arena.calls_per_row(best) - len(found)) // 3
            if spare < 1:
                if found or self.is_perfect:
                    break
                raise BudgetExceeded("The search has spent its share of max_calls.")
            wanted = round((count - len(found)) / max(0.2, 1 - mean_score(self.standing)))
            rows = self._next_rows(max(1, min(most - read, spare, wanted)))
            found += filter(is_failure, self.run(best, rows, "Looking for mistakes"))
            read += len(rows)
        has_more = not (found or self._is_fixed) and any(map(is_failure, self.standing))
        return self._mistakes(count) if has_more else found

    def _next_rows(self, count: int) -> Rows:
        """Rows to learn from. Unless the validation rows are fixed, these are the oldest of them, and others come in.

        The best was chosen for its score on those, so it is partly lucky there, and a better team would seldom beat it.
        """
        if self._is_fixed:
            self.train = self.train[count:] + self.train[:count]
            return self.train[-count:]
        fitting = rows_for(
            (self.arena.calls - self._spent_before) / self.arena.calls_per_row(self.seed),
            len(self.train + self.validation),
        )
        size, count = max(len(self.validation), fitting), min(count, len(self.validation), len(self.train))
        oldest, shown = self.validation[:count], self._demonstrated()
        queue = (
            self.validation[count:] + [row for row in self.train if id(row) not in shown] + oldest + [*shown.values()]
        )
        size = min(size, len(queue) - max(count, len(shown)))
        self.validation, self.train = queue[:size], queue[size:]
        return oldest

    def _demonstrated(self) -> dict[int, dspy.Example]:
        """The training rows that the best candidate has as demonstrations, and so must not be scored on."""
        demos = [demo for prompt in self.best.candidate.values() for demo in prompt.demos]
        texts = {to_text(value) for demo in demos for value in demo.values()}
        rows = self.train if texts else ()
        return {id(row): row for row in rows if texts.issuperset(map(to_text, inputs_for(self.team, row).values()))}

    def _part_replicas(self) -> bool:
        best, whole = self.best, self.best.candidate.on(self.team)
        affordable = 3 * len(self.validation) * self.arena.calls_per_row(whole) <= self.arena.calls_left
        if len(self.groups) == len(self.seed) or not affordable:
            return False
        if whole != best.candidate:
            self.add(whole, best, self.run(whole, self.validation, "Scoring the whole team"), improved=True)
        self.groups, self._is_apart = [(name,) for name in self.seed], True
        self.note("trying the replicas apart")
        return True
