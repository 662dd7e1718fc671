"""Voting over equivalent answers."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from hmaw._util.text import clip, to_text
from hmaw.answers.sameness import same_answer
from hmaw.errors import InputError

__all__ = ["Equivalence", "Option", "Tally", "same_answer", "vote", "weights_for"]

Equivalence: TypeAlias = Callable[[Any, Any], bool]


@dataclass(frozen=True)
class Option:
    """An answer, as its first voter gave it, and the votes for it and its equivalents."""

    answer: Any
    votes: float
    voters: tuple[str, ...]


@dataclass(frozen=True)
class Tally:
    """The count of a vote. `options` has the most votes first, and among equals the earliest voter's first."""

    options: tuple[Option, ...]
    abstentions: tuple[str, ...]

    @property
    def winner(self) -> Any:
        """The first option's answer. None if everyone abstained."""
        return self.options[0].answer if self.options else None

    @property
    def tied(self) -> bool:
        return len(self.options) > 1 and self.options[0].votes == self.options[1].votes

    @property
    def unanimous(self) -> bool:
        return len(self.options) == 1 and not self.abstentions

    def votes_to_settle(self, weights: Sequence[float]) -> int:
        """Count the fewest further votes that could settle the winner, given the remaining voters' weights."""
        first, second = [*(option.votes for option in self.options), 0, 0][:2]
        leads = (first + sum(weights[:count]) - second - sum(weights[count:]) for count in range(len(weights)))
        return next((count for count, lead in enumerate(leads) if lead > 1e-6), len(weights))

    def __str__(self) -> str:
        counts = [f"{option.votes:g} for {clip(to_text(option.answer), 60)!r}" for option in self.options]
        return ", ".join([*counts, *([f"{len(self.abstentions)} abstained"] if self.abstentions else [])])


def vote(
    answers: Mapping[str, Any] | Iterable[Any],
    *,
    weights: Mapping[str, float] | Iterable[float] | None = None,
    equivalent: Equivalence | None = None,
) -> Tally:
    """Count a plurality vote. A tie goes to the earliest voter.

    Args:
        answers: By voter, or as a list, whose voters are "1", "2" and so on. None and empty text abstain.
        weights: By voter, or in the voters' order. The default for a voter is 1.
        equivalent: Whether two answers are the same. The default is `same_answer`.
    """
    if not isinstance(answers, Mapping):
        answers = {str(number): answer for number, answer in enumerate(answers, 1)}
    weight, equivalent = weights_for(answers, weights), equivalent or same_answer
    abstentions = tuple(voter for voter, answer in answers.items() if answer is None or not to_text(answer).strip())
    sides: list[list[str]] = []
    for voter, answer in answers.items():
        if voter not in abstentions:
            if side := next((side for side in sides if equivalent(answers[side[0]], answer)), None):
                side.append(voter)
            else:
                sides.append([voter])
    # Rounded, so that weights of 0.1 and 0.2 tie with one of 0.3.
    options = [Option(answers[side[0]], round(sum(weight[voter] for voter in side), 9), tuple(side)) for side in sides]
    return Tally(tuple(sorted(options, key=lambda option: -option.votes)), abstentions)


def weights_for(voters: Iterable[str], weights: Mapping[str, float] | Iterable[float] | None) -> dict[str, float]:
    """Check `weights`, and return one for each voter."""
    result = dict.fromkeys(voters, 1.0)
    if weights is None:
        return result
    if not isinstance(weights, Mapping):
        listed = list(weights) if isinstance(weights, Iterable) else []
        if len(listed) != len(result):
            raise InputError(f"weights must hold a number for each of the {len(result)} voters; got {weights!r}.")
        weights = dict(zip(result, listed, strict=True))
    for voter, weight in weights.items():
        if voter not in result:
            raise InputError(f"weights may name {', '.join(result)}; got {voter!r}.")
        if not (isinstance(weight, int | float) and math.isfinite(weight) and weight >= 0):
            raise InputError(f"weights must be numbers of at least 0; got {weight!r} for {voter}.")
    return result | dict(weights)
