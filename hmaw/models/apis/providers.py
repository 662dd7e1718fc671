"""The one table of what differs by provider. What differs by model comes from DSPy's table, through `catalog`."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import urlsplit


@dataclass(frozen=True)
class SchemaRules:
    """What a provider allows in an output's schema.

    Attributes:
        refused_keywords: What it may not hold.
        formats: The values that `format` may have.
        most_choices: How many values all its enums may have together.
        refused_in_choices: The characters that those may not hold.
    """

    refused_keywords: frozenset[str]
    formats: frozenset[str]
    most_choices: float = math.inf
    refused_in_choices: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Provider:
    """How to reach a provider, and what it accepts. The defaults leave a request as DSPy made it.

    Attributes:
        prefixes: What stands before the slash in its models' names.
        namespaces: Where DSPy's table lists its models.
        key_variables: The environment variables that may hold its key, in order.
        base_variables: Those that may hold its address.
        version_path: What its requests' paths begin with. Its own SDK takes an address without this.
        default_base: Where it listens, if it is a server that users run themselves.
        protocol: DSPy's name for its protocol, if a gateway might speak that in place of plain chat completions.
        is_gateway: Whether it passes on other providers' models, whose rules then hold.
        cache_marks: Which of its models cache a prompt only up to a mark: all, or those that DSPy's table says so of.
        has_responses_api: Whether DSPy reaches it through OpenAI's Responses API by default.
        can_stop_reasoning: Whether a model that reasons can be told not to, where DSPy's table does not say.
        reasons_unasked: Whether a model that can reason does so by default, where DSPy's table does not say.
        adds_thinking_budget: Whether DSPy raises the token limit by a budget for the effort that is asked for.
        hidden_tokens: The most that it adds to a prompt, and charges for, to explain tools or a schema.
        samples_while_reasoning: Whether a model that is reasoning accepts a temperature.
        thinking_off: What to add to a request, so that a model that thinks by default does not.
        reasoners_limit_field: Where a chat completion takes the token limit, for a model that reasons.
        least_max_tokens: The lowest token limit that it accepts.
        has_json_mode: Whether it can be asked for JSON with no schema.
        schema_rules: What it allows in an output's schema, if that is not all of JSON Schema.
    """

    prefixes: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()
    key_variables: tuple[str, ...] = ()
    base_variables: tuple[str, ...] = ()
    version_path: str = ""
    default_base: str | None = None
    protocol: str | None = None
    is_gateway: bool = False
    cache_marks: Literal["all", "listed"] | None = None
    has_responses_api: bool = False
    can_stop_reasoning: bool = True
    reasons_unasked: bool = False
    adds_thinking_budget: bool = False
    hidden_tokens: int = 0
    samples_while_reasoning: bool = True
    thinking_off: Mapping[str, Any] = field(default_factory=dict)
    reasoners_limit_field: str = "max_tokens"
    least_max_tokens: int = 1
    has_json_mode: bool = True
    schema_rules: SchemaRules | None = None

    def key(self) -> str | None:
        """Return its key from the environment, without the carriage return that a Windows `.env` file leaves."""
        return first_set(*self.key_variables)

    def base(self) -> str | None:
        """Return its address from the environment, else the one that it listens on by default."""
        address = first_set(*self.base_variables)
        if address is None:
            return self.default_base
        if self.default_base and "://" not in address:  # OLLAMA_HOST is often a bare host.
            port = "" if urlsplit(f"//{address}").port else f":{urlsplit(self.default_base).port}"
            address = f"http://{address}{port}"
        return self.versioned(address)

    def versioned(self, address: str) -> str:
        """`address` with the API's version at its end, unless it has one."""
        address = address.rstrip("/")
        return address if re.search(r"/v\d\w*$", address) else address + self.version_path


_FORMATS = frozenset(("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"))
_OPENAI_RULES: dict[str, Any] = {
    "cache_marks": "listed",
    "has_responses_api": True,
    "can_stop_reasoning": False,
    "reasons_unasked": True,
    "samples_while_reasoning": False,
    "reasoners_limit_field": "max_completion_tokens",
    "least_max_tokens": 16,
    "schema_rules": SchemaRules(frozenset({"uniqueItems"}), _FORMATS, 1000, frozenset('"\n')),
}
_NUMBER_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_SIZE_BOUNDS = ("minLength", "maxLength", "minItems", "maxItems", "uniqueItems")

OPENAI = Provider(prefixes=("openai",), namespaces=("openai",), key_variables=("OPENAI_API_KEY",), **_OPENAI_RULES)
AZURE = Provider(
    prefixes=("azure",),
    namespaces=("azure",),
    key_variables=("AZURE_OPENAI_API_KEY", "AZURE_API_KEY"),
    protocol="azure-chat",
    **_OPENAI_RULES,
)
ANTHROPIC = Provider(
    prefixes=("anthropic",),
    namespaces=("anthropic",),
    key_variables=("ANTHROPIC_API_KEY",),
    base_variables=("ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"),
    version_path="/v1",
    protocol="anthropic",
    cache_marks="all",
    adds_thinking_budget=True,
    hidden_tokens=700,
    samples_while_reasoning=False,
    thinking_off={"thinking": {"type": "disabled"}},
    has_json_mode=False,
    schema_rules=SchemaRules(frozenset((*_NUMBER_BOUNDS, *_SIZE_BOUNDS)), _FORMATS | {"uri"}),
)
GEMINI = Provider(
    prefixes=("gemini",),
    namespaces=("gemini",),
    key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    base_variables=("GEMINI_API_BASE", "GEMINI_BASE_URL"),
    version_path="/v1beta",
    protocol="gemini",
    reasons_unasked=True,
)
OPENROUTER = Provider(
    prefixes=("openrouter",),
    namespaces=("openrouter",),
    key_variables=("OPENROUTER_API_KEY",),
    protocol="openrouter",
    is_gateway=True,
)
BEDROCK = Provider(prefixes=("bedrock",), namespaces=("bedrock", "bedrock_converse"), is_gateway=True)
VERTEX = Provider(
    prefixes=("vertex_ai",),
    namespaces=("vertex_ai", "vertex_ai-language-models", "vertex_ai-anthropic_models"),
    is_gateway=True,
)
LITELLM_PROXY = Provider(prefixes=("litellm_proxy",), key_variables=("LITELLM_PROXY_API_KEY",), is_gateway=True)
OLLAMA = Provider(
    prefixes=("ollama", "ollama_chat"),
    namespaces=("ollama",),
    key_variables=("OLLAMA_API_KEY",),
    base_variables=("OLLAMA_CHAT_API_BASE", "OLLAMA_API_BASE", "OLLAMA_BASE_URL", "OLLAMA_HOST"),
    version_path="/v1",
    default_base="http://localhost:11434/v1",
)
OLLAMA_TOKENS = 4096  # Its default context, on a machine with under 24 GB of video memory.
VLLM = Provider(
    prefixes=("hosted_vllm",),
    key_variables=("HOSTED_VLLM_API_KEY",),
    base_variables=("HOSTED_VLLM_API_BASE", "HOSTED_VLLM_BASE_URL"),
    version_path="/v1",
    default_base="http://localhost:8000/v1",
)
# Any other chat-completions server. vLLM and llama.cpp read the first of these fields, and Ollama the second.
SERVER = Provider(
    key_variables=("HMAW_API_KEY", "OPENAI_API_KEY"),
    is_gateway=True,
    thinking_off={"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "none"},
)

PROVIDERS = (OPENAI, AZURE, ANTHROPIC, GEMINI, OPENROUTER, BEDROCK, VERTEX, LITELLM_PROXY, OLLAMA, VLLM)
# Those that make models, by the name that gateways put before a model's.
MAKERS = {"openai": OPENAI, "anthropic": ANTHROPIC, "google": GEMINI, "gemini": GEMINI}
# Their prefix says only that a server speaks chat completions, so it is no part of the name that the server knows.
CHAT_SERVERS = (OPENAI, LITELLM_PROXY, OLLAMA, VLLM)

# What providers say, in an error's code or message, of failures that DSPy takes for others.
OVERFLOW = re.compile(
    r"exceeds the available context size"  # llama.cpp
    r"|maximum context length|longer than the maximum model length"  # vLLM, OpenRouter
    r"|context length of only|greater than the context length|context length exceeded"  # LM Studio
    r"|exceeds the (?:maximum )?context length"  # Ollama
    r"|prompt is too long|ContextWindowExceededError",  # Anthropic, and any model, behind a gateway
    re.IGNORECASE,
)
NO_CREDIT = re.compile(
    r"credit balance is too low|reached your specified (?:workspace )?API usage limits"  # Anthropic
    r"|insufficient_quota"  # OpenAI
    r"|credits are depleted|enable billing"  # Gemini
    r"|budget_exceeded|Budget has been exceeded",  # A LiteLLM proxy
    re.IGNORECASE,
)
FILTERED = re.compile(
    r"\bcontent_filter\b|content_policy_violation|ContentPolicyViolation|\binvalid_prompt\b"  # Azure, OpenAI
    r"|^(?:promptFeedback|SAFETY|RECITATION|BLOCKLIST|PROHIBITED_CONTENT|SPII|IMAGE_SAFETY) "  # Gemini
    r"|requires moderation|input was flagged"  # OpenRouter
    r"|blocked by content filtering policy"  # Anthropic
)
NO_HOST_FOR_PART = re.compile(r"No endpoints found that (?:support|can handle)")  # OpenRouter's refusal is a 404.
RATE_LIMITED = ("rate_limit_error", "RESOURCE_EXHAUSTED")  # Within a stream, an error has a code and no status.
RETRY_DELAY = re.compile(r'"retryDelay":\s*"([\d.]+)s"|retry in ([\d.]+)s')  # Gemini sends no Retry-After.


def provider_of(model: str) -> Provider | None:
    """The provider that `model`'s prefix names, if the table has it."""
    prefix, slash, _ = model.partition("/")
    return next((provider for provider in PROVIDERS if slash and prefix in provider.prefixes), None)


def served_name(model: str) -> str:
    """The name by which a chat-completions server knows `model`."""
    return model.partition("/")[2] if provider_of(model) in CHAT_SERVERS else model


def first_set(*variables: str) -> str | None:
    """The value of the first of these environment variables that has one."""
    return next(filter(None, (os.environ.get(name, "").strip() for name in variables)), None)
