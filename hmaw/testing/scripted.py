"""A scripted model, in process."""

import uuid
from collections.abc import Iterator
from typing import Any

import dspy
from dspy import lm15

from hmaw._dspy import request_kwargs
from hmaw.models.server import SharedEngine, ThreadedEngine
from hmaw.testing.script import Chat, Fault, Player, Script

_ERRORS = {401: lm15.AuthError, 402: lm15.BillingError, 403: lm15.AuthError, 429: lm15.RateLimitError}


class ScriptedLM(dspy.LM):
    """A `dspy.LM` that answers from a script.

    Args:
        script: One reply, a list of replies in order, or a function of the `Chat`. A reply is text, a `Fault`, a
            `UseTool`, or data to send as JSON.
        model: Its name.
        latency: Seconds that each request takes.
        price: US dollars that each request costs, or None for an unknown price.
        native_tools: Whether it is offered tools natively, or in text as a model without tool calls is.
        cache: Off by default, so that every request reaches the script.
        **settings: As for `dspy.LM`.
    """

    def __init__(
        self,
        script: Script,
        *,
        model: str = "scripted",
        latency: float = 0.0,
        price: float | None = 0.0,
        native_tools: bool = True,
        cache: bool = False,
        **settings: Any,
    ) -> None:
        engine = _ScriptedEngine(Player(script, latency), price, native_tools)
        super().__init__(model, "chat", engine=engine, async_engine=ThreadedEngine(engine), cache=cache, **settings)

    @property
    def requests(self) -> list[Chat]:
        """Every request that reached the script, from this model and from its copies."""
        return self.engine.player.requests

    @property
    def peak_concurrency(self) -> int:
        """The most requests that were in flight at once."""
        return self.engine.player.peak_concurrency


class _ScriptedEngine(SharedEngine):
    def __init__(self, player: Player, price: float | None, native_tools: bool) -> None:
        self.player, self._price, self.supports_function_calling = player, price, native_tools
        self.cache_namespace = uuid.uuid4().hex  # Another script is another model.

    def complete(self, request: lm15.Request) -> lm15.Response:
        body = request_kwargs(request, "chat") | {"model": request.model}
        if "max_completion_tokens" in body:  # As `hmaw.lm` spells it for a server.
            body["max_tokens"] = body.pop("max_completion_tokens")
        reply = self.player.answer(body)
        if isinstance(reply, Fault):
            error = _ERRORS.get(reply.status, lm15.ServerError if reply.status >= 500 else lm15.InvalidRequestError)
            raise error(reply.message, status=reply.status, retry_after=reply.retry_after)
        return lm15.response_from_openai_chat(reply)

    def stream(self, request: lm15.Request) -> Iterator[Any]:
        yield from lm15.response_to_events(self.complete(request))

    def price(self, request: lm15.Request, response: lm15.Response) -> float | None:
        return self._price
