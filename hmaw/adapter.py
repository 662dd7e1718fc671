"""How an agent's signature becomes a prompt, and a reply becomes its outputs.

DSPy's adapters wrap every field in markup, which costs 130 to 170 tokens a call and which small models get wrong.
This one sends text as text, and asks for JSON only where the outputs are typed.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import dspy
import json_repair
from dspy import lm15
from dspy.adapters.base import Prompt
from dspy.adapters.types.base_type import parts_from_text
from dspy.adapters.utils import format_field_value, parse_value
from dspy.clients.call_result import attributes
from dspy.clients.engines.streaming import EngineChunk
from pydantic.fields import FieldInfo

from hmaw.signatures import (
    Signature,
    choices_of,
    describe,
    describe_outputs,
    description_of,
    extras_of,
    instructions_of,
)
from hmaw.text import normalise, to_json, to_text

# Some chat templates write the opening tag themselves, and then the reply holds only the closing one.
_THOUGHTS = re.compile(r"\A\s*<think>.*?(?:</think>|\Z)|\A(?:(?!<think>).)*?^</think>$", re.DOTALL | re.MULTILINE)


class PlainAdapter(dspy.JSONAdapter):
    """One text output is the reply itself. Any other outputs are one JSON object, under a schema where possible."""

    def format(self, signature: Signature, demos: list[Mapping[str, Any]], inputs: Mapping[str, Any]) -> Prompt:
        # What is constant comes first, so that providers' prefix caches hit.
        messages = []
        for demo in demos:
            if (reply := _reply(signature, demo)) and any(name in demo for name in signature.input_fields):
                messages += [_request(signature, demo), lm15.Message.assistant(reply)]
        system = "\n\n".join(filter(None, [instructions_of(signature), *_contract(signature)]))
        return Prompt(system=system or None, messages=(*messages, _request(signature, inputs)))

    def parse(self, signature: Signature, completion: str) -> dict[str, Any]:
        text = _THOUGHTS.sub("", completion).strip()
        name, field = next(iter(signature.output_fields.items()))
        if not text:
            raise dspy.AdapterParseError(type(self).__name__, signature, completion, "The reply holds no answer.")
        if is_plain(signature):
            return {name: text}
        try:
            return super().parse(signature, text)
        except dspy.AdapterParseError as error:
            if len(signature.output_fields) > 1:
                raise
            try:
                return {name: read_value(_unwrapped(text, name), field)}
            except ValueError:
                raise error from None

    def _call_postprocess(self, shown: Signature, signature: Signature, responses: list[lm15.Response]) -> Any:
        for response in responses:
            if response.finish_reason == "length" and not is_plain(shown):  # Repairing it would invent an answer.
                raise dspy.AdapterParseError(type(self).__name__, signature, response.text or "", "It was cut off.")
        return super()._call_postprocess(shown, signature, responses)

    def _prepare_response_format(self, lm: dspy.BaseLM, lm_kwargs: dict[str, Any], signature: Signature) -> None:
        if not is_plain(signature):
            super()._prepare_response_format(lm, lm_kwargs, signature)


def settings_for(predictor: dspy.Predict) -> dict[str, Any]:
    """The DSPy settings under which to call `predictor`. An adapter that the user configured is left in charge."""
    signature = predictor.signature
    if dspy.settings.adapter is not None or any(_needs_dspy(field) for field in signature.fields.values()):
        return {}
    if not any(listener.predict is predictor for listener in dspy.settings.stream_listeners):
        return {"adapter": PlainAdapter()}
    # A `StreamListener` finds its field by DSPy's XML tags.
    if is_plain(signature):
        stream = _TaggedStream(dspy.settings.send_stream, next(iter(signature.output_fields)))
        return {"adapter": PlainAdapter(), "send_stream": stream}
    return {}


def is_plain(signature: Signature) -> bool:
    """Whether the signature's only output is text."""
    return [field.annotation for field in signature.output_fields.values()] == [str]


def _needs_dspy(field: FieldInfo) -> bool:
    return field.annotation in (dspy.History, dspy.ToolCalls)


def _contract(signature: Signature) -> Iterator[str]:
    described = {name: description_of(name, field) for name, field in signature.input_fields.items()}
    yield "\n".join(f"{_heading(name)} {description}" for name, description in described.items() if description)
    if not is_plain(signature):
        keys = "".join(f"\n- {describe(name, field)}" for name, field in signature.output_fields.items())
        yield f"Reply with a JSON object that has these keys:{keys}"
    elif wanted := describe_outputs(signature):
        yield f"Reply with only the {wanted}" + ("" if wanted.endswith(".") else ".")


def _heading(name: str) -> str:
    return f"{name.replace('_', ' ').strip().capitalize()}:"


def _request(signature: Signature, values: Mapping[str, Any]) -> lm15.Message:
    """A lone input as it is; several under headings. Only typed values, such as images, may become other parts."""
    parts: list[Any] = []
    for name, field in signature.input_fields.items():
        if (value := values.get(name)) is None:
            continue
        if len(signature.input_fields) > 1:
            parts.append(lm15.TextPart(("\n\n" if parts else "") + f"{_heading(name)}\n"))
        text = format_field_value(field, value)
        parts += parts_from_text(text) if _holds_media(value) else [lm15.TextPart(text)]
    if all(isinstance(part, lm15.TextPart) for part in parts):
        return lm15.Message.user("".join(part.text for part in parts))
    return lm15.Message.user(tuple(parts))


def _holds_media(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_media, value))
    return bool(dspy.Type.extract_custom_type_from_annotation(type(value)))


def _reply(signature: Signature, demo: Mapping[str, Any]) -> str:
    """A demonstration's outputs as the model should have written them."""
    # DSPy shows a chain of thought's `reasoning` to the model under another name.
    sources = {
        name: extras_of(field).get("__dspy_reasoning_field", name) for name, field in signature.output_fields.items()
    }
    outputs = {name: demo[source] for name, source in sources.items() if source in demo}
    if not outputs:
        return ""
    return to_text(*outputs.values()) if is_plain(signature) else json.dumps(to_json(outputs), ensure_ascii=False)


def _unwrapped(text: str, name: str) -> str:
    """The value of `name` as text, where `text` is a JSON object that has it: 1 will do for the label "1"."""
    data = json_repair.loads(text)
    return to_text(data[name]) if isinstance(data, dict) and name in data else text


def read_value(text: str, field: FieldInfo) -> Any:
    """Read a typed value from bare text, as from a model that left out the JSON object around it."""
    if text in choices_of(field):
        return parse_value(text, field.annotation)
    matches = [choice for choice in choices_of(field) if normalise(choice) == normalise(text)]
    return parse_value(matches[0] if len(matches) == 1 else text, field.annotation)


class _TaggedStream:
    """Puts a field's XML tags around a plain reply as it streams, so that the request itself need not change."""

    def __init__(self, stream: Any, field: str) -> None:
        self._stream, self._field, self._open = stream, field, False

    async def send(self, item: Any) -> None:
        if isinstance(item, EngineChunk):
            if not self._open:
                await self._send_text(item, f"<{self._field}>\n")
            self._open = item.choices[0].finish_reason is None
            if not self._open:
                await self._send_text(item, f"\n</{self._field}>")
        await self._stream.send(item)

    async def _send_text(self, like: EngineChunk, text: str) -> None:
        choice = attributes({"index": 0, "delta": {"content": text}, "finish_reason": None})
        await self._stream.send(EngineChunk(like, choices=[choice]))
