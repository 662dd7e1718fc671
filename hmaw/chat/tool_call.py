"""One call of a tool, and its result."""

from dataclasses import dataclass
from typing import Any

from hmaw._util.text import to_text
from hmaw.chat.shortening import shortened


@dataclass(frozen=True)
class ToolCall:
    """One use of a tool. `result` is the text that the agent was given, unless there is an `error`.

    Attributes:
        shortened_to: The length to which later requests cut the result, if the model's context was too small.
    """

    name: str
    arguments: dict[str, Any]
    result: str | None = None
    error: str | None = None
    shortened_to: int | None = None

    @property
    def is_open(self) -> bool:
        """Whether the caller must run it, because the tool came with a conversation."""
        return self.result is None and self.error is None

    @property
    def request(self) -> str:
        return f"{self.name}({to_text(self.arguments)})"

    @property
    def reply(self) -> str:
        if self.shortened_to:
            return shortened(self.result or "", self.shortened_to)
        return f"Error: {self.error}" if self.error else self.result or "(nothing)"

    def __str__(self) -> str:
        return f"{self.request} -> {self.reply}"
