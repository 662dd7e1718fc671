"""What the author of an optimiser works with."""

import random
from collections.abc import Iterable, Sequence

import dspy

from hmaw.evals.running.outcome import Outcome
from hmaw.optimizers.core.candidate import Candidate
from hmaw.optimizers.core.replicas import Group
from hmaw.optimizers.search.state import SearchState, Trial


class Search:
    """A search for better prompts. A method that would pass the budget raises `BudgetExceeded`.

    Attributes:
        seed: The candidate that it starts from. Its team may have fewer replicas than the user's.
        groups: The agents that may change, as tuples of names. Replicas share a tuple.
        train: The rows to learn from.
        validation: The rows to choose by.
        rng: The source of every random choice. A search that uses no other can be resumed.
    """

    def __init__(self, state: SearchState) -> None:
        self._state = state
        self.seed: Candidate = state.seed
        self.groups: list[Group] = state.groups
        self.train: list[dspy.Example] = state.train
        self.validation: list[dspy.Example] = state.validation
        self.rng: random.Random = state.rng

    @property
    def best(self) -> Trial:
        """The best `candidate` so far, with its `score` on the validation rows."""
        return self._state.best

    def run(self, candidate: Candidate, rows: Sequence[dspy.Example]) -> list[Outcome]:
        """Return the candidate's outcome on each row. No pair of the two is paid for twice."""
        return self._state.run(candidate, rows)

    def race(self, challengers: Iterable[Candidate]) -> bool:
        """Run the challengers beside the best, drop losers early, and return whether one has taken its place."""
        return self._state.race(challengers) is not None

    def validate(self, candidate: Candidate, label: str = "a candidate", parent: Trial | None = None) -> Trial:
        """Score a candidate on all the validation rows. It becomes the best if it beats it."""
        return self._state.validate(candidate, label, parent or self.best)


def state_of(search: Search) -> SearchState:
    """Return the state behind a search, which hmaw's own optimisers work on."""
    return search._state
