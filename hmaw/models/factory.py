"""`hmaw.lm`: a model from its name."""

from typing import Any
from urllib.parse import urlsplit

import dspy

from hmaw.errors import InputError
from hmaw.models.local import LocalEngine
from hmaw.models.pace import Rates
from hmaw.models.server import NO_KEY, ServerEngine, ThreadedEngine
from hmaw.models.weights import is_local

RETRIES = 5
LOCAL_DEFAULTS = {"temperature": 0.0, "max_tokens": 256}


def lm(
    name: str = "local",
    *,
    api_base: str | None = None,
    thinking: bool | None = None,
    requests_per_minute: float | None = None,
    tokens_per_minute: float | None = None,
    **settings: Any,
) -> dspy.LM:
    """Make a `dspy.LM`. Nothing is fetched or sent until its first request.

    Args:
        name: "local" for the small embedded model, "local/PATH.gguf" or "local/OWNER/REPO/FILE.gguf" for any other
            GGUF, "provider/model" for whatever DSPy or LiteLLM reaches, or the name that `api_base` knows.
        api_base: The address of an OpenAI-compatible chat-completions server, such as "http://localhost:8000/v1".
            Its key is `api_key`, else `HMAW_API_KEY`, else `OPENAI_API_KEY`.
        thinking: False turns a reasoning model's thinking off. Otherwise the model does as it does by default.
        requests_per_minute: The most that this process sends to the model, retries included.
        tokens_per_minute: The same, in tokens read and written.
        **settings: Passed to `dspy.LM`: `temperature`, `max_tokens`, `cache`, `num_retries`, `timeout` and so on.
    """
    if not isinstance(name, str) or not name.strip() or name.endswith("/"):
        raise InputError(f"A model's name looks like 'local' or 'provider/model'; got {name!r}.")
    settings.setdefault("num_retries", RETRIES)
    rates = Rates(requests_per_minute, tokens_per_minute)
    engine: LocalEngine | ServerEngine
    if is_local(name):
        if api_base is not None:
            raise InputError(f"{name!r} runs in this process and takes no api_base. Name the server's model instead.")
        engine, settings = LocalEngine(name, thinking=thinking is not False), LOCAL_DEFAULTS | settings
    elif api_base is not None:
        connection = {key: settings.pop(key, None) for key in ("api_key", "timeout")}
        engine = ServerEngine(_checked_address(api_base), thinking=thinking is not False, **connection)
    else:
        if thinking is False:
            settings.setdefault("reasoning_effort", "none")
        return rates.set_on(dspy.LM(name, **settings))
    settings.setdefault("model_type", "chat")
    return rates.set_on(dspy.LM(name, engine=engine, async_engine=ThreadedEngine(engine), **settings))


def lm_on(name: str, api_base: str | None, **settings: Any) -> dspy.LM:
    """`lm`, where `api_base` is for every model that a server could offer, which a local one is not."""
    return lm(name, api_base=None if is_local(name) else api_base, **settings)


def with_timeout(model: dspy.BaseLM, seconds: float) -> dspy.BaseLM:
    """A copy that waits so long for a reply. A local model, or one with an engine of the user's, is left as it is."""
    if isinstance(model.engine, ServerEngine):
        engine = model.engine.with_timeout(seconds)
        return model.copy(engine=engine, async_engine=ThreadedEngine(engine))
    return model.copy(timeout=seconds) if isinstance(model.engine, str) else model


def as_lm(model: str | dspy.BaseLM | None) -> dspy.BaseLM | None:
    """Accept a model wherever its name will do."""
    if model is None or isinstance(model, dspy.BaseLM):
        return model
    return lm(model)


def from_state(state: dict[str, Any]) -> dspy.BaseLM | None:
    """The model in a DSPy state file, if `lm` made it. DSPy itself loads such a model only from a trusted file."""
    saved = state.get("engine")
    engine: LocalEngine | ServerEngine
    match saved:
        case {"class": "hmaw.models.local:LocalEngine", "state": options}:
            engine = LocalEngine(**options)
        case {"class": "hmaw.models.server:ServerEngine", "state": options}:
            address = _checked_address(options["api_base"])
            engine = ServerEngine(**options | {"api_key": None if is_on_this_machine(address) else NO_KEY})
        case _:
            return None
    plain = dspy.BaseLM.load_state({key: value for key, value in state.items() if not key.endswith("engine")})
    return plain.copy(engine=engine, async_engine=ThreadedEngine(engine))


def is_on_this_machine(api_base: str) -> bool:
    """A file could name anyone's server, so only such a one gets the user's key unasked."""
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
