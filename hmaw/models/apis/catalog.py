"""What DSPy's table of models says of one model: its price, its limits and the settings that it accepts."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from hmaw._dspy import model_info
from hmaw.models.apis.providers import ANTHROPIC, GEMINI, MAKERS, OPENAI, Provider, provider_of, served_name

EFFORTS = ("minimal", "low", "medium", "high")
# The parts of a name that only route a request: Bedrock's API and region, and OpenRouter's choice of host.
_ROUTING = re.compile(r"^(?:(?:converse|converse_like|invoke|[a-z]{2}(?:-[a-z]+)+-\d)/)+|:(?:nitro|floor|exacto)$")


@dataclass(frozen=True)
class Entry:
    """A model's entry in DSPy's table. An unlisted model's has no facts.

    Attributes:
        name: The model's name within `namespaces`.
        maker: The provider that makes the model, whose rules hold behind a gateway too.
    """

    name: str = ""
    namespaces: tuple[str, ...] = ()
    maker: Provider | None = None
    facts: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @property
    def is_priced(self) -> bool:
        return "input_cost_per_token" in self.facts

    @property
    def can_reason(self) -> bool:
        return bool(self.facts.get("supports_reasoning"))

    @property
    def max_output_tokens(self) -> int | None:
        return self.facts.get("max_output_tokens")

    def reasons_by_default(self, rules: Provider) -> bool:
        if not self.can_reason or self.facts.get("default_reasoning_effort") == "none":
            return False
        return rules.reasons_unasked or any(map(self.facts.get, ("thinking_always_on", "thinking_on_by_default")))

    def lowest_effort(self, rules: Provider) -> str:
        """Return the lowest reasoning effort that the model accepts: "off" if it can stop reasoning."""
        has_floor = rules.reasons_unasked and self.facts.get("supports_minimal_reasoning_effort") is False
        can_stop = self.facts.get("supports_none_reasoning_effort", rules.can_stop_reasoning and not has_floor)
        if (can_stop or rules.thinking_off) and not self.facts.get("thinking_always_on"):
            return "off"
        levels = self.facts.get("reasoning_effort_levels") or EFFORTS
        offered = (effort for effort in EFFORTS if effort in levels)
        return next(
            (it for it in offered if self.facts.get(f"supports_{it}_reasoning_effort", it != "minimal")), "high"
        )


@lru_cache(maxsize=1024)
def look_up(model: str) -> Entry:
    """Find the entry for "provider/model", or for a bare name that a maker uses.

    It is remembered, because DSPy scans its whole table for a name that it lacks.
    """
    prefix, slash, name = model.partition("/")
    if not slash:
        return _best([_entry(model, maker.namespaces, maker) for maker in (OPENAI, ANTHROPIC, GEMINI)])
    provider = provider_of(model)
    maker = MAKERS.get(prefix)
    namespaces = (provider or maker or Provider(namespaces=(prefix,))).namespaces
    if maker:  # OpenRouter writes claude-haiku-4.5 for claude-haiku-4-5.
        return _best([_entry(spelling, namespaces, maker) for spelling in (name, name.replace(".", "-"))])
    own = _entry(name, namespaces, None)
    if provider is None or not provider.is_gateway:
        return own
    if not own.is_priced and (plain := _ROUTING.sub("", name)) != name:
        return look_up(f"{prefix}/{plain}")
    # A gateway. It passes on its maker's rules, and its list price if the gateway's own is not listed.
    original = look_up(name)
    if own.is_priced:
        return Entry(own.name, own.namespaces, original.maker, {**original.facts, **own.facts})
    return original


def look_up_served(model: str) -> Entry:
    """Find the entry for a model on the user's server. Only a hosted, paid model's name is taken to identify it."""
    entry = look_up(served_name(model))
    is_hosted = entry.maker or provider_of(served_name(model))
    return entry if is_hosted and entry.facts.get("input_cost_per_token") else Entry()


def _entry(name: str, namespaces: tuple[str, ...], maker: Provider | None) -> Entry:
    facts = model_info("", name, namespaces=namespaces)
    is_claude = facts and "claude" in name  # The table knows a new one by its family, in any namespace.
    return Entry(name, namespaces, ANTHROPIC if is_claude else maker, facts) if facts else Entry()


def _best(entries: list[Entry]) -> Entry:
    return max(entries, key=lambda entry: (entry.is_priced, bool(entry.facts)))
