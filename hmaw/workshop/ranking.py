"""Rank system prompts by a judge's verdicts on their replies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

import dspy

from hmaw.judge import Judge
from hmaw.models.apis.failures import is_row_level
from hmaw.stats import Interval, gain_interval, mean_interval
from hmaw.workshop.dialogue import Reply


@dataclass(frozen=True)
class Ranking:
    """Each prompt's share of wins against the others, best first. A tie is half a win.

    Attributes:
        intervals: 95% intervals, over queries.
        lead: The first prompt's score less the second's.
        lead_ci: Its paired 95% interval.
        n: The queries counted: those on which every prompt answered and every verdict could be read.
    """

    scores: dict[str, float]
    intervals: dict[str, Interval]
    lead: float
    lead_ci: Interval
    n: int

    @classmethod
    def of(cls, shares: Sequence[Mapping[str, float]]) -> "Ranking":
        columns = {name: [row[name] for row in shares] for name in shares[0]}
        columns = dict(sorted(columns.items(), key=lambda item: -fmean(item[1])))
        first, second, *_ = columns.values()
        leads = [ours - theirs for ours, theirs in zip(first, second, strict=True)]
        return cls(
            {name: fmean(column) for name, column in columns.items()},
            {name: mean_interval(column) for name, column in columns.items()},
            fmean(leads),
            gain_interval(leads),
            len(shares),
        )

    @property
    def conclusion(self) -> str:
        first, second, *_ = self.scores
        low, high = (f"{100 * end:+.1f}" for end in self.lead_ci)
        lead = f"{100 * self.lead:+.1f} points (95% interval {low} to {high})"
        queries = f"{self.n} {'query' if self.n == 1 else 'queries'}"
        if self.lead_ci[0] > 0:
            return f"{first} leads {second} by {lead}, on {queries}."
        return f"{first} and {second} cannot be told apart on {queries}: {lead}."


def win_shares(judge: Judge, query: str, replies: Mapping[str, Reply]) -> dict[str, float] | None:
    """Judge every pair of `replies`. None if any reply or verdict is missing, so that all are ranked on like terms."""
    if any(reply.text is None for reply in replies.values()):
        return None
    wins = dict.fromkeys(replies, 0.0)
    for one, other in combinations(replies, 2):
        try:
            score = judge(request=query, answer=replies[one].text, baseline=replies[other].text).score
        except dspy.LMError as failure:
            if not is_row_level(failure):
                raise
            return None
        if score is None:
            return None
        wins[one] += score
        wins[other] += 1 - score
    return {name: total / (len(replies) - 1) for name, total in wins.items()}
