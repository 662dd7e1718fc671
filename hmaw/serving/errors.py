"""Errors in OpenAI's shape. What a model's server said goes to the log, and never to the client."""

import json
import logging
import traceback
from typing import Any

import dspy
from starlette.responses import Response

from hmaw._util.redaction import redact
from hmaw._util.text import printable
from hmaw.errors import BudgetExceeded, HmawError, Overdue
from hmaw.turns.turn import describe_failure

log = logging.getLogger("hmaw.serving")

# By the exception's class, the more specific first: the status, the code and the message.
_FAILURES: list[tuple[type[Exception], int, str, str]] = [
    (dspy.ContextWindowExceededError, 400, "context_length_exceeded", "The request is too long for the team's model."),
    (BudgetExceeded, 429, "insufficient_quota", "This server's budget is spent."),
    (Overdue, 504, "timeout", "The team did not answer in time."),
    (dspy.LMRateLimitError, 429, "rate_limit_exceeded", "The team's model is over its rate limit. Try again later."),
    (dspy.LMTimeoutError, 504, "upstream_timeout", "The team's model did not answer in time."),
    (dspy.LMAuthError, 502, "upstream_auth", "The team's model rejected this server's key. Yours is not at fault."),
    (dspy.LMError, 502, "upstream_error", "The team's model failed. The server's log has the cause."),
    (dspy.AdapterParseError, 502, "unreadable_reply", "The team's model wrote a reply that could not be read."),
    (Exception, 500, "internal_error", "The team failed. The server's log has the cause."),
]
_TYPES = {401: "authentication_error", 429: "rate_limit_error"}


class ApiError(HmawError):
    """An error to send to the client. `param` names the part of the request that is at fault."""

    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param

    @classmethod
    def of(cls, failure: Exception) -> "ApiError":
        """Log a run's failure, and return the error that the client should get for it."""
        if isinstance(failure, ApiError):
            return failure
        error = next(cls(*told) for kind, *told in _FAILURES if isinstance(failure, kind))  # type: ignore[arg-type]
        is_bug = error.status == 500 and not isinstance(failure, HmawError)
        cause = "".join(traceback.format_exception(failure, chain=False)) if is_bug else describe_failure(failure)
        log.error("A run failed: %s", printable(redact(cause)))
        return error

    @property
    def body(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status, "invalid_request_error" if self.status < 500 else "server_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}

    def response(self) -> Response:
        headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(self.status, {})
        if self.code in ("upstream_auth", "insufficient_quota"):
            headers = {"X-Should-Retry": "false"}  # OpenAI's clients would send it twice more.
        return json_response(self.body, self.status, headers)


def limit_too_low() -> ApiError:
    return ApiError(400, "invalid_value", "max_tokens is too low for this team's reply.", "max_tokens")


def json_response(data: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(json.dumps(data), status, headers, "application/json")
