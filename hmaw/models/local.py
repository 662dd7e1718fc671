"""The embedded model: llama.cpp inside this process, started by the first request."""

import json
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from dspy import lm15

from hmaw._dspy import StdlibTransport
from hmaw.models.embedded import weights
from hmaw.models.embedded.llama_cpp import start_server
from hmaw.models.server import ServerEngine, SharedEngine

CONTEXT_TOKENS = 8192
PREFIX_CACHE_MB = 1024
QUEUE_SECONDS = 3600  # How long a request may wait behind the others.

_running: dict[str, "_Embedded"] = {}
_starting = threading.Lock()


class LocalEngine(SharedEngine):
    """Runs the local model `name`. Engines with the same name share one copy of the weights."""

    def __init__(self, name: str, *, thinking: bool = True) -> None:
        weights.check_name(name)
        self.name, self.thinking = name, thinking
        self._weights = weights.identify(name)
        self.cache_namespace = f"{self._weights} thinking={thinking}"
        self._client: ServerEngine | None = None

    def start(self) -> ServerEngine:
        """Fetch and load the model, unless that has been done, and return a client for it."""
        with _starting:
            if self._weights not in _running:
                _running[self._weights] = _Embedded(weights.fetch(self.name))
            if self._client is None:
                embedded = _running[self._weights]
                self._client = _DirectClient(embedded.api_base, api_key=embedded.key, thinking=self.thinking)
            return self._client

    def complete(self, request: lm15.Request) -> lm15.Response:
        if self.name in weights.EMBEDDED_MODELS:  # Another GGUF may want to think before it answers.
            request = with_reply_begun(request)
        return self.start().complete(request)

    def stream(self, request: lm15.Request) -> Iterator[Any]:
        yield from self.start().stream(request)

    def price(self, request: lm15.Request, response: lm15.Response) -> float:
        return 0.0

    def dump_state(self) -> dict[str, Any]:
        return {"name": self.name, "thinking": self.thinking}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_client": None}


def with_reply_begun(request: lm15.Request) -> lm15.Request:
    """Prefill the start of the reply, where a schema with one output fixes its first characters.

    Reading a token is several times quicker than writing one, and a reply that starts on one line stays on it. A label
    then takes about 3 tokens to write, and not 15. llama.cpp returns the whole reply, with its start.
    """
    schema = (request.config.response_format or {}).get("schema", {})
    outputs = schema.get("properties", {})
    if len(outputs) != 1 or request.tools or request.config.logprobs is not None:
        return request
    ((name, output),) = outputs.items()
    start = f"{{{json.dumps(name, ensure_ascii=False)}:"
    if output.get("type") == "string":
        start += ' "'
    return replace(request, messages=(*request.messages, lm15.Message.assistant(start)))


class _DirectClient(ServerEngine):
    """A client that ignores `HTTP_PROXY`: a proxy cannot reach this process, and must not see its prompts."""

    is_listed = False

    def _router_config(self, **address: Any) -> lm15.RouterConfig:
        return lm15.RouterConfig(**address, transport=StdlibTransport(trust_env=False, read_timeout=QUEUE_SECONDS))


class _Embedded:
    """A language model in llama.cpp's server."""

    def __init__(self, path: Path) -> None:
        self._server, self.key = start_server(
            path,
            # One request at a time. Parallel slots each read the same prompt prefix again, which on a CPU costs more
            # than batching saves.
            n_parallel=1,
            n_ctx=CONTEXT_TOKENS,
            cache_ram_mib=PREFIX_CACHE_MB,
            # Always look among the saved prefixes. By default a prompt that begins like the previous one skips that,
            # and then a seed and its challenger, taking turns, each read all their demonstrations again.
            slot_prompt_similarity=0.0,
        )
        self.api_base = f"{self._server.listening_address}/v1"
