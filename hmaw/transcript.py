"""The record of one run."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import dspy

from hmaw.answers.voting import Tally
from hmaw.turns.summary import Contribution, contributions_to, final_turns, parse_rate_of, usage_of
from hmaw.turns.turn import Turn
from hmaw.usage import Usage

__all__ = ["Result", "Transcript", "Turn"]


class Transcript(tuple[Turn, ...]):
    """The turns of one run, in order."""

    __slots__ = ()

    @property
    def usage(self) -> Usage:
        return usage_of(self)

    @property
    def final(self) -> "Transcript":
        """The turns that the answer was taken from: those so marked, or else the last that did not fail."""
        return Transcript(final_turns(self))

    @property
    def failures(self) -> "Transcript":
        """The turns that failed. If there is an answer, the team went on without them."""
        return Transcript(turn for turn in self if turn.error)

    @property
    def parse_rate(self) -> float | None:
        """The share of semi-structured and structured messages that were well formed. None if there were none."""
        return parse_rate_of(self)

    @property
    def contributions(self) -> dict[str, Contribution]:
        """Each agent's part and cost, by name."""
        return contributions_to(self)

    def by(self, agent: str) -> "Transcript":
        """Return the turns of the agent with this name."""
        return Transcript(turn for turn in self if turn.agent == agent)

    def to_list(self) -> list[dict[str, Any]]:
        return [turn.to_dict() for turn in self]

    def __str__(self) -> str:
        return "\n\n".join(map(str, self))

    def show(self) -> None:
        """Display the turns, who spoke to whom, and each agent's contribution, in a terminal or a notebook."""
        from hmaw.views.terminal import show_run

        show_run(self)

    def diagram(self) -> str:
        """Draw who spoke to whom, in text."""
        from hmaw.views.diagram import Diagram

        return Diagram.of_run(self).text()

    def _repr_html_(self) -> str:
        from hmaw.views.notebook import to_html

        return to_html(self)


class Result(dspy.Prediction):
    """What an agent or a team returns. Its fields are the outputs alone, so `**result` passes on nothing else.

    Attributes:
        tally: The vote that decided it, if one did.
        mean_ranks: From a council, each member's mean rank, best first.
    """

    transcript = Transcript()
    tally: Tally | None = None
    mean_ranks: dict[str, float] | None = None

    @classmethod
    def of(cls, outputs: dspy.Prediction, turns: Iterable[Turn]) -> "Result":
        result = cls({name: outputs[name] for name in outputs})
        source, turns = outputs if isinstance(outputs, Result) else cls, Transcript(turns)
        final = {turn.id for turn in source.transcript.final or turns.final}
        transcript = Transcript(turn.marked(turn.id in final) for turn in turns)
        # DSPy's `__setattr__` lists the whole class each time.
        result.__dict__.update(transcript=transcript, tally=source.tally, mean_ranks=source.mean_ranks)
        return result

    @property
    def usage(self) -> Usage:
        return self.transcript.usage

    def as_if_uncached(self) -> "Result":
        """Return this result with the usage that it would have had with an empty cache and no retries."""
        if not any(turn.worth for turn in self.transcript):
            return self
        result = copy.copy(self)
        result.__dict__["transcript"] = Transcript(
            replace(turn, usage=turn.worth or turn.usage) for turn in self.transcript
        )
        return result

    def _repr_html_(self) -> str:
        from hmaw.views.notebook import result_to_html

        return result_to_html(dict(self.items()), self.transcript, self.tally)
