"""Fit a request to what its model accepts.

The cache's key is made before this, so a team's requests are the same wherever it runs.
"""

import re
from dataclasses import replace
from typing import Any, TypeVar

import dspy
from dspy import lm15

from hmaw import _context
from hmaw.models import schemas
from hmaw.models.route import Route

T = TypeVar("T", lm15.Request, lm15.Config)

REASONING_ROOM = 16_000  # Tokens, beyond a limit that was meant for the answer.
SAMPLING = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty", "logprobs")
# The settings that a request can do without, by the words in which a server turns each down.
OPTIONAL = {name: re.compile(rf"\b{name.replace('_', '_?')}\b", re.IGNORECASE) for name in (*SAMPLING, "seed")} | {
    "summary": re.compile(r"reasoning summar|reasoning\.summary"),
    "chat_template_kwargs": re.compile(r"chat_template_kwargs"),
    "thinking=False": re.compile(r"reasoning[._ ]effort|reasoning is mandatory|thinking|'none'", re.IGNORECASE),
    "max_tokens": re.compile(r"use 'max_completion_tokens'", re.IGNORECASE),
}
UNSUPPORTED = re.compile(
    r"unsupported|not support|not enabled|deprecated|unrecognized|unknown|cannot|only|mandatory|must be verified"
    r"|not permitted|not allowed",
    re.IGNORECASE,
)


def fitted(request: lm15.Request, route: Route, *, is_native: bool) -> lm15.Request:
    """`request` as it should be sent. It `is_native` unless DSPy will hand it to LiteLLM."""
    if not route.is_remote:
        return request
    config = _with_reasoning(request.config, route)
    reasons = will_reason(config, route)
    config = _with_sampling(config, route, reasons)
    config = _with_limit(config, route, reasons)
    if route.uses_responses and config.store is None:
        config = replace(config, store=False)
    request = _with_output_format(_changed(request, config=config), route)
    return _with_cache_marks(request, route, is_native)


def will_reason(config: lm15.Config, route: Route) -> bool:
    asked = config.reasoning.effort if config.reasoning else None
    return route.has_reasoned or route.effort(asked, (config.extensions or {}).get("thinking")) != "off"


def refused_setting(error: dspy.LMError, sent: lm15.Request, route: Route) -> str | None:
    """The setting that `error` turns down, if the request can be sent again without it."""
    is_refusal = type(error) in (dspy.LMInvalidRequestError, dspy.LMUnsupportedFeatureError)
    if not (route.is_remote and is_refusal and UNSUPPORTED.search(error.message)):
        return None
    config, extensions = sent.config, sent.config.extensions or {}
    present = {name for name in (*SAMPLING, "seed") if getattr(config, name) is not None}
    if config.reasoning and config.reasoning.summary:
        present.add("summary")
    if extensions.get("chat_template_kwargs") and not route.thinks:
        present.add("chat_template_kwargs")
    if config.reasoning and config.reasoning.is_off:
        present.add("thinking=False")
    if config.max_tokens and route.is_server:
        present.add("max_tokens")
    named = [name for name, words in OPTIONAL.items() if name in present and words.search(error.message)]
    # Of two that may not go together, the temperature stays.
    return min(named, key=lambda name: (name == "thinking=False", name == "temperature"), default=None)


def with_limit_spelled(request: lm15.Request, route: Route) -> lm15.Request:
    """`request` with its token limit under the name that its server has asked for. This is the last step."""
    config = request.config
    if not (config.max_tokens and "max_tokens" in route.refused):
        return request
    extensions = {"max_completion_tokens": config.max_tokens, **(config.extensions or {})}
    return replace(request, config=replace(config, max_tokens=None, extensions=extensions))


def _changed(record: T, **fields: Any) -> T:
    """`replace`, which validates the whole record again, only where something differs."""
    is_same = all(getattr(record, name) == value for name, value in fields.items())
    return record if is_same else replace(record, **fields)


def _with_reasoning(config: lm15.Config, route: Route) -> lm15.Config:
    """Turn "no thinking" into the least that the model allows. A server's engine sends no field that is None."""
    reasoning, extensions = config.reasoning, dict(config.extensions or {})
    if "thinking" in extensions.get("extra_body", ()):
        extensions["thinking"] = extensions["extra_body"]["thinking"]
    if reasoning and "summary" in route.refused:
        reasoning = replace(reasoning, summary=None)
    is_off = reasoning.is_off if reasoning else not route.thinks
    if not is_off:
        return _changed(config, reasoning=reasoning, extensions=extensions or None)
    lowest = route.effort("off")
    if route.is_server and not route.thinks:
        knows_template = not (route.entry.maker or "chat_template_kwargs" in route.refused)
        template = route.provider.thinking_off["chat_template_kwargs"] if knows_template else None
        extensions = {"chat_template_kwargs": template, "reasoning_effort": None} | extensions
    if lowest != "off":
        route.warn_once("thinking", f"cannot stop reasoning, so it is asked for {lowest} effort.")
        reasoning = lm15.Reasoning(effort=lowest)
    elif "thinking=False" in route.refused or (route.entry.facts and not route.entry.can_reason):
        reasoning = None
    else:
        reasoning = lm15.Reasoning(effort="off")
        if not route.is_server and route.entry.reasons_by_default(route.rules):
            extensions = {**route.provider.thinking_off, **extensions}
    return replace(config, reasoning=reasoning, extensions=extensions or None)


def _with_sampling(config: lm15.Config, route: Route, reasons: bool) -> lm15.Config:
    unwanted = route.refused & {*SAMPLING, "seed"}
    if route.entry.facts.get("supports_sampling_params") is False:
        unwanted |= {"temperature", "top_p", "top_k"}
    if reasons and not route.rules.samples_while_reasoning:
        unwanted |= set(SAMPLING)
    dropped = [name for name in sorted(unwanted) if getattr(config, name) is not None]
    for name in dropped:
        route.warn_once(name, f"does not take {name} as it was given, so that is left out.")
    return replace(config, **dict.fromkeys(dropped)) if dropped else config


def _with_limit(config: lm15.Config, route: Route, reasons: bool) -> lm15.Config:
    """A limit is meant for the answer, and providers count reasoning against it.

    A name says nothing sure of a server's model, so that gets room only once it has been seen to need it.
    """
    limit, most = config.max_tokens, route.entry.max_output_tokens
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
    fixed = _context.FIXED_DEMOS.get()
    constant = query if fixed is None else min(query, 2 * fixed)
    last_demo = constant - 1 if constant else None
    if last_demo is None and not request.system:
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
