"""How an agent's signature becomes a prompt, and a reply becomes its outputs.

DSPy's adapters wrap every field in markup, which costs 130 to 170 tokens a call and which small models get wrong.
This one sends text as text, and asks for JSON only where the outputs are typed.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import dspy
from dspy import lm15
from pydantic import PydanticUserError
from pydantic.fields import FieldInfo

from hmaw._dspy import (
    EngineChunk,
    JSONAdapter,
    Prompt,
    attributes,
    strict_output_model,
)
from hmaw._util.text import to_json, to_text
from hmaw.answers import without_thoughts
from hmaw.answers.outputs import read_outputs
from hmaw.errors import InputError
from hmaw.models.apis.failures import Refused
from hmaw.models.sending.replies import is_cut_by_reasoning, refusal_in
from hmaw.prompting.messages import heading, messages_for, with_placeholders_filled
from hmaw.prompting.protocols import Protocol
from hmaw.signatures import (
    Signature,
    describe,
    describe_outputs,
    description_of,
    extras_of,
    instructions_of,
)

KEYS_HEADING = "Reply with a JSON object that has these keys:"


class PlainAdapter(JSONAdapter):
    """One text output is the reply itself. Any other outputs are one JSON object, under a schema where possible.

    The output named `message`, if there is one, is text for teammates under `protocol`. It may be malformed.
    With `contract=False`, the prompt describes the fields only if there are several outputs.
    With `template`, an input that the instructions have a placeholder for is sent there, and not in the request.
    """

    def __init__(
        self,
        message: str | None = None,
        protocol: Protocol | None = None,
        contract: bool = True,
        template: bool = False,
    ) -> None:
        super().__init__()
        self.is_template = template
        self._message, self._schema, self._contract = message, protocol and protocol.schema, contract

    def format(self, signature: Signature, demos: list[Mapping[str, Any]], inputs: Mapping[str, Any]) -> Prompt:
        # What is constant comes first, so that providers' prefix caches hit.
        instructions, fields = instructions_of(signature), signature.input_fields
        if self.is_template:
            instructions, fields = with_placeholders_filled(instructions, fields, inputs)
        standing, request = messages_for(fields, inputs)
        messages = []
        for demo in demos:
            reply = reply_for(signature, self._with_object(signature, demo))
            if reply and any(name in demo for name in signature.input_fields):
                messages += [*messages_for(signature.input_fields, demo, standing)[1], lm15.Message.assistant(reply)]
        contract = _contract(signature) if self._states_contract(signature) else ()
        system = "\n\n".join(filter(None, [instructions, standing, *contract]))
        return Prompt(system=system or None, messages=(*messages, *request))

    def parse(self, signature: Signature, completion: str) -> dict[str, Any]:
        text = without_thoughts(completion)
        if not text:
            reason = "It is all thoughts, with no answer after them." if completion.strip() else "It holds no answer."
            raise unreadable(signature, completion, reason)
        if is_plain(signature):
            return dict.fromkeys(signature.output_fields, text)
        try:
            return read_outputs(text, signature.output_fields, self._message)
        except ValueError as error:
            raise unreadable(signature, text, str(error)) from None

    def _call_postprocess(self, shown: Signature, signature: Signature, responses: list[lm15.Response]) -> Any:
        for response in responses:
            if refusal := refusal_in(response):
                error = Refused(type(self).__name__, signature, "", refusal)
                error.reason = refusal
                raise error
            if is_cut_by_reasoning(response) and not without_thoughts(response.text or ""):
                raise unreadable(signature, "", "It was cut off: reasoning used up its token limit.")
            if response.finish_reason == "length" and not is_plain(shown):  # Repairing it would invent an answer.
                raise unreadable(signature, response.text or "", "It was cut off.")
        return super()._call_postprocess(shown, signature, responses)

    def _prepare_response_format(self, lm: dspy.BaseLM, lm_kwargs: dict[str, Any], signature: Signature) -> None:
        structured = self._schema if self._message in signature.output_fields else None
        if "response_format" not in lm.supported_params or (is_plain(signature) and not structured):
            return
        schema = _schema_of(signature) if lm.supports_response_schema else None  # type: ignore[arg-type]
        if schema and structured:
            properties = schema["properties"] | {self._message: structured}
            schema = structured if is_plain(signature) else schema | {"properties": properties}
        if not (schema or self._states_contract(signature)):
            return  # Providers allow JSON mode only where the prompt asks for JSON.
        form = {"name": "DSPyProgramOutputs", "schema": schema, "strict": True}
        lm_kwargs["response_format"] = (
            {"type": "json_schema", "json_schema": form} if schema else {"type": "json_object"}
        )

    def _states_contract(self, signature: Signature) -> bool:
        return self._contract or len(signature.output_fields) > 1

    def _with_object(self, signature: Signature, demo: Mapping[str, Any]) -> Mapping[str, Any]:
        """Parse a demonstration's structured message, so that it is shown as an object among the other outputs."""
        if self._schema and self._message and self._message in demo and not is_plain(signature):
            with suppress(TypeError, ValueError):
                return dict(demo.items()) | {self._message: json.loads(demo[self._message])}
        return demo


def unreadable(signature: Signature, reply: str, reason: str) -> dspy.AdapterParseError:
    """Make the error for a reply that cannot be read. Transcripts and reports quote its `reason`."""
    error = dspy.AdapterParseError(PlainAdapter.__name__, signature, reply, reason)
    error.reason = reason
    return error


@lru_cache(maxsize=1024)
def _schema_of(signature: Signature) -> dict[str, Any] | None:
    """Make the outputs' strict JSON schema, if they can have one. DSPy would make it again for every call."""
    try:
        return strict_output_model(signature).model_json_schema()
    except (PydanticUserError, ValueError):
        return None


def settings_for(predictor: dspy.Predict, signature: Signature, plain: PlainAdapter) -> dict[str, Any]:
    """Return the DSPy settings under which to call `predictor`. An adapter that the user configured stays."""
    if dspy.settings.adapter is not None or any(_needs_dspy(field) for field in signature.fields.values()):
        if plain.is_template:
            raise InputError("template=True needs hmaw's adapter: configure no other, and take no dspy.History.")
        return {}
    listeners = [listener for listener in dspy.settings.stream_listeners if listener.predict is predictor]
    if not any(listener.signature_field_name in signature.output_fields for listener in listeners):
        return {"adapter": plain, "send_stream": None} if listeners else {"adapter": plain}
    # A `StreamListener` finds its field by DSPy's XML tags.
    if is_plain(signature):
        stream = _TaggedStream(dspy.settings.send_stream, next(iter(signature.output_fields)))
        return {"adapter": plain, "send_stream": stream}
    return {"adapter": plain, "send_stream": None} if plain.is_template else {}


def is_plain(signature: Signature) -> bool:
    """Whether the signature's only output is text."""
    return [field.annotation for field in signature.output_fields.values()] == [str]


def _needs_dspy(field: FieldInfo) -> bool:
    return field.annotation in (dspy.History, dspy.ToolCalls)


def _contract(signature: Signature) -> Iterator[str]:
    described = {name: description_of(name, field) for name, field in signature.input_fields.items()}
    yield "\n".join(f"{heading(name)} {description}" for name, description in described.items() if description)
    if not is_plain(signature):
        keys = "".join(f"\n- {describe(name, field)}" for name, field in signature.output_fields.items())
        yield KEYS_HEADING + keys
    elif wanted := describe_outputs(signature):
        yield f"Reply with only the {wanted}" + ("" if wanted.endswith(".") else ".")


def reply_for(signature: Signature, demo: Mapping[str, Any]) -> str:
    """Write a demonstration's outputs as the model should have written them."""
    # DSPy shows a chain of thought's `reasoning` to the model under another name.
    sources = {
        name: extras_of(field).get("__dspy_reasoning_field", name) for name, field in signature.output_fields.items()
    }
    outputs = {name: demo[source] for name, source in sources.items() if source in demo}
    if not outputs:
        return ""
    return to_text(*outputs.values()) if is_plain(signature) else json.dumps(to_json(outputs), ensure_ascii=False)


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
