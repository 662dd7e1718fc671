"""The parts that a request can do without, and which of them a model's server has refused.

Servers word their refusals in too many ways to match. So a refused request is sent again with one part fewer until it
is accepted, and only that shows what was at fault.
"""

import re
from collections import deque
from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import dspy
from dspy import lm15

# Where a model refuses two of these together, the later one is kept.
SAMPLING = ("logprobs", "top_k", "top_p", "frequency_penalty", "presence_penalty", "temperature")
_EXTRAS = ("min_p", "repetition_penalty", "logit_bias", "verbosity", "cache_control_injection_points")
_OTHER_LIMIT = "max_completion_tokens"
_HARMLESS = (_OTHER_LIMIT, "reasoning.summary")  # The answer is the same either way, so they get no warning.
VALUES_TRIED = 3  # A part that is refused with so many values, and accepted with none, is not sent with any.
REQUESTS_REMEMBERED = 64


class Part(NamedTuple):
    """An optional part of a request: a setting, and a hash of its value. Some are refused only beside tools."""

    name: str
    value: int
    is_beside_tools: bool


class Refusals:
    """What one model on one server has refused, and what it has accepted."""

    def __init__(self) -> None:
        self._refused: frozenset[Part] = frozenset()
        self._accepted: deque[frozenset[Part]] = deque(maxlen=REQUESTS_REMEMBERED)

    def is_refused(self, part: Part) -> bool:
        values = {
            it.value for it in self._refused if it.name == part.name and it.is_beside_tools <= part.is_beside_tools
        }
        if part.value in values:
            return True
        return len(values) >= VALUES_TRIED and not any(it.name == part.name for each in self._recent() for it in each)

    def has_accepted(self, parts: Collection[Part]) -> bool:
        """Whether a request with all these parts has been answered, so that the fault must lie in its content."""
        return any(each.issuperset(parts) for each in self._recent())

    def note(self, accepted: Collection[Part], refused: Collection[Part]) -> None:
        self._refused = self._refused.union(refused)
        if not self.has_accepted(accepted):
            self._accepted.append(frozenset(accepted))

    def _recent(self) -> deque[frozenset[Part]]:
        return self._accepted.copy()  # Other threads add to it.


class RefusalSearch:
    """One request's search for the parts that its server refuses."""

    def __init__(self, refusals: Refusals) -> None:
        self._refusals = refusals
        self._sent: list[Part] = []
        self._suspects: list[Part] = []
        self._named: list[Part] = []

    def reduced(self, request: lm15.Request, *, is_server: bool) -> lm15.Request:
        """Return `request` without the parts that are suspected now, or were refused before."""
        parts = _parts_of(request, is_server)
        suspected = {part.name for part in self._suspects}
        self._sent = [part for part in parts if part.name not in suspected and not self._refusals.is_refused(part)]
        config = request.config
        for part in parts:
            if part not in self._sent:
                config = _without(config, part.name)
        return request if config is request.config else replace(request, config=config)

    def leaves_out_more(self, error: dspy.LMError) -> bool:
        """Suspect one more part, if `error` may be about one. Parts that it mentions come first."""
        if not is_refusal(error) or self._refusals.has_accepted(self._sent):
            return False
        mentioned = [part for part in self._sent if _is_mentioned(part.name, error.message)]
        # A server that does not know the limit's other name may ignore it, so that is sent only on request.
        candidates = mentioned or [part for part in self._sent if part.name != _OTHER_LIMIT]
        self._suspects += candidates[:1]
        if len(mentioned) == 1:
            self._named += mentioned
        return bool(candidates)

    def conclude(self) -> tuple[list[str], bool]:
        """Remember what an accepted request has shown.

        Returns the names of the refused parts to warn of, and whether others were left out with no proof of need.
        """
        guilty = [part for part in self._suspects if part in self._named or part == self._suspects[-1]]
        lacks_more = len(guilty) < len(self._suspects)
        self._refusals.note(self._sent, guilty)
        self._suspects, self._named = [], []
        return [part.name for part in guilty if part.name not in _HARMLESS], lacks_more


def is_refusal(error: dspy.LMError) -> bool:
    """Whether a server, or the library before it, turned the request down for how it was written."""
    return type(error) in (dspy.LMInvalidRequestError, dspy.LMUnsupportedFeatureError)


def _parts_of(request: lm15.Request, is_server: bool) -> list[Part]:
    """List the request's optional parts, the most often refused first."""
    config, extensions = request.config, request.config.extensions or {}
    values: dict[str, Any] = {
        "response_format": config.response_format,
        "reasoning.summary": config.reasoning and config.reasoning.summary,
        "chat_template_kwargs": extensions.get("chat_template_kwargs"),
        "reasoning_effort": config.reasoning and (config.reasoning.effort, config.reasoning.thinking_budget),
        "tool_choice": "none" if config.tool_choice and config.tool_choice.mode == "none" else None,
        **{name: extensions.get(name) for name in _EXTRAS},
        **{name: getattr(config, name) for name in ("seed", *SAMPLING)},
        "cache": config.cache and config.cache.mode,
        _OTHER_LIMIT: True if is_server and config.max_tokens else None,
    }
    return [Part(name, hash(repr(value)), bool(request.tools)) for name, value in values.items() if value is not None]


def _without(config: lm15.Config, name: str) -> lm15.Config:
    extensions = dict(config.extensions or {})
    if name == "reasoning.summary":
        return replace(config, reasoning=replace(config.reasoning, summary=None))
    if name == _OTHER_LIMIT:
        return replace(config, max_tokens=None, extensions={name: config.max_tokens} | extensions)
    if name == "chat_template_kwargs":  # A server's engine adds its own, unless this is None.
        return replace(config, extensions=extensions | {name: None})
    if name in _EXTRAS:
        del extensions[name]
        return replace(config, extensions=extensions or None)
    if name == "reasoning_effort":
        if config.reasoning.is_off:
            extensions.pop("thinking", None)
        return replace(config, reasoning=None, extensions=extensions or None)
    return replace(config, **{name: None})


def _is_mentioned(name: str, message: str) -> bool:
    """Whether `message` has the part's name, however its words are joined."""
    return bool(re.search(r"\b" + name.replace("_", "[_ ]?"), message, re.IGNORECASE))
