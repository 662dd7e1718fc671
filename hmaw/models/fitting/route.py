"""The way to one model: its provider, its entry in DSPy's table, and what its server's replies have shown."""

import os
import warnings
from typing import Any
from urllib.parse import urlsplit

import dspy
from dspy import lm15

from hmaw._dspy import THINKING_BUDGETS
from hmaw.models.apis.addresses import server_of
from hmaw.models.apis.catalog import Entry, look_up, look_up_served
from hmaw.models.apis.providers import OLLAMA, SERVER, Provider, first_set, provider_of
from hmaw.models.fitting.refusals import Refusals
from hmaw.models.server import GatewayEngine, ServerEngine, ThreadedEngine, own_address

OLLAMA_PORT = 11434

_routes: dict[tuple[Any, ...], "Route"] = {}


class Route:
    """What is known of one model on one server. All this process's requests to it share one route.

    Attributes:
        is_remote: False for an embedded or scripted model and for a user's own engine, whose requests are left alone.
        is_server: Whether it speaks plain chat completions to an address of the user's.
        is_ollama: Whether its name, its port or a reply shows that the server is Ollama, which cuts long prompts.
        context_tokens: The context that its server says that it has.
        largest_whole_prompt: The most bytes, and the most tokens, that the server has been shown to read whole.
        longest_text: The characters to which an embedder's texts are cut, once it has refused a longer one.
        provider: Whose protocol it speaks.
        thinks: False if its engine was made with thinking off.
        uses_responses: Whether it speaks OpenAI's Responses API, which keeps prompts unless it is told not to.
        needs_alternative: Whether the server has answered only when it was reached as `alternative_to` does.
        refusals: The optional parts that the server has turned down, which are no longer sent.
        prefixes: By the hash of each prompt's constant part, whether it has been sent more than once.
        has_reasoned: Whether reasoning has used up a token limit, so that later requests leave room for it.
        has_answered: Whether any request has succeeded.
    """

    def __init__(self, lm: dspy.BaseLM) -> None:
        self.model: str = lm.model
        self.is_remote = isinstance(lm.engine, str | ServerEngine)
        self.is_server = type(lm.engine) is ServerEngine
        port = urlsplit(lm.engine.api_base).port if self.is_server else None
        self.is_ollama = self.is_remote and (provider_of(lm.model) is OLLAMA or port == OLLAMA_PORT)
        self.context_tokens: int | None = None
        self.largest_whole_prompt = 0, 0
        self.longest_text: int | None = None
        self.thinks = not self.is_remote or getattr(lm.engine, "thinking", True)
        self.entry = Entry()
        self.provider = Provider()
        if self.is_server:
            self.entry = look_up_served(lm.model)
            self.provider = SERVER
        elif self.is_remote:
            self.entry = look_up(lm.model)
            is_bare = "/" not in lm.model
            self.provider = provider_of(lm.model) or (self.entry.maker if is_bare else None) or Provider()
        self.uses_responses = self.provider.has_responses_api and lm.model_type in ("auto", "responses")
        self.needs_alternative = False
        self.refusals = Refusals()
        self.prefixes: dict[int, bool] = {}
        self.has_reasoned = False
        self.has_answered = False
        self._said: set[str] = set()

    @property
    def rules(self) -> Provider:
        """Whose rules the model follows: its maker's, wherever it is served."""
        return self.entry.maker or self.provider

    def effort(self, asked: str | None, thinking: object = None) -> str:
        """Return the effort with which the model will reason, given the effort `asked` for or a `thinking` object."""
        if isinstance(thinking, dict):
            return "off" if thinking.get("type") == "disabled" else "medium"
        if not self.entry.can_reason:
            return "off" if self.entry.facts else asked or "off"
        if asked == "off":
            return self.entry.lowest_effort(self.rules)
        if asked is None and self.entry.reasons_by_default(self.rules):
            return self.entry.facts.get("default_reasoning_effort", "medium")
        return asked or "off"

    def added_budget(self, config: lm15.Config) -> int:
        """The tokens that DSPy may add to a request's limit, for the effort that it asks for."""
        asked = config.reasoning
        if not (asked and self.provider.adds_thinking_budget):
            return 0
        return asked.thinking_budget or THINKING_BUDGETS.get(asked.effort, 0)

    def highest_limit(self, config: lm15.Config) -> int | None:
        """The highest token limit that a request may have, if the model is listed."""
        most = self.entry.max_output_tokens
        return most and max(1, most - self.added_budget(config))

    def note_answer(self, answered_by: str) -> None:
        """Record a reply. An alias, such as an Azure deployment, takes the entry of the model that answered for it."""
        self.has_answered = True
        if self.is_remote and not self.entry.is_priced and answered_by != self.model:
            prefix = self.model.partition("/")[0]
            entry = look_up_served(answered_by) if self.is_server else look_up(f"{prefix}/{answered_by}")
            if entry.is_priced:
                self.entry = entry

    def missing_key(self, lm: dspy.BaseLM) -> dict[str, str]:
        """Return the `api_key` setting, where the environment holds the key in a form that DSPy would miss.

        With no key for Azure, DSPy goes on to look for the machine's own identity.
        """
        has_own = lm.kwargs.get("api_key") or lm.kwargs.get("azure_ad_token_provider")
        key = None if has_own or not isinstance(lm.engine, str) else self.provider.key()
        return {"api_key": key} if key and key != os.environ.get(self.provider.key_variables[0]) else {}

    def warn_once(self, topic: str, message: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            warnings.warn(f"{self.model} {message}", stacklevel=2)


def route_of(lm: dspy.BaseLM) -> Route:
    server = tuple(server_of(lm))
    return _routes.get(server) or _routes.setdefault(server, Route(lm))


def alternative_to(lm: dspy.BaseLM) -> dspy.BaseLM | None:
    """Return another way to reach a gateway that has refused `lm`'s first request, if there is one.

    At an `api_base`, that is the provider's own protocol in place of chat completions. At an address in the provider's
    variable, it is that address as the provider's SDK reads it, with the API's version added.
    """
    provider = provider_of(lm.model)
    if provider is None or provider.protocol is None:
        return None
    if type(lm.engine) is ServerEngine:
        engine: GatewayEngine = lm.engine.gateway_to(provider)
        return lm.copy(engine=engine, async_engine=ThreadedEngine(engine))
    address = own_address(lm) or first_set(*provider.base_variables)
    if isinstance(lm.engine, str) and address and provider.versioned(address) != address.rstrip("/"):
        return lm.copy(api_base=provider.versioned(address))
    return None
