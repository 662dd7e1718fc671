"""Models as data: a name, an address and generation settings, but never a key or a header."""

import warnings
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import dspy

from hmaw._util.redaction import is_secret
from hmaw._util.text import to_json
from hmaw.errors import InputError
from hmaw.models import factory
from hmaw.models.apis.settings import SETTINGS
from hmaw.models.gated import ungated
from hmaw.models.local import LocalEngine
from hmaw.models.server import NO_KEY, ServerEngine, own_address
from hmaw.teamfile.schema import Api, ModelRecord


def may_be_secret(name: str, value: Any) -> bool:
    """Whether a team's argument is about reaching a server, and so may hold a key."""
    if _is_kept(name, value):
        return False
    named_so = name in ("api_base", "base_url", "extra_query", "extra_body") or is_secret(name)
    return named_so and isinstance(value, str | Mapping)


def _is_kept(name: str, value: Any) -> bool:
    return name in SETTINGS or (name == "extra_body" and isinstance(value, Mapping) and _is_harmless(value))


def _is_harmless(value: Any) -> bool:
    """Whether its only text is in known settings. A number or a boolean cannot be a key or an address."""
    if isinstance(value, Mapping):
        return all(name in SETTINGS or _is_harmless(item) for name, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_harmless, value))
    return value is None or isinstance(value, int | float)


def write_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    given = {key: value for key, value in settings.items() if value is not None}
    kept = {key: to_json(value) for key, value in given.items() if _is_kept(key, value)}
    if "extra_body" in given and "extra_body" not in kept:
        raise InputError(
            "A team file cannot hold an agent's extra_body that has text, which may be a secret. "
            "Give it to the agent's model instead: hmaw.lm(..., extra_body=...)."
        )
    expected = (*kept, "api_base", "base_url", "cache", "timeout")
    if missed := [key for key in given if key not in expected and not is_secret(key)]:
        warnings.warn(f"A team file does not keep the setting {', '.join(missed)}. Set it after loading.", stacklevel=2)
    return kept


def read_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := [key for key, value in settings.items() if not _is_kept(key, value)]:
        raise InputError(f"A team file may not hold the setting {unknown[0]!r}. Remove it.")
    return dict(settings)


def write_model(lm: dspy.BaseLM) -> ModelRecord:
    lm = ungated(lm)
    engine = lm.engine
    api: Api
    if isinstance(engine, LocalEngine | ServerEngine):
        api, thinking = "hmaw", None if engine.thinking else False
    elif type(lm) is dspy.LM and isinstance(engine, str):
        api, thinking = lm.model_type, None
    else:
        return ModelRecord(name=lm.model, api="custom")
    if address := own_address(lm):
        parts = urlsplit(address)
        address = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()
    settings = dict(lm.kwargs)
    if api == "hmaw" and list(settings.get("extra_body") or ()) == ["thinking"]:  # As `hmaw.lm` passes that on.
        settings |= settings.pop("extra_body")
    record = ModelRecord(name=lm.model, api=api, api_base=address, thinking=thinking)
    if settings.get("extra_body") and not _is_kept("extra_body", settings["extra_body"]):
        record.withheld = ["extra_body"]
        del settings["extra_body"]
    record.settings = write_settings(settings)
    return record


def withheld_settings(record: ModelRecord, lm: dspy.BaseLM) -> dict[str, Any]:
    """Return the settings of `lm` that its `record` names but does not hold."""
    return {name: lm.kwargs[name] for name in record.withheld or ()}


def record_for(name: str, api_base: str | None) -> ModelRecord:
    """Return the record of the model that `hmaw.lm` makes from a name and an address."""
    return write_model(factory.lm_on(name, api_base))


def read_model(record: ModelRecord, trusted_base: str | None, **withheld: Any) -> dspy.BaseLM:
    if record.api == "custom":
        raise InputError(f"It uses a custom model. Pass models={{{record.name!r}: your_model}} to hmaw.load.")
    if missing := [name for name in record.withheld or () if name not in withheld]:
        raise InputError(
            f"Its model {record.name} had {missing[0]} with text, which may be a secret and was not saved. Pass "
            f"models={{{record.name!r}: your_model}} to hmaw.load. For a command, give that as --team MODULE:team."
        )
    settings = read_settings(record.settings) | withheld
    if record.api_base:
        settings["api_base"] = record.api_base
        is_named_by_caller = record.api_base.rstrip("/") == (trusted_base or "").rstrip("/")
        if not (is_named_by_caller or factory.is_on_this_machine(record.api_base)):
            settings["api_key"] = NO_KEY
    if "max_completion_tokens" in settings:  # DSPy's own spelling of `max_tokens`, for reasoning models.
        settings["max_tokens"] = settings.pop("max_completion_tokens")
    if record.api == "hmaw":
        settings.setdefault("thinking", record.thinking)
        return factory.lm(record.name, **settings)
    return factory.dspy_lm(record.name, model_type=record.api, num_retries=factory.RETRIES, **settings)
