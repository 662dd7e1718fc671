"""See the requests that some code would send, without sending them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

from dspy import lm15

from hmaw._context import Key
from hmaw._dspy import request_kwargs
from hmaw.errors import BudgetExceeded

# Takes a chat request, or None for an embedding. Returns a reply, or raises `Withheld`.
Interceptor: TypeAlias = Callable[[lm15.Request | None], lm15.Response]

# What takes each request in place of a model, during a dry run or an export.
INTERCEPTOR = Key["Interceptor | None"]("hmaw_interceptor", None)


class Withheld(BudgetExceeded):
    """A request was not sent. It ends a team's run, as a spent budget does."""


@contextmanager
def intercepting(interceptor: Interceptor) -> Iterator[None]:
    """Hand the block's requests to `interceptor`. The block ends quietly at the first that is withheld."""
    with INTERCEPTOR.set(interceptor), suppress(Withheld):
        yield


def intercepted(request: lm15.Request | None) -> lm15.Response | None:
    """The reply that stands in for a model's, if requests are being intercepted."""
    interceptor = INTERCEPTOR.get()
    return interceptor(request) if interceptor else None


def withhold(request: lm15.Request | None) -> lm15.Response:
    raise Withheld("Requests are being withheld.")


def first_request(run: Callable[[], object]) -> lm15.Request | None:
    """The first request that `run` would send through the gates, if that is a chat."""
    requests: list[lm15.Request | None] = []

    def keep(request: lm15.Request | None) -> lm15.Response:
        requests.append(request)
        return withhold(request)

    with intercepting(keep):
        run()
    return requests[0] if requests else None


def chat_body(request: lm15.Request) -> dict[str, Any]:
    """`request` as OpenAI's chat completions take it, before it is fitted to any one provider."""
    return {"model": request.model} | request_kwargs(request, "chat")
