"""The tool calls of one turn, and how they are shown to the model."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import dspy
from dspy import lm15

from hmaw._util.text import clip, to_text
from hmaw.chat.media import TextWithMedia, without_media
from hmaw.chat.shortening import shorter_lengths
from hmaw.chat.tool_call import ToolCall
from hmaw.errors import HmawError
from hmaw.tools.guard import guarded
from hmaw.tools.ledger import failure_text

RESULT_LIMIT = 20_000  # Characters of a result that an agent is shown.


class Steps:
    """Runs `tools`, and keeps each of the `calls`, with any images or files that it returned."""

    def __init__(self, tools: Sequence[dspy.Tool]) -> None:
        self.calls: list[ToolCall] = []
        self._tools = {tool.name: tool for tool in tools}
        self._attachments: list[dict[str, dspy.Type]] = []  # For each call.
        self._replies: list[lm15.Message] = []  # The native ones that made the calls.

    def add(self, call: ToolCall) -> None:
        """Run `call`, unless it has an error already."""
        attachments: dict[str, dspy.Type] = {}
        self.calls.append(call if call.error else self._run(call, attachments))
        self._attachments.append(attachments)

    def add_reply(self, reply: lm15.Message, calls: Sequence[ToolCall], request: lm15.Request) -> None:
        """Run the `calls` that a native `reply` to `request` makes."""
        for call in calls:
            self.add(call)
        self._replies.append(_with_distinct_ids(reply, [*request.messages, *self._replies]))

    def as_messages(self) -> list[lm15.Message]:
        """List each native reply and its results. Images follow in a user's message: few providers take them in one."""
        messages, places = [], itertools.count()
        for reply in self._replies:
            results, attachments = [], dict[str, dspy.Type]()
            for part, place in zip(reply.parts_of(lm15.ToolCallPart), places, strict=False):
                call = self.calls[place]
                results.append(lm15.ToolResultPart(part.id, (lm15.TextPart(call.reply),), part.name, bool(call.error)))
                attachments |= self._attachments[place]
            messages += [reply, lm15.Message.tool(results)]
            messages += [lm15.Message.user(_parts("From the tools:", attachments))] if attachments else []
        return messages

    def as_parts(self) -> list[Any]:
        """Write all the calls and their results, for the end of the user's message."""
        text = "\n".join(["Tool results:", *map(str, self.calls)])
        attachments = {name: value for each in self._attachments for name, value in each.items()}
        return _parts(text, attachments) if self.calls else []

    def shorten(self) -> bool:
        """Make room in the model's context, from the oldest results on. Returns whether there was any to make."""
        lengths = [call.shortened_to or len(call.result or "") for call in self.calls]
        shorter = shorter_lengths(lengths)
        for place, (before, after) in enumerate(zip(lengths, shorter, strict=True)):
            if after < before:
                self.calls[place] = replace(self.calls[place], shortened_to=after)
        with_media = [place for place, attachments in enumerate(self._attachments) if attachments]
        if shorter == lengths and with_media:
            self._attachments[with_media[0]] = {}
            self.calls[with_media[0]] = replace(self.calls[with_media[0]], shortened_to=lengths[with_media[0]])
        return shorter != lengths or bool(with_media)

    def _run(self, call: ToolCall, attachments: dict[str, dspy.Type]) -> ToolCall:
        """Run a tool, and tell the agent of any exception. Only hmaw's own, such as a spent budget, ends the run."""
        if call.name not in self._tools:
            return replace(call, error=f"No such tool. There are: {', '.join(self._tools)}.")
        try:
            result = _as_image(guarded(self._tools[call.name])(**call.arguments))
        except (HmawError, dspy.LMAuthError):
            raise
        except Exception as error:
            return replace(call, error=clip(failure_text(error), RESULT_LIMIT))
        return replace(call, result=clip(to_text(without_media(result, attachments)), RESULT_LIMIT))


def _as_image(result: Any) -> Any:
    """Convert a Pillow image, a PNG's or JPEG's bytes, or an image's data URL to a `dspy.Image`."""
    is_url = isinstance(result, str) and result.startswith("data:image/") and ";base64," in result[:40]
    is_file = isinstance(result, bytes) and result.startswith((b"\x89PNG", b"\xff\xd8\xff"))
    return dspy.Image(result) if is_url or is_file or type(result).__module__.startswith("PIL.") else result


def _parts(text: str, attachments: dict[str, dspy.Type]) -> list[Any]:
    return TextWithMedia(text=text, attachments=attachments).format()


def _with_distinct_ids(reply: lm15.Message, earlier: Iterable[lm15.Message]) -> lm15.Message:
    """Replace call ids that a server repeated, as others refuse those. Mistral wants nine characters in one."""
    taken = {part.id for message in earlier for part in message.parts_of(lm15.ToolCallPart)}
    spare = (name for number in itertools.count(1) if (name := f"call{number:05}") not in taken)
    parts = []
    for part in reply.parts:
        if isinstance(part, lm15.ToolCallPart):
            part = replace(part, id=next(spare)) if part.id in taken else part
            taken.add(part.id)
        parts.append(part)
    return replace(reply, parts=tuple(parts))
