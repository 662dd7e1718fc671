"""A DSPy engine for any OpenAI-compatible chat-completions server."""

import os
import pkgutil
import re
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

from dspy import lm15

from hmaw._dspy import LM15Engine, timeouts_for
from hmaw._util.concurrency import in_thread
from hmaw.errors import InputError
from hmaw.models.prices import price_of, reply_of

NO_KEY = "none"  # Servers that check no key still expect the header.
# vLLM and llama.cpp read the first field, and Ollama the second.
THINKING_OFF = {"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "none"}
REASONERS = re.compile(r"gpt-[5-9]|o\d")  # OpenAI's, which refuse `max_tokens`.


class SharedEngine:
    """An engine that every copy of a team shares, and that decodes against a JSON schema."""

    supports_response_schema = True
    supported_params = frozenset({"response_format"})

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


class ServerEngine(SharedEngine):
    """Posts to `api_base`. Settings that DSPy does not know, such as `min_p`, go into the body as they are."""

    supports_function_calling = True  # A server that turns out to lack it is asked in text instead.

    def __init__(
        self, api_base: str, *, api_key: str | None = None, thinking: bool = True, timeout: float | None = None
    ) -> None:
        self.api_base, self.thinking = api_base, thinking
        self._api_key, self._timeout = api_key, timeout

    @property
    def cache_namespace(self) -> str:
        return f"{self.api_base} thinking={self.thinking}"

    def complete(self, request: lm15.Request) -> lm15.Response:
        return self._client.complete(self._on_the_wire(request))

    def stream(self, request: lm15.Request) -> Iterator[Any]:
        yield from self._client.stream(self._on_the_wire(request))

    def price(self, request: lm15.Request, response: lm15.Response) -> float | None:
        """OpenAI's list price where the server answers under one of OpenAI's model names, as a proxy does."""
        return price_of(response, _served_name(request.model))

    def with_timeout(self, seconds: float) -> Self:
        return type(self)(self.api_base, api_key=self._api_key, thinking=self.thinking, timeout=seconds)

    def dump_state(self) -> dict[str, Any]:
        return {"api_base": self.api_base, "thinking": self.thinking, "timeout": self._timeout}

    @classmethod
    def load_state(cls, state: dict[str, Any]) -> Self:
        return cls(**state)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds neither the key nor the connections."""
        return {name: value for name, value in vars(self).items() if name != "_client"} | {"_api_key": None}

    @cached_property
    def _client(self) -> LM15Engine:
        key = self._api_key or os.environ.get("HMAW_API_KEY") or os.environ.get("OPENAI_API_KEY") or NO_KEY
        key = key.strip()  # A `.env` file saved on Windows leaves a carriage return.
        if not (key.isascii() and key.isprintable()):
            raise InputError("The API key holds a line break or a character that is not ASCII. Copy it again.")
        # DSPy's vLLM dialect is the plain one: `max_tokens`, a system role, and no OpenAI-only fields.
        return LM15Engine(self._connection(api_keys={"vllm": key}, base_urls={"vllm": self.api_base}))

    def _connection(self, **address: Any) -> lm15.RouterConfig:
        return lm15.RouterConfig(**address, timeouts=timeouts_for(self._timeout), max_connections=1024)

    def _on_the_wire(self, request: lm15.Request) -> lm15.Request:
        extras = dict(request.config.extensions or {})
        extra_body = extras.pop("extra_body", {})
        extras = {**({} if self.thinking else THINKING_OFF), **extras, **extra_body}
        name, limit = _served_name(request.model), request.config.max_tokens
        if limit and REASONERS.match(name):
            limit, extras = None, {"max_completion_tokens": limit} | extras
        config = replace(request.config, max_tokens=limit, extensions=extras or None)
        return replace(request, model=f"hosted_vllm/{name}", config=config)


def list_price(model: str, input_tokens: int, output_tokens: int) -> float | None:
    """For a request that another client sent."""
    name = _served_name(model) or "unknown"
    return price_of(reply_of(name, input_tokens, output_tokens), name)


def _served_name(model: str) -> str:
    """The name that the server knows: the user's, less a prefix that only says "OpenAI-compatible"."""
    prefix, _, rest = model.partition("/")
    return rest if rest and prefix in ("openai", "hosted_vllm", "ollama", "ollama_chat") else model


class ThreadedEngine:
    """The async side of a blocking engine."""

    def __init__(self, engine: Any) -> None:
        self.engine = engine

    def dump_state(self) -> dict[str, Any]:
        kind = type(self.engine)
        return {"class": f"{kind.__module__}:{kind.__qualname__}", "state": self.engine.dump_state()}

    @classmethod
    def load_state(cls, state: dict[str, Any]) -> Self:
        """DSPy calls this only for a file that the user trusts."""
        return cls(pkgutil.resolve_name(state["class"]).load_state(state["state"]))

    async def complete(self, request: lm15.Request) -> lm15.Response:
        return await in_thread(partial(self.engine.complete, request))

    async def stream(self, request: lm15.Request) -> AsyncIterator[Any]:
        events = self.engine.stream(request)
        while (event := await in_thread(partial(next, events, None))) is not None:
            yield event
