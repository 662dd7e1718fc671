"""Images, sounds and files among a team's inputs."""

import hashlib
from collections.abc import Mapping
from typing import Any

import dspy
from dspy import lm15

from hmaw._util.text import to_text
from hmaw.chat.conversation import Conversation

MEDIA = (dspy.Image, dspy.Audio, dspy.File)


class TextWithMedia(dspy.Type):
    """A text input that also shows the model the `attachments` that it names."""

    text: str
    attachments: dict[str, Any]

    def format(self) -> list[Any]:
        parts = [lm15.TextPart(self.text)]
        for name, attachment in self.attachments.items():
            parts += [lm15.TextPart(f"\n\n{name.replace('_', ' ').capitalize()}:\n"), *attachment.format()]
        return parts


def without_media(value: Any, attachments: dict[str, dspy.Type]) -> Any:
    """Replace each image, sound or file in `value` by a name, and add it to `attachments` under that name.

    A `Conversation` becomes its text.
    """
    if isinstance(value, MEDIA):
        digest = hashlib.sha256(to_text(value).encode()).hexdigest()[:6]
        attachments[f"attachment_{digest}"] = value
        return f"(attachment {digest})"
    if isinstance(value, Conversation):
        return value.as_text(attachments)
    if isinstance(value, list | tuple):
        return [without_media(item, attachments) for item in value]
    if isinstance(value, Mapping):
        return {key: without_media(item, attachments) for key, item in value.items()}
    return value
