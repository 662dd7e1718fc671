"""Multi-agent GEPA: reflective evolution of one agent's instructions at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

import dspy

from hmaw.errors import check_count
from hmaw.evals.outcome import Outcome
from hmaw.optimizers.base import TeamOptimizer
from hmaw.optimizers.proposals import Proposer
from hmaw.optimizers.search import PERFECT, Search, gain


@dataclass(eq=False, kw_only=True)
class MASGEPA(TeamOptimizer):
    """Rewrites one agent at a time, from its own turns in runs that went wrong. See also `TeamOptimizer`'s options.

    Each step draws a parent from the per-row Pareto front, reflects on a few training rows, and scores the child on
    validation only if it does better on those rows.

    Args:
        minibatch: The training rows that each reflection reads.
        patience: The proposals in a row that may bring no new best before the search stops.
        merge: Whether to combine candidates that improved different agents.
    """

    minibatch: int = 3
    patience: int = 12
    merge: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("minibatch", self.minibatch)
        check_count("patience", self.patience)

    def _search(self, search: Search, proposer: Proposer) -> str:
        # The last agent goes first: a change to it is the cheapest to try, because those before it are cached.
        agents, batches = cycle(reversed(list(search.seed))), self._batches(search)
        merged: tuple[list[Any], list[Any]] = ([], [])
        fruitless = 0
        while fruitless < self.patience:
            best, parent = search.best, _draw_parent(search)
            outcomes = self._find_mistakes(search, parent, batches)
            if not outcomes:
                return "perfect"
            ran = {turn.agent for outcome in outcomes for turn in outcome.transcript}
            agent = next((name for _, name in zip(search.seed, agents, strict=False) if name in ran), None)
            if agent and _mutate(search, proposer, parent, agent, outcomes) and self.merge:
                _merge(search, merged)
            if search.is_perfect:
                return "perfect"
            fruitless = fruitless + 1 if search.best is best else 0
        return "stagnation"

    def _batches(self, search: Search) -> Iterator[list[dspy.Example]]:
        while True:
            rows = search.rng.sample(search.train, len(search.train))
            for start in range(0, len(rows), self.minibatch):
                yield rows[start : start + self.minibatch]

    def _find_mistakes(self, search: Search, parent: int, batches: Iterator[list[dspy.Example]]) -> list[Outcome]:
        """The parent's runs on the next batch that it does not get right. Empty if it gets every row right."""
        seen: set[int] = set()
        while len(seen) < len(search.train):
            rows = next(batches)
            seen.update(map(id, rows))
            outcomes = [run for run in search.run(search.trials[parent].candidate, rows) if run.score is not None]
            if any(outcome.score != PERFECT for outcome in outcomes):
                return outcomes
        return []


def _mutate(search: Search, proposer: Proposer, parent: int, agent: str, outcomes: list[Outcome]) -> bool:
    """Rewrite `agent` in the parent. Returns whether the child earned a place among the trials."""
    candidate, rows = search.trials[parent].candidate, [outcome.example for outcome in outcomes]
    own = [outcome for outcome in outcomes if outcome.transcript.by(agent)]
    if (instructions := proposer.reflect(candidate, agent, own)) is None:
        return False
    child = candidate.changed({agent: replace(candidate[agent], instructions=instructions)})
    if gain(search.run(child, rows), outcomes) <= 0:
        search.note(f"{agent}: new instructions did no better on {len(rows)} rows")
        return False
    search.validate(child, f"{agent} with new instructions", (parent,))
    return True


def _fronts(search: Search) -> dict[int, set[int]]:
    """For each validation row, the trials that do best on it."""
    fronts = {}
    for row in range(len(search.validation)):
        scores = {index: trial.outcomes[row].score for index, trial in enumerate(search.trials)}
        if known := [score for score in scores.values() if score is not None]:
            fronts[row] = {index for index, score in scores.items() if score == max(known)}
    return fronts


def _draw_parent(search: Search) -> int:
    from gepa.gepa_utils import select_program_candidate_from_pareto_front as draw

    return draw(_fronts(search), [trial.score for trial in search.trials], search.rng)


def _merge(search: Search, merged: tuple[list[Any], list[Any]]) -> None:
    """Score one team made of two leaders' changes to a common ancestor, if there is such a pair."""
    from gepa.gepa_utils import find_dominator_programs
    from gepa.proposer.merge import sample_and_attempt_merge_programs_by_common_predictors as attempt_merge

    trials = search.trials
    lowest = min(trial.score for trial in trials)
    weights = [trial.score - lowest + 1 for trial in trials]  # gepa draws by them, so they must be positive.
    leaders = sorted(find_dominator_programs(_fronts(search), weights))
    prompts, parents = [dict(trial.candidate) for trial in trials], [trial.parents for trial in trials]
    if found := attempt_merge(weights, search.rng, leaders, merged, prompts, parents):
        combined, first, second, ancestor = found
        merged[0].append((first, second, ancestor))
        child = search.seed.changed(combined)
        if all(child != trial.candidate for trial in trials):
            search.validate(child, "a merge of two candidates", (first, second))
