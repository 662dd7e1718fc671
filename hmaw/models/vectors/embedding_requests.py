"""A provider's embeddings. Each batch is delivered as a model's request is: through the gates, paced and retried."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import dspy
from dspy import lm15

from hmaw._context import Key
from hmaw._dspy import CLIENT_KEYS, get_litellm, litellm_errors
from hmaw.errors import RunError
from hmaw.models import factory, pace
from hmaw.models.apis.addresses import provider_address
from hmaw.models.apis.catalog import look_up, look_up_served
from hmaw.models.apis.providers import OPENAI, first_set, provider_of, served_name
from hmaw.models.fitting.route import route_of
from hmaw.models.gated import deliver, ungated
from hmaw.models.server import NO_KEY, ServerEngine, own_address

AT_PROVIDER = "@provider"  # After a name, it keeps the texts from going to the server of the team's model.
SHORTEST_CUT = 256  # Characters. A shorter text is not refused for its length.

_SERVER = Key[dspy.BaseLM | None]("hmaw_embedding_server", None)


class EmbeddingEngine:
    """Takes each message of a request as a text to embed. Its reply's `provider_data` has the vectors.

    Args:
        server: The model whose address, key and headers to use, in place of those of `name`'s provider.
    """

    def __init__(self, name: str, server: dspy.BaseLM | None) -> None:
        self._arguments = _at_server(name, server) if server else _at_provider(name)
        self.address: str | None = self._arguments["api_base"] if server else None
        self.cache_namespace = f"embeddings at {self.address or provider_address(name)}"
        self.secrets = list(self._arguments.items())
        self._entry = look_up_served(name) if self.address else look_up(name)

    def complete(self, request: lm15.Request) -> lm15.Response:
        texts = [message.text for message in request.messages]
        with litellm_errors(model=request.model):
            reply = get_litellm(feature="embeddings").embedding(input=texts, max_retries=0, **self._arguments)
        vectors = [item["embedding"] for item in sorted(reply.data, key=lambda item: item["index"])]
        usage = lm15.Usage(input_tokens=getattr(reply.usage, "prompt_tokens", 0), output_tokens=0)
        message = lm15.Message.assistant("-")
        return lm15.Response(None, request.model, message, "stop", usage, provider_data={"vectors": vectors})

    def price(self, request: lm15.Request, response: lm15.Response) -> float | None:
        rate = self._entry.facts.get("input_cost_per_token")
        return None if rate is None else rate * response.usage.input_tokens


def beside(models: Iterable[dspy.BaseLM | None]) -> AbstractContextManager[None]:
    """Within this block, embed at the server of the first of `models` that has an address of its own."""
    server = next((ungated(model) for model in models if model and own_address(ungated(model))), None)
    return _SERVER.set(server) if server else nullcontext()


def model_for(embedder: str) -> dspy.BaseLM:
    """Make a model of the embedder. It uses the same server as the team's model, if the user named one."""
    name = embedder.removesuffix(AT_PROVIDER)
    team_model = _SERVER.get() or (ungated(dspy.settings.lm) if isinstance(dspy.settings.lm, dspy.BaseLM) else None)
    server = team_model if name == embedder and team_model and own_address(team_model) else None
    if server is None and (provider := provider_of(name)) and provider.default_base:
        server = factory.lm(name)
    model = dspy.LM(name, engine=EmbeddingEngine(name, server), num_retries=factory.RETRIES)
    return pace.rates_of(team_model).set_on(model)


def vectors_from(model: dspy.BaseLM, texts: Sequence[str]) -> list[list[float]]:
    """Embed `texts`. A batch that is refused is sent in halves, and a lone text is cut to its first half."""
    route = route_of(model)
    texts = [text[: route.longest_text] or " " for text in texts]  # Providers refuse an empty one.
    request = lm15.Request(model=model.model, messages=tuple(map(lm15.Message.user, texts)))
    try:
        with dspy.context(disable_history=True, send_stream=None):
            return deliver(model, request, {})[0].provider_data["vectors"]
    except dspy.LMUnsupportedModelError as error:
        if not model.engine.address:
            raise
        raise RunError(
            f"{model.engine.address} does not offer the embedder {model.model}. Name one that it offers, or "
            f"{model.model}{AT_PROVIDER} to send the texts to that provider."
        ) from error
    except dspy.LMInvalidRequestError:
        if len(texts) == 1 and len(texts[0]) < 2 * SHORTEST_CUT:
            raise
    if len(texts) > 1:
        middle = len(texts) // 2
        return vectors_from(model, texts[:middle]) + vectors_from(model, texts[middle:])
    opening = texts[0][: len(texts[0]) // 2]
    vectors = vectors_from(model, [opening])
    route.longest_text = kept = min(len(opening), route.longest_text or len(opening))
    route.warn_once("length", f"refused a long text, so texts are compared by their first {kept:,} characters.")
    return vectors


def _at_server(name: str, server: dspy.BaseLM) -> dict[str, Any]:
    """The arguments with which LiteLLM asks `server` for the embedder `name`."""
    if isinstance(server.engine, ServerEngine):
        return _as_openai_request(name, **server.engine.litellm_arguments())
    settings = {key: value for key, value in server.kwargs.items() if key in CLIENT_KEYS}
    address = settings.pop("base_url", None)
    return {"model": name, "api_base": address, **settings, **route_of(server).missing_key(server)}


def _at_provider(name: str) -> dict[str, Any]:
    if provider_of(name) is not OPENAI:
        return {"model": name}
    address = first_set("OPENAI_BASE_URL", "OPENAI_API_BASE") or "https://api.openai.com/v1"
    return _as_openai_request(name, api_base=address, api_key=OPENAI.key() or NO_KEY)


def _as_openai_request(name: str, **connection: Any) -> dict[str, Any]:
    """Use LiteLLM's vLLM client, which sends exactly one request. Its OpenAI client always retries."""
    return {"model": f"hosted_vllm/{served_name(name)}", "encoding_format": "float", **connection}
