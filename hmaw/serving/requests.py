"""A chat-completions request as a job for the team."""

from typing import Any

import dspy
from pydantic import BaseModel, ConfigDict, Field

from hmaw._util.chat import SYSTEM_ROLES, Line, as_text, read_message
from hmaw._util.text import clip
from hmaw.errors import InputError
from hmaw.inputs import Inputs, from_text
from hmaw.serving.refusals import Refusal
from hmaw.serving.runs import Job
from hmaw.signatures import Signature

_SAMPLING = ("temperature", "top_p", "frequency_penalty", "presence_penalty", "seed")
# These change no answer.
_CACHING = ("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention")
_IGNORED = ("metadata", "parallel_tool_calls", "safety_identifier", "service_tier", "user", *_CACHING)
# Beside null, false and empty, the values that ask for nothing.
_NEUTRAL: dict[str, list[Any]] = {
    "n": [1],
    "tool_choice": ["none", "auto"],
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
    """Any other option is refused, unless it asks for nothing."""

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
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)

    def job(self, signature: Signature, inputs: Inputs) -> Job:
        for option, value in (self.model_extra or {}).items():
            if value and option not in _IGNORED and value not in _NEUTRAL.get(option, ()):
                name = clip(option, 60)
                raise Refusal(400, "unsupported_parameter", f"A team cannot honour {name}. Leave it out.", name)
        try:
            values, briefing = _read([read_message(message, text_only=True) for message in self.messages], signature)
            values = inputs.checked(values)
        except InputError as error:
            raise Refusal.bad(error, "messages") from None
        # Clients send penalties of 0 unasked, and some providers refuse them at any value.
        given = {name: value for name in _SAMPLING if (value := getattr(self, name)) is not None}
        sampling = {name: value for name, value in given.items() if value or not name.endswith("penalty")}
        return Job(values, briefing, sampling, self.max_completion_tokens or self.max_tokens)


def _read(lines: list[Line], signature: Signature) -> tuple[dict[str, Any], str]:
    """The last message is the query. All the others are a briefing for every agent, or fill a `dspy.History`."""
    if strays := [line.role for line in lines if line.role not in (*SYSTEM_ROLES, "user", "assistant")]:
        raise InputError(f"A message's role must be system, developer, user or assistant; got {strays[0][:40]!r}.")
    system = "\n\n".join(line.text for line in lines if line.role in SYSTEM_ROLES and line.text.strip())
    *earlier, last = [line for line in lines if line.role not in SYSTEM_ROLES] or [Line("system", "")]
    if last.role != "user" or not last.text.strip():
        raise InputError("The last message must be the user's, and not empty.")
    fields = {name: field for name, field in signature.input_fields.items() if field.annotation is not dspy.History}
    values = from_text(last.text, fields or signature.input_fields)
    if fields and (history := next((name for name in signature.input_fields if name not in fields), None)):
        names = {"user": next(iter(fields)), "assistant": list(signature.output_fields)[-1]}
        exchanges: list[dict[str, str]] = []
        for line in earlier:
            exchanges += [{}] if line.role == "user" or not exchanges else []
            exchanges[-1][names[line.role]] = line.text
        values, earlier = {history: {"messages": exchanges}} | values, []
    parts = {Earlier.instructions: as_text(earlier), Standing.instructions: system}
    return values, "\n\n".join(f"{heading}\n{text}" for heading, text in parts.items() if text)
