"""The only file that reaches into DSPy's internals, and so the one to read when DSPy is upgraded.

Two uses cannot be moved here. `PlainAdapter` overrides private hooks of DSPy's adapter, and the engines in
`hmaw.models` follow DSPy's protocol for engines.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import dspy
from dspy._vendor.lm15 import serde
from dspy._vendor.lm15.transports import StdlibTransport
from dspy.adapters.base import Prompt, prompt_to_openai_messages
from dspy.adapters.json_adapter import _get_structured_outputs_response_format as strict_output_model
from dspy.adapters.types.base_type import parts_from_text
from dspy.adapters.utils import format_field_value, parse_value
from dspy.clients.cache import Cache
from dspy.clients.call_context import adapter_fallback_scope
from dspy.clients.call_result import CallResult, attributes
from dspy.clients.costs import estimate_cost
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
    "BaseCallback",
    "Cache",
    "CallResult",
    "EngineChunk",
    "LM15Engine",
    "ProgramMeta",
    "Prompt",
    "StdlibTransport",
    "adapter_fallback_scope",
    "attributes",
    "build_request",
    "default_instructions",
    "estimate_cost",
    "format_field_value",
    "model_info",
    "parse_value",
    "parts_from_text",
    "request_kwargs",
    "serde",
    "strict_output_model",
    "timeouts_for",
]

LM_LOGGER = "dspy.clients.lm"  # It warns of each reply that is cut off.


def input_keys(example: dspy.Example) -> set[str] | None:
    """The fields that `with_inputs` marked, if it was called."""
    return example._input_keys


def is_compiled(module: dspy.Module) -> bool:
    """Whether DSPy's optimisers overlook `module`."""
    return module._compiled


def set_compiled(module: dspy.Module, compiled: bool) -> None:
    module._compiled = compiled


def caches_responses(lm: dspy.BaseLM) -> bool:
    """Whether `lm` lets its replies be reused. DSPy's own dummy models never do."""
    return bool(lm.cache and getattr(lm, "_cache_responses", True))


def chat_messages(
    adapter: dspy.Adapter,
    lm: dspy.BaseLM,
    settings: Mapping[str, Any],
    signature: type[dspy.Signature],
    demos: Sequence[dspy.Example],
    inputs: dict[str, Any],
) -> list[dict[str, Any]]:
    """What `adapter` would send, as OpenAI's chat messages."""
    shown = adapter._call_preprocess(lm, dict(settings), signature, inputs)
    return prompt_to_openai_messages(adapter.format(shown, demos, inputs))
