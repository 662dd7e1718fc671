"""Fit a request to what its model accepts.

The cache's key is made before this, so a team's requests are the same wherever it runs.
"""

from dataclasses import replace
from typing import Any, TypeVar

import dspy
from dspy import lm15

from hmaw._context import Key
from hmaw._dspy import lenient_tools
from hmaw.models.fitting import schemas
from hmaw.models.fitting.refusals import SAMPLING
from hmaw.models.fitting.route import Route

T = TypeVar("T", lm15.Request, lm15.Config)

REASONING_ROOM = 16_000  # Tokens, beyond a limit that was meant for the answer.
ONE_OFF_PREFIXES = 8  # After this many prefixes were sent only once, a new one is marked on its second use.
PREFIXES_REMEMBERED = 4096
NO_SIGNATURE = lm15.ContinuationState("gemini", "thought_signature", {"value": "skip_thought_signature_validator"})

# Where a request's demonstrations depend on its query: how many of the first do not, and so are worth caching.
FIXED_DEMOS = Key[int | None]("hmaw_fixed_demos", None)


def fitted(request: lm15.Request, route: Route, *, is_native: bool) -> lm15.Request:
    """Return `request` as it should be sent. `is_native` is false where DSPy will hand it to LiteLLM."""
    if not route.is_remote:
        return request
    config = _with_reasoning(request.config, route)
    reasons = will_reason(config, route)
    config = _with_sampling(config, route, reasons)
    config = _with_limit(config, route, reasons)
    if route.uses_responses and config.store is None:
        config = replace(config, store=False)
    request = _with_output_format(_changed(request, config=config), route)
    if is_native:
        request = _with_signed_calls(_with_optional_arguments(request, route), route)
    return _with_cache_marks(request, route, is_native)


def will_reason(config: lm15.Config, route: Route) -> bool:
    asked = config.reasoning.effort if config.reasoning else None
    return route.has_reasoned or route.effort(asked, (config.extensions or {}).get("thinking")) != "off"


def _with_optional_arguments(request: lm15.Request, route: Route) -> lm15.Request:
    """OpenAI's Responses makes all of a tool's arguments required, unless the tool says that it is not strict."""
    if not (route.uses_responses and request.tools):
        return request
    extensions = lenient_tools() | dict(request.config.extensions or {})
    return replace(request, config=replace(request.config, extensions=extensions))


def _with_signed_calls(request: lm15.Request, route: Route) -> lm15.Request:
    """Add the signature that Gemini requires on a reply's first tool call, where the call has none."""

    def signed(message: lm15.Message) -> lm15.Message:
        first = next(iter(message.parts_of(lm15.ToolCallPart)), None)
        if first is None or first.continuation:
            return message
        parts = [replace(part, continuation=(NO_SIGNATURE,)) if part is first else part for part in message.parts]
        return replace(message, parts=tuple(parts))

    is_gemini = route.rules.protocol == "gemini"
    return _changed(request, messages=tuple(map(signed, request.messages))) if is_gemini else request


def _changed(record: T, **fields: Any) -> T:
    """Call `replace` only if a field differs, because it validates the whole record again."""
    is_same = all(getattr(record, name) == value for name, value in fields.items())
    return record if is_same else replace(record, **fields)


def _with_reasoning(config: lm15.Config, route: Route) -> lm15.Config:
    """Turn "no thinking" into the least that the model allows. A server's engine sends no field that is None."""
    reasoning, extensions = config.reasoning, dict(config.extensions or {})
    if "thinking" in extensions.get("extra_body", ()):
        extensions["thinking"] = extensions["extra_body"]["thinking"]
    is_off = reasoning.is_off if reasoning else not route.thinks
    if not is_off:
        return _changed(config, reasoning=reasoning, extensions=extensions or None)
    lowest = route.effort("off")
    if route.is_server and not route.thinks:
        template = None if route.entry.maker else route.provider.thinking_off["chat_template_kwargs"]
        extensions = {"chat_template_kwargs": template, "reasoning_effort": None} | extensions
    if lowest != "off":
        route.warn_once("thinking", f"cannot stop reasoning, so it is asked for {lowest} effort.")
        reasoning = lm15.Reasoning(effort=lowest)
    elif route.entry.facts and not route.entry.can_reason:
        reasoning = None
    else:
        reasoning = lm15.Reasoning(effort="off")
        if not route.is_server and route.entry.reasons_by_default(route.rules):
            extensions = {**route.provider.thinking_off, **extensions}
    return replace(config, reasoning=reasoning, extensions=extensions or None)


def _with_sampling(config: lm15.Config, route: Route, reasons: bool) -> lm15.Config:
    unwanted: set[str] = set()
    if route.entry.facts.get("supports_sampling_params") is False:
        unwanted |= {"temperature", "top_p", "top_k"}
    if reasons and not route.rules.samples_while_reasoning:
        unwanted |= set(SAMPLING)
    dropped = [name for name in sorted(unwanted) if getattr(config, name) is not None]
    for name in dropped:
        route.warn_once(name, f"does not take {name} as it was given, so that is left out.")
    return replace(config, **dict.fromkeys(dropped)) if dropped else config


def _with_limit(config: lm15.Config, route: Route, reasons: bool) -> lm15.Config:
    """Raise the token limit to leave room for reasoning, which providers count against it.

    A name does not identify the model on a user's server, so that one gets room only after it has run out once.
    """
    limit, most = config.max_tokens, route.highest_limit(config)
    if limit is None:
        return config
    if route.has_reasoned and most is None:
        return replace(config, max_tokens=None)  # Any figure might be more than its context holds.
    if reasons and (route.has_reasoned or not route.is_server):
        thinking = (config.extensions or {}).get("thinking")
        limit += thinking.get("budget_tokens", REASONING_ROOM) if isinstance(thinking, dict) else REASONING_ROOM
    limit = max(route.provider.least_max_tokens, min(limit, most or limit))
    return _changed(config, max_tokens=limit)


def _with_output_format(request: lm15.Request, route: Route) -> lm15.Request:
    """Providers allow JSON mode only where the prompt asks for JSON, and the Responses API looks only in messages."""
    if not request.config.response_format:
        return request
    form = schemas.fitted(request.config.response_format, route)
    if form == schemas.JSON_MODE and not any("json" in (each.text or "").lower() for each in request.messages):
        if "json" not in str(request.system).lower():
            form = form if form == request.config.response_format else None
        elif route.uses_responses:
            request = replace(
                request, system=None, messages=(lm15.Message.developer(request.system), *request.messages)
            )
    return _changed(request, config=_changed(request.config, response_format=form))


def _with_cache_marks(request: lm15.Request, route: Route, is_native: bool) -> lm15.Request:
    """Mark the end of the constant part: the system prompt and the demonstrations."""
    is_listed = is_native and route.entry.facts.get("supports_prompt_cache_breakpoint")
    marks = route.rules.cache_marks if route.provider.is_gateway else route.provider.cache_marks
    needs_marks = marks == "all" or (marks == "listed" and is_listed and not route.is_server)
    config = request.config
    if not needs_marks or config.cache is not None:
        return request
    query = max((index for index, message in enumerate(request.messages) if message.role == "user"), default=0)
    fixed = FIXED_DEMOS.get()
    constant = query if fixed is None else min(query, 2 * fixed)
    last_demo = constant - 1 if constant else None
    if last_demo is None and not request.system:
        return request
    if not _will_come_again(hash(repr((request.system, request.messages[:constant]))), route):
        return request
    if is_native:
        mark = (
            lm15.CacheConfig(prefix="stable") if last_demo is None else lm15.CacheConfig(prefix_until_index=last_demo)
        )
        return replace(request, config=replace(config, cache=mark))
    place: dict[str, Any] = {
        "location": "message",
        "index": 0 if last_demo is None else last_demo + bool(request.system),
    }
    extensions = {"cache_control_injection_points": [place], **(config.extensions or {})}
    return replace(request, config=replace(config, extensions=extensions))


def _will_come_again(prefix: int, route: Route) -> bool:
    """Whether a prefix is worth writing to a provider's cache, which costs more than sending it."""
    seen = route.prefixes
    if len(seen) > PREFIXES_REMEMBERED:
        seen.clear()
    seen[prefix] = is_repeat = prefix in seen
    if is_repeat:
        return True
    is_template = getattr(dspy.settings.adapter, "is_template", False)
    return not is_template and list(seen.values()).count(False) <= ONE_OFF_PREFIXES
