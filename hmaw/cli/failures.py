"""Errors and warnings as one or two lines that name the cause and the remedy."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from hmaw._util.redaction import redact
from hmaw.errors import HmawError, InputError

FAILED, BAD_INPUT, NOT_ACCEPTED, INTERRUPTED = 1, 2, 3, 130

_SET_KEY = "Set the provider's key, such as OPENAI_API_KEY, or HMAW_API_KEY for --api-base."
_CHECK_MODEL = "Check --model: local, provider/model, or a name that --api-base knows."
# By DSPy's class, the more specific first: what happened, the remedy, and the exit code.
_MODEL_FAILURES = {
    "LMAuthError": ("The key was rejected", f"{_SET_KEY} A team file's server gets it only if --api-base names it.", 1),
    "LMNotConfiguredError": ("There is no key", _SET_KEY, 2),
    "LMBillingError": ("The provider refused to bill", "Check the account's credit.", 1),
    "LMRateLimitError": ("The rate limit outlasted every retry", "Set --requests-per-minute, or try later.", 1),
    "LMTransportError": ("The server could not be reached", "Check --api-base, and that the server is up.", 1),
    "LMTimeoutError": ("The server timed out", "Raise --request-timeout, or lower --concurrency.", 1),
    "LMServerError": ("The server kept failing", "Try later, or look at its log.", 1),
    "ContextWindowExceededError": ("The prompt is too long", "Shorten the input, or use another model.", 1),
    "LMUnsupportedModelError": (
        "Not found",
        "Check that name in --model or the like, and that any --api-base ends as its server expects: /v1.",
        1,
    ),
    "LMConfigurationError": ("The settings are wrong", _CHECK_MODEL, 2),
    "LMError": ("The request failed", "Check that model's name and address, and that it accepts these settings.", 1),
}


def report(error: Exception) -> int:
    """Print `error`, and return the exit code for it."""
    message, code = _explain(error)
    _print(f"Error: {message}")
    return code


@contextmanager
def brief_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _print(f"Warning: {message}")
        yield


def _explain(error: Exception) -> tuple[str, int]:
    from hmaw.requirements import remedy_for

    if isinstance(error, typer.TyperException):
        return f"{error.format_message()}\nAdd --help to see the options.", BAD_INPUT
    if remedy := remedy_for(error):
        return remedy, FAILED
    if isinstance(error, HmawError):
        return str(error), BAD_INPUT if isinstance(error, InputError) else FAILED
    if isinstance(error, OSError):
        return f"{error}. Check the disk and its permissions.", FAILED

    import dspy

    from hmaw._util.text import clip
    from hmaw.models.apis.failures import Refused
    from hmaw.models.apis.providers import provider_of
    from hmaw.turns.turn import describe_failure

    if isinstance(error, Refused):
        return f"{error.reason}\nTry another model.", FAILED
    if isinstance(error, dspy.AdapterParseError):
        return f"{describe_failure(error)}\nTry a stronger model, a higher --max-tokens, or --no-thinking.", FAILED
    for kind, (cause, remedy, code) in _MODEL_FAILURES.items():
        if isinstance(error, getattr(dspy, kind)):
            if (provider := provider_of(error.model or "")) and provider.key_variables:
                remedy = remedy.replace("OPENAI_API_KEY", provider.key_variables[0])
            detail = clip(redact(error.message).strip().partition("\n")[0], 240)
            return f"{cause} for {error.model}: {detail}\n{remedy}", code
    return f"{describe_failure(error)}\nSet HMAW_DEBUG=1 to see where.", FAILED


def _print(message: str) -> None:
    from hmaw._util.text import printable

    print(printable(message), file=sys.stderr)
