"""Read a chat-completions request as a query for the team."""

from typing import Annotated, Any, get_args

import dspy
from pydantic import BaseModel, ConfigDict, Field

from hmaw._util.text import clip
from hmaw.chat.conversation import Conversation, conversation_input
from hmaw.chat.formats import image_url
from hmaw.chat.lines import SYSTEM_ROLES, Line, as_text, read_message
from hmaw.errors import InputError
from hmaw.inputs import Inputs, from_text
from hmaw.serving.errors import ApiError
from hmaw.serving.runner import TeamQuery
from hmaw.signatures import Signature, is_required

_SAMPLING = ("temperature", "top_p", "frequency_penalty", "presence_penalty", "seed")
_CACHING = ("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention")
_TOOLS = ("tools", "functions", "parallel_tool_calls")  # Only a team that takes a conversation calls them.
# These options change no answer.
_IGNORED = ("metadata", "safety_identifier", "service_tier", "store", "user", *_CACHING, *_TOOLS)
# Values that ask for nothing, as null, false and empty do.
_NEUTRAL: dict[str, list[Any]] = {
    "n": [1],
    "tool_choice": ["none", "auto"],
    "function_call": ["none", "auto"],
    "response_format": [{"type": "text"}],
    "modalities": [["text"]],
}


class Standing(dspy.Signature):
    """The answer must follow these instructions, from the application:"""


class Earlier(dspy.Signature):
    """The request is the user's latest message. This conversation came before it:"""


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    """OpenAI's request. An option that is not listed here is refused, unless it would change nothing."""

    model_config = ConfigDict(extra="allow")

    messages: list[dict[str, Any]] = Field(min_length=1, examples=[[{"role": "user", "content": "Hello!"}]])
    model: str | None = Field(None, description="Any name will do: this server has one team.")
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    seed: int | None = None
    stop: str | Annotated[list[str], Field(max_length=16)] | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)

    def query(self, signature: Signature, inputs: Inputs) -> TeamQuery:
        for option, value in (self.model_extra or {}).items():
            if value and option not in _IGNORED and value not in _NEUTRAL.get(option, ()):
                name = clip(option, 60)
                raise ApiError(400, "unsupported_parameter", f"A team cannot honour {name}. Leave it out.", name)
        conversation, briefing = conversation_input(signature), ""
        try:
            if conversation:
                values = self._with_conversation(conversation, signature)
            else:
                messages, images = _without_images(self.messages, signature)
                lines = [read_message(message, text_only=True) for message in messages]
                values, briefing = _read(lines, signature, images)
            values = inputs.checked(values)
        except InputError as error:
            raise ApiError(400, "invalid_value", str(error), "messages") from None
        # Clients send penalties of 0 unasked, and some providers refuse them at any value.
        given = {name: value for name in _SAMPLING if (value := getattr(self, name)) is not None}
        sampling = {name: value for name, value in given.items() if value or not name.endswith("penalty")}
        stop = tuple(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop or ()))
        offers_tools = bool(conversation and values[conversation].tools)
        limit = self.max_completion_tokens or self.max_tokens
        return TeamQuery(values, briefing, sampling, limit, stop, offers_tools=offers_tools, messages=self.messages)

    def _with_conversation(self, name: str, signature: Signature) -> dict[str, Any]:
        """Pass on the messages and the tools unchanged. Other inputs, such as a template's, come from `metadata`."""
        extra = self.model_extra or {}
        metadata = extra["metadata"] if isinstance(extra.get("metadata"), dict) else {}
        others = {key: field for key, field in signature.input_fields.items() if key != name}
        if missing := [key for key, field in others.items() if is_required(field) and key not in metadata]:
            raise ApiError(400, "invalid_value", f"This team needs {missing[0]}. Send it in metadata.", "metadata")
        tools = () if extra.get("tool_choice") == "none" else extra.get("tools") or ()
        return {name: Conversation.of(self.messages, tools)} | {key: metadata[key] for key in others if key in metadata}


def _without_images(messages: list[dict[str, Any]], signature: Signature) -> tuple[list[Any], dict[str, Any]]:
    """Take the images out of the messages. Those of the latest message with any fill the image inputs, in order.

    For a team that takes no image, the messages are left as they are.
    """
    fields = {name: field for name, field in signature.input_fields.items() if _takes_images(field.annotation)}
    if not fields:
        return messages, {}
    texts = []
    images: list[dspy.Image] = []
    for message in messages:
        if isinstance(parts := message.get("content"), list):
            images = [dspy.Image(image_url(part)) for part in parts if _is_image(part)] or images
            message = message | {"content": [part for part in parts if not _is_image(part)]}
        texts.append(message)
    values: dict[str, Any] = {}
    for name, field in fields.items():
        if images and list[dspy.Image] in (field.annotation, *get_args(field.annotation)):
            values[name], images = images, []
        elif images:
            values[name] = images.pop(0)
    if images:
        raise InputError(f"This team takes an image for each of {', '.join(fields)}, and the message has more.")
    return texts, values


def _takes_images(annotation: Any) -> bool:
    return annotation is dspy.Image or any(map(_takes_images, get_args(annotation)))


def _is_image(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "image_url"


def _read(lines: list[Line], signature: Signature, images: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """Return the inputs and the briefing. The last message is the query, and the rest are briefing or history."""
    if strays := [line.role for line in lines if line.role not in (*SYSTEM_ROLES, "user", "assistant")]:
        raise InputError(f"A message's role must be system, developer, user or assistant; got {strays[0][:40]!r}.")
    system = "\n\n".join(line.text for line in lines if line.role in SYSTEM_ROLES and line.text.strip())
    *earlier, last = [line for line in lines if line.role not in SYSTEM_ROLES] or [Line("system", "")]
    if last.role != "user" or not (last.text.strip() or images):
        raise InputError("The last message must be the user's, and not empty.")
    fields = {name: field for name, field in signature.input_fields.items() if field.annotation is not dspy.History}
    history = next((name for name in signature.input_fields if name not in fields), None)
    fields = {name: field for name, field in fields.items() if name not in images}
    values = images | (from_text(last.text, fields or signature.input_fields) if fields or not images else {})
    if fields and history:
        names = {"user": next(iter(fields)), "assistant": list(signature.output_fields)[-1]}
        exchanges: list[dict[str, str]] = []
        for line in earlier:
            exchanges += [{}] if line.role == "user" or not exchanges else []
            exchanges[-1][names[line.role]] = line.text
        values, earlier = {history: {"messages": exchanges}} | values, []
    parts = {Earlier.instructions: as_text(earlier), Standing.instructions: system}
    return values, "\n\n".join(f"{heading}\n{text}" for heading, text in parts.items() if text)
