"""How much a model can read."""

from contextlib import suppress

import dspy

from hmaw.models.apis.catalog import look_up
from hmaw.models.apis.providers import OLLAMA_TOKENS, first_set, served_name
from hmaw.models.fitting.route import route_of
from hmaw.models.limits.interception import INTERCEPTOR
from hmaw.models.local import CONTEXT_TOKENS, LocalEngine
from hmaw.models.server import ServerEngine

ASSUMED_TOKENS = 32_768  # For a model that DSPy's table does not list.


def context_tokens(lm: dspy.BaseLM) -> int:
    """The most tokens that a request to `lm` may hold."""
    if isinstance(lm.engine, LocalEngine):
        return CONTEXT_TOKENS
    route = route_of(lm)
    if route.is_ollama and not lm.model.endswith("cloud"):  # The server sets it, whatever the model could read.
        route.context_tokens = route.context_tokens or _loaded_context(lm)
        return (not route.is_server and lm.kwargs.get("num_ctx")) or route.context_tokens or _default_context()
    entry = route.entry if route.is_remote else look_up(lm.model)
    return entry.facts.get("max_input_tokens") or ASSUMED_TOKENS


def _loaded_context(lm: dspy.BaseLM) -> int | None:
    """Ask Ollama for the context that it has given the model. It says so only while the model is loaded."""
    import httpx

    if not isinstance(lm.engine, ServerEngine) or INTERCEPTOR.get():
        return None
    name = served_name(lm.model)
    with suppress(httpx.HTTPError, ValueError, LookupError, TypeError):
        running = httpx.get(f"{lm.engine.api_base.removesuffix('/v1')}/api/ps", timeout=2).json()["models"]
        return next((int(it["context_length"]) for it in running if it["name"] in (name, f"{name}:latest")), None)
    return None


def _default_context() -> int:
    setting = first_set("OLLAMA_CONTEXT_LENGTH") or ""
    return (int(setting) if setting.isdecimal() else 0) or OLLAMA_TOKENS
