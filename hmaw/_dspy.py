"""The only file that reaches into DSPy's internals, and so the one to read when DSPy is upgraded.

Two uses cannot be moved here. `PlainAdapter` overrides private hooks of DSPy's adapter, and the engines in
`hmaw.models` follow DSPy's protocol for engines.
"""

import traceback
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import dspy
from dspy import lm15
from dspy._vendor.lm15 import serde
from dspy._vendor.lm15.providers.base import HttpResponse
from dspy._vendor.lm15.transports import StdlibTransport
from dspy._vendor.lm15.types import EFFORT_THINKING_BUDGETS as THINKING_BUDGETS
from dspy.adapters.base import Prompt, _plan_signature, prompt_to_openai_messages
from dspy.adapters.json_adapter import _get_structured_outputs_response_format as strict_output_model
from dspy.adapters.types.base_type import parts_from_text
from dspy.adapters.utils import format_field_value
from dspy.clients import requests
from dspy.clients._litellm import get_litellm
from dspy.clients.backend_selection import select_backend
from dspy.clients.cache import Cache
from dspy.clients.call_context import adapter_fallback_scope
from dspy.clients.call_result import CallResult, attributes
from dspy.clients.costs import estimate_cost
from dspy.clients.engines.litellm_errors import litellm_errors
from dspy.clients.engines.lm15_engine import LM15Engine, timeouts_for
from dspy.clients.engines.streaming import EngineChunk
from dspy.clients.lm15_boundary import request_kwargs
from dspy.clients.model_metadata import model_info
from dspy.clients.requests import CLIENT_KEYS, build_request
from dspy.primitives.module import ProgramMeta
from dspy.signatures.field import PYDANTIC_CONSTRAINT_MAP
from dspy.signatures.signature import _default_instructions as default_instructions
from dspy.utils.callback import BaseCallback

__all__ = [
    "CLIENT_KEYS",
    "PYDANTIC_CONSTRAINT_MAP",
    "THINKING_BUDGETS",
    "BaseCallback",
    "Cache",
    "CallResult",
    "EngineChunk",
    "ProgramMeta",
    "Prompt",
    "StdlibTransport",
    "adapter_fallback_scope",
    "attributes",
    "build_request",
    "default_instructions",
    "estimate_cost",
    "format_field_value",
    "get_litellm",
    "litellm_errors",
    "model_info",
    "parts_from_text",
    "request_kwargs",
    "serde",
    "strict_output_model",
    "timeouts_for",
]

LM_LOGGER = "dspy.clients.lm"  # It warns of each reply that is cut off.


def input_keys(example: dspy.Example) -> set[str] | None:
    """Return the fields that `with_inputs` marked, or None if it was never called."""
    return example._input_keys


def is_compiled(module: dspy.Module) -> bool:
    """Whether DSPy's optimisers overlook `module`."""
    return getattr(module, "_compiled", False)


def set_compiled(module: dspy.Module, compiled: bool) -> None:
    module._compiled = compiled


def caches_responses(lm: dspy.BaseLM) -> bool:
    """Whether `lm` lets its replies be reused. DSPy's own dummy models never do."""
    return bool(lm.cache and getattr(lm, "_cache_responses", True))


def is_native(lm: dspy.BaseLM, options: dict[str, Any], request: lm15.Request) -> bool:
    """Whether `request` is sent by an engine that reads DSPy's own types, rather than through LiteLLM."""
    try:
        return not isinstance(lm.engine, str) or select_backend(lm, options, request).native
    except lm15.LM15Error:
        return False  # Sending it raises the same, as DSPy's public error.


def lenient_tools() -> dict[str, Any]:
    """Return the request extension that makes DSPy send tools to OpenAI's Responses with `strict: false`.

    DSPy would hand a request that has it to LiteLLM, so this adds it to the extensions that DSPy's own client takes.
    """
    requests._CANONICAL_EXTENSION_KEYS |= {"openai_responses_compat"}
    return {"openai_responses_compat": {"strict_tools": "include"}}


def error_body(error: dspy.LMError) -> str:
    """Find the HTTP body behind `error`. DSPy keeps only its message, but a frame of the traceback has it all."""
    frames = traceback.walk_tb(error.__cause__.__traceback__ if error.__cause__ else None)
    responses = (frame.f_locals.get("resp") for frame, _ in frames)
    return next((response.text() for response in responses if isinstance(response, HttpResponse)), "")


class ChatEngine(LM15Engine):
    """DSPy's engine, which sends the extension `OWN_MESSAGES` in place of the messages that it would write."""

    OWN_MESSAGES = "own_messages"

    def _target(self, request: lm15.Request, *, streaming: bool = False) -> tuple[Any, lm15.Request]:
        provider, routed = super()._target(request, streaming=streaming)
        extensions = dict(routed.config.extensions or {})
        if self.OWN_MESSAGES in extensions:
            extensions["messages"] = extensions.pop(self.OWN_MESSAGES)
            routed = replace(routed, config=replace(routed.config, extensions=extensions))
        return provider, routed


class HeaderTransport(StdlibTransport):
    """DSPy's HTTP client, with further headers on every request."""

    def __init__(self, headers: Mapping[str, str], timeout: float | None, connections: int) -> None:
        limits = {} if timeout is None else {"read_timeout": timeout, "write_timeout": timeout}
        super().__init__(max_connections=connections, **limits)
        self._extra_headers = dict(headers)

    def stream(self, request: Any) -> Any:
        replaced = {name.lower() for name in self._extra_headers}
        kept = [header for header in request.headers if header[0].lower() not in replaced]
        request.headers = [*kept, *self._extra_headers.items()]
        return super().stream(request)


def chat_messages(
    adapter: dspy.Adapter,
    lm: dspy.BaseLM,
    settings: Mapping[str, Any],
    signature: type[dspy.Signature],
    demos: Sequence[dspy.Example],
    inputs: dict[str, Any],
) -> list[dict[str, Any]]:
    """Return what `adapter` would send, as OpenAI's chat messages."""
    shown = adapter._call_preprocess(lm, dict(settings), signature, inputs)
    return prompt_to_openai_messages(adapter.format(shown, demos, inputs))


class JSONAdapter(dspy.JSONAdapter):
    """DSPy's adapter, but it builds a chain of thought's signature only once."""

    def _call_preprocess(
        self, lm: dspy.BaseLM, lm_kwargs: dict[str, Any], signature: type[dspy.Signature], inputs: dict[str, Any]
    ) -> Any:
        shown = _with_reasoning_renamed(signature)  # type: ignore[arg-type]
        return super()._call_preprocess(lm, lm_kwargs, shown, inputs)


@lru_cache(maxsize=1024)
def _with_reasoning_renamed(signature: type[dspy.Signature]) -> type[dspy.Signature]:
    """Give a chain of thought's `reasoning` the name that the model sees.

    For any adapter but its own, DSPy would build this signature on every call, which costs as much as the call.
    """
    for name in signature.output_fields:
        if (shown := dspy.Reasoning._fallback_field_name(signature, name)) != name:
            signature = _plan_signature(signature, name, shown, None)
            del signature.fields[shown].json_schema_extra["__dspy_reasoning_fallback"]
            signature.delete = cache(signature.delete)  # DSPy deletes the field for a model that reasons by itself.
    return signature


def lineage_of(predictor: dspy.Predict) -> str:
    """Return the id that a predictor shares with its deep copies, and with no other predictor."""
    return predictor.stage
