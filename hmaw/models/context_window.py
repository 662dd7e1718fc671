"""How much a model can read."""

import dspy

from hmaw._dspy import model_info
from hmaw.models.local import CONTEXT_TOKENS, LocalEngine

ASSUMED_TOKENS = 32_768  # For a model that DSPy's table does not list.


def context_tokens(lm: dspy.BaseLM) -> int:
    """The most tokens that a request to `lm` may hold."""
    if isinstance(getattr(lm, "engine", None), LocalEngine):
        return CONTEXT_TOKENS
    provider, _, name = lm.model.partition("/")
    listed = model_info(provider if name else "openai", name or provider) or {}
    return listed.get("max_input_tokens") or ASSUMED_TOKENS
