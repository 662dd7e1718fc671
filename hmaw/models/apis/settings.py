"""The settings of a request that hmaw knows by name."""

from typing import Any

from hmaw.errors import InputError, check_count

# These shape a reply. A team file holds no other, because it might be a secret or might redirect a request.
SETTINGS = (
    "api_version",
    "frequency_penalty",
    "logit_bias",
    "max_completion_tokens",
    "max_tokens",
    "min_p",
    "n",
    "presence_penalty",
    "reasoning",
    "reasoning_effort",
    "repetition_penalty",
    "rollout_id",
    "seed",
    "stop",
    "temperature",
    "thinking",
    "top_k",
    "top_p",
    "verbosity",
)
# These say how to reach a model, or hold options that only its provider knows.
CONNECTION = ("api_base", "api_key", "base_url", "cache", "extra_body", "extra_headers", "headers", "timeout")


def check_setting(name: str, value: Any) -> None:
    """Refuse a common setting's wrong value now, rather than in a provider's words."""
    number = isinstance(value, int | float) and not isinstance(value, bool)
    if name in ("temperature", "top_p", "min_p") and not (value is None or (number and value >= 0)):
        raise InputError(f"{name} must be a number of at least 0; got {value!r}.")
    if name == "max_tokens" and value is not None:
        check_count(name, value)
