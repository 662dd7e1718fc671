"""The record of one call of one agent."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import dspy

from hmaw._util.text import clip, fields_as_text, to_json
from hmaw.chat.tool_call import ToolCall
from hmaw.models.apis.failures import Refused
from hmaw.prompting.protocols import Message
from hmaw.usage import Usage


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
        worth: Its usage with an empty cache and no retries, or None if that is the same as `usage`.
        sample: A number that keeps the cache from confusing it with its agent's other turns on the same inputs.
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
        """Return this turn with `final` set."""
        return self if final == self.final else Turn(**dict[str, Any](vars(self), final=final))

    def to_dict(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name not in ("worth", "sample")}
        return to_json({"id": self.id, **own, "message_parts": getattr(self.message, "parts", None)})

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> "Turn":
        """Restore a turn's agent, round, outputs, tool calls and error from a record that `to_dict` made."""
        agent, _, number = record["id"].rpartition("#")
        parts = ("name", "arguments", "result", "error")
        calls = tuple(ToolCall(*map(call.get, parts)) for call in record.get("tool_calls", ()))
        return cls(agent=agent, round=int(number), outputs=record["outputs"], tool_calls=calls, error=record["error"])

    def __str__(self) -> str:
        return "\n".join(
            [f"[{self.id}]", *map(str, self.tool_calls), f"failed: {self.error}" if self.error else self.text]
        )


def describe_failure(failure: BaseException) -> str:
    """Why a turn or a row has no answer, in one line."""
    if isinstance(failure, Refused):
        return failure.reason
    if isinstance(failure, dspy.AdapterParseError):
        shown = repr(clip(failure.lm_response, 400)) if failure.lm_response else getattr(failure, "reason", "''")
        return f"The reply could not be read: {shown}"
    return f"{type(failure).__name__}: {failure}".partition("\n")[0]
