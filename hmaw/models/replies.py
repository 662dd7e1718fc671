"""Replies that arrive without an error, and are faults all the same."""

from dataclasses import replace

from dspy import lm15

from hmaw._util.text import clip, fix_surrogates


def is_blank(response: lm15.Response) -> bool:
    """Whether it says nothing and gives no reason, so that asking again may help."""
    return not _has_content(response) and response.finish_reason != "length" and not refusal_in(response)


def is_worth_keeping(request: lm15.Request, response: lm15.Response) -> bool:
    """Whether the cache may answer with it for ever. One cut off at the request's own limit would be cut off again."""
    is_cut_by_server = response.finish_reason == "length" and request.config.max_tokens is None
    return _has_content(response) and not (refusal_in(response) or is_cut_by_server)


def mended(response: lm15.Response) -> lm15.Response:
    """With text that can be sent on and stored."""
    if fix_surrogates(text := response.text or "") == text:
        return response
    parts = [
        replace(it, text=fix_surrogates(it.text)) if isinstance(it, lm15.TextPart) else it
        for it in response.message.parts
    ]
    return replace(response, message=replace(response.message, parts=tuple(parts)))


def refusal_in(response: lm15.Response) -> str | None:
    """Why the model or its provider declined to answer, if either did."""
    if refusals := [part.text for part in response.message.parts if isinstance(part, lm15.RefusalPart)]:
        return f"The model refused: {clip(refusals[0], 400)!r}"
    return "The provider's content filter withheld the reply." if response.finish_reason == "content_filter" else None


def _has_content(response: lm15.Response) -> bool:
    return bool((response.text or "").strip() or response.tool_calls)
