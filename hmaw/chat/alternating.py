"""An input that is a list of chat messages, as the turns of a request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import dspy
from dspy import lm15

from hmaw.chat.lines import SYSTEM_ROLES, read_message


@dataclass
class Turn:
    """All that one side says before the other speaks. Some servers insist that the two alternate."""

    is_reply: bool
    text: str = ""
    images: list[dspy.Image] = field(default_factory=list)

    def message(self) -> lm15.Message:
        return lm15.Message.assistant(self.text) if self.is_reply else self.with_images(lm15.Message.user(self.text))

    def with_images(self, message: lm15.Message) -> lm15.Message:
        parts = [part for image in self.images for part in image.format()]
        return lm15.Message.user((*message.parts, *parts)) if parts else message


def system_text(messages: Sequence[Mapping[str, Any]]) -> str:
    return "\n\n".join(read_message(message).text for message in messages if message["role"] in SYSTEM_ROLES)


def turns_of(messages: Sequence[Mapping[str, Any]], opening: str = "") -> list[Turn]:
    """The user's and the assistant's, ending with the user's. A tool's result is the user's, and so is an `opening`."""
    turns = [Turn(False, opening)] if opening else []
    for message in messages:
        if message["role"] in SYSTEM_ROLES:
            continue
        is_reply = message["role"] == "assistant"
        if not turns or turns[-1].is_reply != is_reply:
            turns.append(Turn(is_reply))
        parts = message["content"] if isinstance(message["content"], list) else [message["content"] or ""]
        images = [part for part in parts if isinstance(part, Mapping) and part.get("type") == "image_url"]
        text = read_message({**message, "content": [part for part in parts if part not in images]}).text
        if message["role"] == "tool":
            text = f"Tool result:\n{text}"
        turns[-1].text = "\n\n".join(filter(None, [turns[-1].text, text]))
        turns[-1].images += [dspy.Image(part["image_url"]["url"]) for part in images if not is_reply]
    if not turns or turns[-1].is_reply:
        turns.append(Turn(False))
    return turns
