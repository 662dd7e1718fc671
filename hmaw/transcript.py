"""The record of one run."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import dspy

from hmaw._util.text import clip, to_json, to_text
from hmaw.chat.tool_call import ToolCall
from hmaw.models.apis.failures import Refused
from hmaw.prompting.protocols import Message
from hmaw.usage import Usage

if TYPE_CHECKING:
    from hmaw.answers.voting import Tally


@dataclass(frozen=True, kw_only=True)
class Turn:
    """One call of one agent.

    Attributes:
        agent: The agent's name, as in `team.agents`.
        round: 1 for that agent's first turn in the run, 2 for its second, and so on.
        reads: The `id` of each earlier turn that it was given.
        started: In seconds since the epoch.
        truncated: Whether the reply was cut off at its token limit.
        error: Why the turn has no outputs, if it has none.
        final: Whether the result's answer was taken from this turn. In a vote, so is every turn on the winning side.
        worth: What its usage would have been with an empty cache and a faultless server, if that differs.
        sample: What tells its requests from those of its agent's other turns that have the same inputs.
    """

    agent: str
    round: int = 1
    reads: tuple[str, ...] = ()
    inputs: dict[str, Any] = field(default_factory=dict)
    outputs: dict[str, Any] = field(default_factory=dict)
    tool_calls: tuple[ToolCall, ...] = ()
    model: str = ""
    usage: Usage = field(default_factory=Usage)
    started: float = 0.0
    seconds: float = 0.0
    truncated: bool = False
    error: str | None = None
    final: bool = False
    worth: Usage | None = field(default=None, repr=False, compare=False)
    sample: int = field(default=1, repr=False, compare=False)

    @property
    def id(self) -> str:
        """The agent and the round, as in "manager#1"."""
        return f"{self.agent}#{self.round}"

    @property
    def text(self) -> str:
        """What the agent said, without the probabilities of its tokens."""
        return fields_as_text({name: value for name, value in self.outputs.items() if name != "logprobs"})

    @property
    def message(self) -> Message | None:
        """The output that it wrote to its teammates, if it has one."""
        return next((value for value in self.outputs.values() if isinstance(value, Message)), None)

    def marked(self, final: bool = True) -> "Turn":
        """This turn, as one that the answer was taken from, or as one that it was not."""
        return self if final == self.final else Turn(**dict[str, Any](vars(self), final=final))

    def to_dict(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name not in ("worth", "sample")}
        return to_json({"id": self.id, **own, "message_parts": getattr(self.message, "parts", None)})

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> "Turn":
        """Who said and did what, in a record that `to_dict` made."""
        agent, _, number = record["id"].rpartition("#")
        parts = ("name", "arguments", "result", "error")
        calls = tuple(ToolCall(*map(call.get, parts)) for call in record.get("tool_calls", ()))
        return cls(agent=agent, round=int(number), outputs=record["outputs"], tool_calls=calls, error=record["error"])

    def __str__(self) -> str:
        return "\n".join(
            [f"[{self.id}]", *map(str, self.tool_calls), f"failed: {self.error}" if self.error else self.text]
        )


@dataclass(frozen=True)
class Contribution:
    """One agent's part in a run.

    Attributes:
        readers: The other agents that read it.
        used: Its turns that the answer was taken from, or that led to those.
    """

    turns: int
    used: int
    failed: int
    readers: tuple[str, ...]
    usage: Usage
    seconds: float


class Transcript(tuple[Turn, ...]):
    """The turns of one run, in order."""

    __slots__ = ()

    @property
    def usage(self) -> Usage:
        return sum((turn.usage for turn in self), Usage())

    @property
    def final(self) -> "Transcript":
        """The turns that the answer was taken from: those so marked, or else the last that did not fail."""
        return Transcript([turn for turn in self if turn.final] or [turn for turn in self if not turn.error][-1:])

    @property
    def failures(self) -> "Transcript":
        """The turns that failed. If there is an answer, the team went on without them."""
        return Transcript(turn for turn in self if turn.error)

    @property
    def parse_rate(self) -> float | None:
        """The share of semi-structured and structured messages that were well formed. None if there were none."""
        messages = [turn.message for turn in self if turn.message is not None and turn.message.protocol != "freeform"]
        return sum(message.parts is not None for message in messages) / len(messages) if messages else None

    @property
    def contributions(self) -> dict[str, Contribution]:
        """Each agent's part and cost, by name."""
        used = {turn.id for turn in self.final}
        for turn in reversed(self):
            used.update(turn.reads if turn.id in used else ())
        parts = {}
        for agent in dict.fromkeys(turn.agent for turn in self):
            own = self.by(agent)
            ids = {turn.id for turn in own}
            readers = dict.fromkeys(turn.agent for turn in self if turn.agent != agent and ids & set(turn.reads))
            seconds = sum(turn.seconds for turn in own)
            parts[agent] = Contribution(
                len(own), len(ids & used), len(own.failures), tuple(readers), own.usage, seconds
            )
        return parts

    def by(self, agent: str) -> "Transcript":
        """The turns of the agent with this name."""
        return Transcript(turn for turn in self if turn.agent == agent)

    def to_list(self) -> list[dict[str, Any]]:
        return [turn.to_dict() for turn in self]

    def __str__(self) -> str:
        return "\n\n".join(map(str, self))

    def show(self) -> None:
        """Display the turns, who spoke to whom, and each agent's contribution, in a terminal or a notebook."""
        from hmaw.views import show

        show(self)

    def diagram(self) -> str:
        """Who spoke to whom, drawn in text."""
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
    tally: "Tally | None" = None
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
        """This result, with the usage that it would have had with an empty cache and a faultless server."""
        if not any(turn.worth for turn in self.transcript):
            return self
        result = copy.copy(self)
        result.__dict__["transcript"] = Transcript(
            replace(turn, usage=turn.worth or turn.usage) for turn in self.transcript
        )
        return result

    def _repr_html_(self) -> str:
        from hmaw.views.notebook import result_to_html

        return result_to_html(self)


def describe_failure(failure: BaseException) -> str:
    """Why a turn or a row has no answer, in one line."""
    if isinstance(failure, Refused):
        return failure.reason
    if isinstance(failure, dspy.AdapterParseError):
        shown = repr(clip(failure.lm_response, 400)) if failure.lm_response else getattr(failure, "reason", "''")
        return f"The reply could not be read: {shown}"
    return f"{type(failure).__name__}: {failure}".partition("\n")[0]


def fields_as_text(fields: dict[str, Any]) -> str:
    """A lone value as it is, and several under their names."""
    if len(fields) == 1:
        return to_text(*fields.values())
    return "\n".join(f"{name}: {to_text(value)}" for name, value in fields.items())
