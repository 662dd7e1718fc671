"""Other clients' errors as DSPy's, so that an outage is not taken for a wrong answer."""

import re

import dspy

from hmaw._util.redaction import redact
from hmaw.models.apis.failures import named_by_cause, of_status

# The frameworks' errors for a team that goes round in circles, or whose model breaks the rules.
_OWN_DOING = re.compile(r"GraphRecursion|MaxTurns|ModelBehavior|ModelRefusal|OutputParser|StructuredOutput|Tripwire")
_AFTER_A_REPLY = re.compile(r"ValidationError|JSONDecodeError|ConverterError|LengthFinishReason|guardrail validation")
_NO_QUOTA = "insufficient_quota"
_THROTTLED = re.compile("Throttl|TooManyRequests")  # Some of AWS's services send these with status 400.


def model_failure(error: BaseException, model: str) -> dspy.LMError | None:
    """Return DSPy's error for `error`, or for one that caused it. Return None if no model's server is at fault."""
    cause: BaseException | None = error
    for _ in range(10):
        if cause is None or isinstance(cause, dspy.LMError):
            return cause
        message, status, name = redact(str(cause)), _status_of(cause), type(cause).__name__
        if _NO_QUOTA in f"{getattr(cause, 'code', '')} {message}":
            return dspy.LMBillingError(message, model=model, status=status)
        if status:
            if getattr(cause, "code", None) == "context_length_exceeded":
                return dspy.ContextWindowExceededError(model=model, message=message)
            return named_by_cause(of_status(status, message, model))
        if "Timeout" in name or "Connect" in name:
            return (dspy.LMTimeoutError if "Timeout" in name else dspy.LMTransportError)(message, model=model)
        cause = cause.__cause__ or cause.__context__
    return None


def _status_of(error: BaseException) -> int | None:
    """The HTTP error status, wherever the clients of OpenAI, Google, AWS, httpx, requests or aiohttp keep it."""
    response = getattr(error, "response", None)
    statuses = [
        getattr(holder, name, None) for holder in (error, response) for name in ("status_code", "code", "status")
    ]
    if isinstance(response, dict):
        if _THROTTLED.search(str(response.get("Error"))):
            return 429
        statuses.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    return next((int(status) for status in statuses if isinstance(status, int) and 400 <= status < 600), None)


def is_own_doing(error: BaseException, has_replies: bool) -> bool:
    """Whether `error` counts as a wrong answer. A parsing error does only after a model has replied."""
    signs = " ".join([*(kind.__name__ for kind in type(error).__mro__), str(error)[:200]])
    return bool(_OWN_DOING.search(signs) or (has_replies and _AFTER_A_REPLY.search(signs)))
