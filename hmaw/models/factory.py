"""`hmaw.lm`: a model from its name."""

from typing import Any
from urllib.parse import urlsplit

import dspy

from hmaw.errors import InputError
from hmaw.models.apis.providers import CHAT_SERVERS, SERVER, Provider, first_set, provider_of
from hmaw.models.apis.settings import CONNECTION, SETTINGS
from hmaw.models.embedded.weights import is_local
from hmaw.models.local import LocalEngine
from hmaw.models.pace import Rates
from hmaw.models.prices import Price
from hmaw.models.server import NO_KEY, ServerEngine, ThreadedEngine

RETRIES = 5
_DSPY_LM = "dspy.clients.lm.LM"
LOCAL_DEFAULTS = {"temperature": 0.0, "max_tokens": 256}
# Any other setting, such as Ollama's `num_ctx`, needs the provider's own protocol, which LiteLLM speaks.
_SERVER_SETTINGS = {*SETTINGS, *CONNECTION, "num_retries", "logprobs", "top_logprobs"} - {"base_url", "api_version"}


def lm(
    name: str = "local",
    *,
    api_base: str | None = None,
    thinking: bool | dict[str, Any] | None = None,
    requests_per_minute: float | None = None,
    tokens_per_minute: float | None = None,
    max_outage: float | None = None,
    price: tuple[float, float] | None = None,
    **settings: Any,
) -> dspy.LM:
    """Make a `dspy.LM`. Nothing is fetched or sent until its first request.

    Args:
        name: "local" for the small embedded model, "local/PATH.gguf" or "local/OWNER/REPO/FILE.gguf" for any other
            GGUF, "provider/model" for whatever DSPy or LiteLLM reaches, or the name that `api_base` knows.
        api_base: The address of an OpenAI-compatible chat-completions server, such as "http://localhost:8000/v1", or
            of a gateway to the provider in `name`. Its key is `api_key`, else `HMAW_API_KEY`, else `OPENAI_API_KEY`.
        thinking: False turns a reasoning model's thinking off, or as low as it goes. A dictionary is the provider's
            own `thinking` object. Otherwise the model does as it does by default.
        requests_per_minute: The most that this process sends to the model, retries included.
        tokens_per_minute: The same, in tokens read and written.
        max_outage: The seconds for which a request waits for a failing server, once its retries are spent.
        price: US dollars for a million tokens in, and for a million out, in place of the list price.
        **settings: Passed to `dspy.LM`: `temperature`, `max_tokens`, `cache`, `num_retries`, `timeout` and so on.
    """
    if not isinstance(name, str) or not name.strip() or name.endswith("/"):
        raise InputError(f"A model's name looks like 'local' or 'provider/model'; got {name!r}.")
    settings.setdefault("num_retries", RETRIES)
    if isinstance(thinking, dict):
        settings["thinking"] = thinking
    rates = Rates(requests_per_minute, tokens_per_minute, max_outage)
    model = rates.set_on(_reach(name, api_base, thinking is not False, settings))
    return model if price is None else Price.of(price).set_on(model)


def _reach(name: str, api_base: str | None, thinks: bool, settings: dict[str, Any]) -> dspy.LM:
    provider = provider_of(name)
    engine: LocalEngine | ServerEngine
    if is_local(name):
        if api_base is not None:
            raise InputError(f"{name!r} runs in this process and takes no api_base. Name the server's model instead.")
        engine, settings = LocalEngine(name, thinking=thinks), LOCAL_DEFAULTS | settings
    elif api_base is not None and "api_version" not in settings:
        engine = _server(_checked_address(api_base), provider, thinks, settings)
    elif provider and provider.default_base and settings.keys() <= _SERVER_SETTINGS:
        engine = _server(_checked_address(provider.base() or ""), provider, thinks, settings, is_default=True)
    else:
        if api_base is not None:
            settings["api_base"] = _checked_address(api_base)
            settings.setdefault("model_type", "chat")  # A dated version of Azure's API may lack Responses.
            if key := first_set("HMAW_API_KEY"):
                settings.setdefault("api_key", key)
        if not thinks:
            settings.setdefault("reasoning_effort", "none")
        return dspy_lm(name, **settings)
    settings.setdefault("model_type", "chat")
    return dspy_lm(name, engine=engine, async_engine=ThreadedEngine(engine), **settings)


def _server(
    address: str, provider: Provider | None, thinks: bool, settings: dict[str, Any], *, is_default: bool = False
) -> ServerEngine:
    """Make the engine for a server, and remove the connection's settings from `settings`."""
    if "thinking" in settings:  # DSPy would refuse it as another server's spelling.
        settings["extra_body"] = {"thinking": settings.pop("thinking"), **settings.get("extra_body", {})}
    own = provider.key_variables if provider else ()
    if is_default:
        variables = own
    elif provider in CHAT_SERVERS:
        variables = ("HMAW_API_KEY", *own, *SERVER.key_variables)
    else:
        variables = (*SERVER.key_variables, *own)
    return ServerEngine(
        address,
        thinking=thinks,
        api_key=settings.pop("api_key", None),
        timeout=settings.pop("timeout", None),
        headers=(settings.pop("headers", None) or {}) | (settings.pop("extra_headers", None) or {}),
        key_variables=variables,
        is_default=is_default,
    )


def dspy_lm(name: str, **settings: Any) -> dspy.LM:
    """Make a `dspy.LM` that accepts a temperature or a low token limit even for OpenAI's reasoning models.

    Each request is fitted to its model instead.
    """
    held: dict[str, Any] = {key: settings.pop(key) for key in ("temperature", "max_tokens") if key in settings}
    model = dspy.LM(name, **settings)
    if "max_tokens" in held and "max_tokens" not in model.kwargs:  # DSPy's own spelling, for those models.
        held["max_completion_tokens"] = held.pop("max_tokens")
    model.kwargs |= held
    return model


def lm_on(name: str, api_base: str | None, **settings: Any) -> dspy.LM:
    """Call `lm`, ignoring `api_base` for a local model."""
    return lm(name, api_base=None if is_local(name) else api_base, **settings)


def with_timeout(model: dspy.BaseLM, seconds: float) -> dspy.BaseLM:
    """Return a copy with this timeout. A local model, or one with the user's own engine, is left as it is."""
    if isinstance(model.engine, ServerEngine):
        engine = model.engine.with_timeout(seconds)
        return model.copy(engine=engine, async_engine=ThreadedEngine(engine))
    return model.copy(timeout=seconds) if isinstance(model.engine, str) else model


def as_lm(model: str | dspy.BaseLM | None) -> dspy.BaseLM | None:
    """Turn a model's name into a model. A model or None is returned as it is."""
    if model is None or isinstance(model, dspy.BaseLM):
        return model
    return lm(model)


def from_state(state: dict[str, Any]) -> dspy.BaseLM | None:
    """Rebuild a model that `lm` made from a DSPy state file. DSPy itself does that only for a trusted file."""
    saved = state.get("engine")
    engine: LocalEngine | ServerEngine
    match saved:
        case {"class": "hmaw.models.local:LocalEngine", "state": options}:
            engine = LocalEngine(**options)
        case {"class": "hmaw.models.server:ServerEngine", "state": options}:
            address = _checked_address(options["api_base"])
            engine = ServerEngine(**options | {"api_key": None if is_on_this_machine(address) else NO_KEY})
        case None | str() if not state.keys() & {"api_base", "base_url", "model_list"}:
            return _from_plain_state(state) if state.get("_dspy_lm_class", _DSPY_LM) == _DSPY_LM else None
        case _:
            return None
    plain = _from_plain_state({key: value for key, value in state.items() if not key.endswith("engine")})
    return plain.copy(engine=engine, async_engine=ThreadedEngine(engine))


def _from_plain_state(state: dict[str, Any]) -> dspy.BaseLM:
    """Load a saved `dspy.LM`, accepting the same settings as `dspy_lm`."""
    held = ("temperature", "max_tokens", "max_completion_tokens")
    model = dspy.BaseLM.load_state({key: value for key, value in state.items() if key not in held})
    limit = "max_tokens" if "max_tokens" in model.kwargs else "max_completion_tokens"
    model.kwargs |= {"temperature": state.get("temperature"), limit: state.get("max_tokens") or state.get(held[2])}
    return model


def is_on_this_machine(api_base: str) -> bool:
    """Whether the address is loopback. A file could name anyone's server, so no other gets the key unasked."""
    return urlsplit(api_base).hostname in ("localhost", "127.0.0.1", "::1")


def _checked_address(api_base: str) -> str:
    try:
        parts = urlsplit(api_base)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise InputError(f"api_base must be an address such as http://localhost:8000/v1; got {api_base!r}.")
    if parts.username or parts.password or parts.query:
        raise InputError("api_base must hold no password and no query. Put the key in HMAW_API_KEY.")
    return api_base.rstrip("/").removesuffix("/chat/completions")
