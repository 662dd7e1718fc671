"""Tell which server answers a model's requests."""

import os
from typing import Any

import dspy


def server_of(lm: dspy.BaseLM | None, options: dict[str, Any] | None = None) -> list[Any]:
    """Identify the model that answers `lm`'s requests, and its server. Stored keys hash this."""
    if lm is None:
        return []
    settings = lm.kwargs | (options or {})
    if isinstance(lm.engine, str):
        server = [settings.get("api_base"), settings.get("base_url"), *provider_address(lm.model)]
    else:
        engine = lm.engine or lm.async_engine
        server = [getattr(engine, "cache_namespace", f"{type(engine).__module__}.{type(engine).__qualname__}")]
    return [lm.model, lm.model_type, *server]


def provider_address(model: str) -> list[str | None]:
    """Return the addresses that the environment sets for the provider of "provider/model"."""
    provider = model.partition("/")[0].upper()
    return [os.environ.get(f"{provider}_API_BASE"), os.environ.get(f"{provider}_BASE_URL")]
