"""A DSPy engine for any OpenAI-compatible chat-completions server."""

import pkgutil
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import dspy
from dspy import lm15

from hmaw._dspy import ChatEngine, HeaderTransport, request_kwargs, timeouts_for
from hmaw._util.concurrency import in_thread
from hmaw.errors import InputError
from hmaw.models.apis.catalog import look_up_served
from hmaw.models.apis.providers import SERVER, Provider, first_set, served_name

NO_KEY = "none"  # Servers that check no key still expect the header.
CONNECTIONS = 1024


class SharedEngine:
    """An engine that every copy of a team shares, and that decodes against a JSON schema."""

    supports_response_schema = True
    supported_params = frozenset({"response_format"})

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    @classmethod
    def load_state(cls, state: dict[str, Any]) -> Self:
        return cls(**state)


class ServerEngine(SharedEngine):
    """Posts to `api_base`. Settings that DSPy does not know, such as `min_p`, go into the body as they are.

    Args:
        key_variables: The environment variables to look in for a key, where there is no `api_key`.
        is_default: Whether `api_base` is its provider's default address, which a saved team leaves out.
    """

    supports_function_calling = True  # A server that turns out to lack it is asked in text instead.
    is_listed = True  # Whether to look its models up in DSPy's table, which is downloaded on first use.
    # Defaults for the attributes that an older pickle lacks.
    is_default = False
    _key_variables = SERVER.key_variables
    _headers: Mapping[str, str] | None = None

    def __init__(
        self,
        api_base: str,
        *,
        api_key: str | None = None,
        thinking: bool = True,
        timeout: float | None = None,
        headers: Mapping[str, str] | None = None,
        key_variables: tuple[str, ...] = SERVER.key_variables,
        is_default: bool = False,
    ) -> None:
        self.api_base, self.thinking, self.is_default = api_base, thinking, is_default
        self._api_key, self._timeout, self._headers = api_key, timeout, headers
        self._key_variables = key_variables

    @property
    def cache_namespace(self) -> str:
        return f"{self.api_base} thinking={self.thinking}"

    @property
    def secrets(self) -> list[tuple[str, Any]]:
        return [("api_key", self._api_key), ("headers", self._headers)]

    def complete(self, request: lm15.Request) -> lm15.Response:
        return self._client.complete(self._on_the_wire(request))

    def stream(self, request: lm15.Request) -> Iterator[Any]:
        yield from self._client.stream(self._on_the_wire(request))

    def with_timeout(self, seconds: float) -> Self:
        engine = type(self)(self.api_base)
        vars(engine).update(self._settings(), _timeout=seconds)
        return engine

    def gateway_to(self, provider: Provider) -> "GatewayEngine":
        """Return an engine that reaches the same server in `provider`'s own protocol."""
        if "_gateway" not in vars(self):
            self._gateway = GatewayEngine(self, provider)
        return self._gateway

    def litellm_arguments(self) -> dict[str, Any]:
        """Return the arguments with which LiteLLM reaches this server."""
        headers = dict(self._headers) if self._headers else None
        return {
            "api_base": self.api_base,
            "api_key": self._key(),
            "extra_headers": headers,
            "timeout": self._timeout or 600,
        }

    def dump_state(self) -> dict[str, Any]:
        return {"api_base": self.api_base, "thinking": self.thinking, "timeout": self._timeout}

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds no key, no headers and no connections."""
        return self._settings() | {"_api_key": None, "_headers": None}

    def _settings(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_client", "_gateway")}

    @cached_property
    def _client(self) -> ChatEngine:
        # DSPy's vLLM dialect is the plain one: `max_tokens`, a system role, and no OpenAI-only fields.
        return ChatEngine(self._router_config(api_keys={"vllm": self._key()}, base_urls={"vllm": self.api_base}))

    def _key(self) -> str:
        key = (self._api_key or first_set(*self._key_variables) or NO_KEY).strip()
        if not (key.isascii() and key.isprintable()):
            raise InputError("The API key holds a line break or a character that is not ASCII. Copy it again.")
        return key

    def _router_config(self, **address: Any) -> lm15.RouterConfig:
        if self._headers:
            return lm15.RouterConfig(**address, transport=HeaderTransport(self._headers, self._timeout, CONNECTIONS))
        return lm15.RouterConfig(**address, timeouts=timeouts_for(self._timeout), max_connections=CONNECTIONS)

    def _on_the_wire(self, request: lm15.Request) -> lm15.Request:
        extras = dict(request.config.extensions or {})
        extra_body = extras.pop("extra_body", {})
        extras = {**({} if self.thinking else SERVER.thinking_off), **extras, **extra_body}
        extras = {name: value for name, value in extras.items() if value is not None or name in extra_body}
        entry, limit = look_up_served(request.model) if self.is_listed else None, request.config.max_tokens
        maker = entry and entry.maker
        if limit and entry and entry.can_reason and maker and maker.reasoners_limit_field != "max_tokens":
            limit, extras = None, {maker.reasoners_limit_field: limit} | extras
        marks = request.config.cache if maker and maker.cache_marks == "all" else None
        if marks or any(part.type in ("document", "audio") for each in request.messages for part in each.parts):
            extras = {ChatEngine.OWN_MESSAGES: _chat_messages(request, marks)} | extras
            request = replace(request, messages=(lm15.Message.user("-"),))
        config = replace(request.config, max_tokens=limit, extensions=extras or None)
        return replace(request, model=f"hosted_vllm/{served_name(request.model)}", config=config)


class GatewayEngine(ServerEngine):
    """Posts to a server's address in the protocol of the provider whose models it passes on."""

    def __init__(self, server: ServerEngine, provider: Provider) -> None:
        vars(self).update(server._settings())
        self.api_base = provider.versioned(server.api_base)
        self._protocol = provider.protocol
        self._key_variables = ("HMAW_API_KEY", *provider.key_variables, *server._key_variables)

    @property
    def cache_namespace(self) -> str:
        return f"{super().cache_namespace} {self._protocol}"

    @cached_property
    def _client(self) -> ChatEngine:
        address = {"api_keys": {self._protocol: self._key()}, "base_urls": {self._protocol: self.api_base}}
        return ChatEngine(self._router_config(**address))

    def _on_the_wire(self, request: lm15.Request) -> lm15.Request:
        extras = dict(request.config.extensions or {})
        extra_body = extras.pop("extra_body", {})
        return replace(request, config=replace(request.config, extensions=extras | extra_body or None))


def own_address(lm: dspy.BaseLM) -> str | None:
    """Return the address that the user gave `lm`. It is None for a model that is reached at its provider's."""
    if isinstance(lm.engine, ServerEngine):
        return None if lm.engine.is_default else lm.engine.api_base
    return lm.kwargs.get("api_base") or lm.kwargs.get("base_url")


def _chat_messages(request: lm15.Request, marks: lm15.CacheConfig | None) -> list[dict[str, Any]]:
    """Write the messages with the parts that DSPy's plain dialect lacks: files, audio and Anthropic's cache mark."""
    messages = request_kwargs(replace(request, config=lm15.Config()), "chat")["messages"]
    if marks and marks.mode != "off":
        last = marks.prefix_until_index
        marked = messages[0 if last is None else min(last + bool(request.system), len(messages) - 1)]
        if isinstance(marked["content"], str):
            marked["content"] = [{"type": "text", "text": marked["content"]}]
        if marked["content"]:
            marked["content"][-1]["cache_control"] = {"type": "ephemeral"}
    return messages


class ThreadedEngine:
    """An async engine that runs a blocking one in a thread."""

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
