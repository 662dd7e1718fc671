"""What a model's failure means, and which failures a run can outlive."""

import dspy
from dspy import lm15

from hmaw._dspy import error_body
from hmaw._util.redaction import redact
from hmaw.models.apis.providers import FILTERED, NO_CREDIT, NO_HOST_FOR_PART, OVERFLOW, RATE_LIMITED, RETRY_DELAY

NOT_SERVED = (404, 405)
_BY_STATUS = {
    401: dspy.LMAuthError,
    402: dspy.LMBillingError,
    403: dspy.LMAuthError,
    404: dspy.LMUnsupportedModelError,
    408: dspy.LMTimeoutError,
    429: dspy.LMRateLimitError,
}


class Refused(dspy.AdapterParseError):
    """The model declined to answer, which counts as a reply that cannot be read."""

    reason = "The model refused."


def is_retryable(failure: dspy.LMError) -> bool:
    """Whether to send the same request again. OpenAI's own client does after a 409, and DSPy does not."""
    return dspy.is_retryable_lm_error(failure) or failure.status == 409


def is_row_level(failure: dspy.LMError) -> bool:
    """Whether another request might fare better: the fault may pass, or may lie in this request's content."""
    return type(failure) is dspy.LMInvalidRequestError or is_retryable(failure)


def is_bad_reply(failure: Exception) -> bool:
    """Whether a failure is the team's own doing, and so a wrong answer rather than an outage."""
    return isinstance(failure, dspy.AdapterParseError | dspy.ContextWindowExceededError)


def is_filtered(failure: dspy.LMError) -> bool:
    """Whether a provider's content filter turned the request or its reply away."""
    return not is_retryable(failure) and bool(FILTERED.search(_said_by(failure)))


def may_be_wrong_protocol(failure: dspy.LMError) -> bool:
    """Whether a server might say this because it expects another path, another header or another name."""
    is_unknown = isinstance(failure, dspy.LMUnsupportedModelError) or "valid model" in failure.message
    return is_unknown or failure.status in (401, 403, *NOT_SERVED)


def of_status(status: int, message: str, model: str | None) -> dspy.LMError:
    """Make DSPy's error for an HTTP status."""
    kind = _BY_STATUS.get(status, dspy.LMServerError if status >= 500 else dspy.LMInvalidRequestError)
    return kind(message, model=model, status=status)


def named_by_cause(error: dspy.LMError) -> dspy.LMError:
    """Return `error`, or one of the right class where DSPy has misread it. The status outranks the message."""
    message, model, status, said = error.message, error.model, error.status, _said_by(error)
    if isinstance(error, dspy.LMBillingError):
        return error
    if NO_CREDIT.search(said):
        return dspy.LMBillingError(message, model=model, status=status)
    if status == 429 or error.provider_code in RATE_LIMITED:
        delay = RETRY_DELAY.search(f"{error_body(error)} {message}")
        retry_after = float(delay[1] or delay[2]) if delay and error.retry_after is None else error.retry_after
        return dspy.LMRateLimitError(message, model=model, status=status, retry_after=retry_after)
    if isinstance(error, dspy.ContextWindowExceededError) and status and (status in _BY_STATUS or status >= 500):
        return of_status(status, message, model)
    if type(error) is dspy.LMInvalidRequestError and OVERFLOW.search(said):
        return dspy.ContextWindowExceededError(model=model, message=message)
    if status == 404 and NO_HOST_FOR_PART.search(said):
        return dspy.LMInvalidRequestError(message, model=model)
    if isinstance(error, dspy.LMTransportError) and message.startswith("read timed out"):
        return dspy.LMTimeoutError(message.partition(";")[0], model=model)
    return error


def broken_off(response: lm15.Response, model: str) -> dspy.LMError | None:
    """Return the failure in a reply that has status 200 but that its provider broke off, as OpenRouter's may."""
    choice = next(iter((response.provider_data or {}).get("choices") or ()), None)
    if not (isinstance(choice, dict) and (choice.get("finish_reason") == "error" or choice.get("error"))):
        return None
    return dspy.LMServerError(redact(f"The reply broke off: {choice.get('error') or 'no cause given'}"), model=model)


def remove_keys(error: dspy.LMError, lm: dspy.BaseLM) -> None:
    """Redact `error` where it arises, so that no transcript, report or log that quotes it can quote a key."""
    own = [*lm.kwargs.items(), *getattr(lm.engine, "secrets", ())]
    error.message = redact(error.message, own)
    error.args = tuple(redact(part, own) if isinstance(part, str) else part for part in error.args)


def _said_by(error: dspy.LMError) -> str:
    return f"{error.provider_code} {error.message}"
