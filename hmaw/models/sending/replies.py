"""Detect and mend faults in replies that arrive without an error."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dspy import lm15

from hmaw._util.text import clip, fix_surrogates, is_closed
from hmaw.models.fitting.route import Route


def is_blank(response: lm15.Response) -> bool:
    """Whether the reply is empty for no stated reason, so that asking again may help."""
    return not _has_content(response) and response.finish_reason != "length" and not refusal_in(response)


def is_worth_keeping(request: lm15.Request, response: lm15.Response) -> bool:
    """Whether the reply may be cached. One that met the request's own token limit may, since it would again."""
    is_cut_by_server = response.finish_reason == "length" and request.config.max_tokens is None
    return _has_content(response) and not (refusal_in(response) or is_cut_by_server)


def mended(response: lm15.Response) -> lm15.Response:
    """Return the reply with valid Unicode, and with its true finish reason."""
    if response.tool_calls and _was_cut_off(response.provider_data or {}):
        response = replace(response, finish_reason="length")  # DSPy gives a tool call as the reason.
    if fix_surrogates(text := response.text or "") == text:
        return response
    parts = [
        replace(it, text=fix_surrogates(it.text)) if isinstance(it, lm15.TextPart) else it
        for it in response.message.parts
    ]
    return replace(response, message=replace(response.message, parts=tuple(parts)))


def _was_cut_off(body: Mapping[str, Any]) -> bool:
    """Whether a reply's own body, in any provider's protocol, shows that its tool calls are not whole.

    DSPy repairs their arguments, and some servers give a tool call as the reason for ending even at a token limit.
    """
    choice, *_ = body.get("choices") or body.get("candidates") or [{}]
    reasons = {choice.get("finish_reason"), choice.get("finishReason"), body.get("stop_reason"), body.get("status")}
    if reasons & {"length", "MAX_TOKENS", "max_tokens", "model_context_window_exceeded", "incomplete"}:
        return True
    calls = [call.get("function") or {} for call in (choice.get("message") or {}).get("tool_calls") or ()]
    texts = [text.strip() for call in calls if isinstance(text := call.get("arguments"), str)]
    return any(text.startswith("{") and not is_closed(text) for text in texts)


def refusal_in(response: lm15.Response) -> str | None:
    """Why the model or its provider declined to answer, if either did."""
    if refusals := [part.text for part in response.message.parts if isinstance(part, lm15.RefusalPart)]:
        return f"The model refused: {clip(refusals[0], 400)!r}"
    return "The provider's content filter withheld the reply." if response.finish_reason == "content_filter" else None


def withheld(model: str) -> lm15.Response:
    """Make the empty reply that stands for a content filter's error."""
    return lm15.Response(None, model, lm15.Message.assistant(""), "content_filter", lm15.Usage())


def is_cut_by_reasoning(response: lm15.Response) -> bool:
    """Whether the reply reached its token limit after spending some of it on reasoning."""
    has_thought = response.usage.reasoning_tokens or response.message.parts_of(lm15.ThinkingPart)
    return response.finish_reason == "length" and bool(has_thought or (response.text or "").startswith("<think>"))


def warn_of_losses(response: lm15.Response, route: Route) -> None:
    """Warn, once for each model, of any setting that DSPy left out of a request."""
    for change in response.adaptations:
        name = change.field.removeprefix("config.")
        if change.action == "dropped" and not name.startswith("cache"):
            route.warn_once(name, f"was not sent {name}: {change.reason}.")


def _has_content(response: lm15.Response) -> bool:
    return bool((response.text or "").strip() or response.tool_calls)
