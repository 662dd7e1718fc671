"""What model requests cost."""

from dataclasses import asdict, dataclass
from decimal import Decimal
from typing import Any


@dataclass(frozen=True)
class Usage:
    """Calls, tokens and cost. Usages add up with `+`.

    Attributes:
        calls: Requests really sent, retries included.
        cache_hits: Requests answered from the cache. They add no tokens and no cost.
        cost: US dollars, or None if the price of any call is unknown.
        cached_tokens: Those of `input_tokens` that the provider read from its prompt cache.
        saving: The dollars that the prompt cache saved, less what writing to it cost.
    """

    calls: int = 0
    cache_hits: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0
    cached_tokens: int = 0
    saving: float = 0.0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.calls + other.calls,
            self.cache_hits + other.cache_hits,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
            self.cached_tokens + other.cached_tokens,
            self.saving + other.saving,
        )

    def __sub__(self, earlier: "Usage") -> "Usage":
        return self + Usage(**{name: value and -value for name, value in vars(earlier).items()})

    def __str__(self) -> str:
        calls = f"{self.calls:,} call{'' if self.calls == 1 else 's'}"
        cached = f" (+{self.cache_hits:,} from the cache)" if self.cache_hits else ""
        cost = "cost unknown" if self.cost is None else dollars(self.cost)
        reused = f" ({self.cached_tokens:,} cached)" if self.cached_tokens else ""
        saved = f" (prompt caching saved {dollars(self.saving)})" if self.saving > 0 else ""
        return f"{calls}{cached}, {self.input_tokens:,} tokens in{reused}, {self.output_tokens:,} out, {cost}{saved}"

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def dollars(cost: float) -> str:
    return f"${cost:.4f}" if cost else "$0"


def guessed_dollars(cost: float) -> str:
    return f"very roughly ${Decimal(f'{cost:.2g}'):,f}"
