"""The record of one run."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import dspy

from hmaw.text import clip, to_json, to_text
from hmaw.usage import Usage


@dataclass(frozen=True, kw_only=True)
class Turn:
    """One call of one agent.

    Attributes:
        agent: The agent's name, as in `team.agents`.
        round: 1 for that agent's first turn in the run, 2 for its second, and so on.
        reads: The `id` of each earlier turn that it was given.
        truncated: Whether the reply was cut off at its token limit.
        error: Why the turn has no outputs, if it has none.
    """

    agent: str
    round: int = 1
    reads: tuple[str, ...] = ()
    inputs: dict[str, Any] = field(default_factory=dict)
    outputs: dict[str, Any] = field(default_factory=dict)
    model: str = ""
    usage: Usage = field(default_factory=Usage)
    seconds: float = 0.0
    truncated: bool = False
    error: str | None = None

    @property
    def id(self) -> str:
        """The agent and the round, as in "manager#1"."""
        return f"{self.agent}#{self.round}"

    @property
    def text(self) -> str:
        """What the agent said."""
        return fields_as_text(self.outputs)

    def to_dict(self) -> dict[str, Any]:
        return to_json({"id": self.id, **vars(self)})


class Transcript(tuple[Turn, ...]):
    """The turns of one run, in order."""

    __slots__ = ()

    @property
    def usage(self) -> Usage:
        return sum((turn.usage for turn in self), Usage())

    def by(self, agent: str) -> "Transcript":
        """The turns of the agent with this name."""
        return Transcript(turn for turn in self if turn.agent == agent)

    def to_list(self) -> list[dict[str, Any]]:
        return [turn.to_dict() for turn in self]

    def __str__(self) -> str:
        return "\n\n".join(f"[{turn.id}]\n{f'failed: {turn.error}' if turn.error else turn.text}" for turn in self)


class Result(dspy.Prediction):
    """What an agent or a team returns. Its fields are the outputs alone, so `**result` passes on nothing else."""

    transcript = Transcript()

    @classmethod
    def of(cls, outputs: dspy.Prediction, turns: Iterable[Turn]) -> "Result":
        result = cls({name: outputs[name] for name in outputs})
        result.transcript = Transcript(turns)
        return result

    @property
    def usage(self) -> Usage:
        return self.transcript.usage


def describe_failure(failure: BaseException) -> str:
    """Why a turn or a row has no answer, in one line."""
    if isinstance(failure, dspy.AdapterParseError):
        return f"The reply could not be read: {clip(failure.lm_response, 400)!r}"
    return f"{type(failure).__name__}: {failure}".partition("\n")[0]


def fields_as_text(fields: dict[str, Any]) -> str:
    """A lone value as it is, and several under their names."""
    if len(fields) == 1:
        return to_text(*fields.values())
    return "\n".join(f"{name}: {to_text(value)}" for name, value in fields.items())
