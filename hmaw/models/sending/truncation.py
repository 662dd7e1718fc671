"""Find out whether a server dropped part of a prompt without saying so, as Ollama does.

A guess at a prompt's tokens is too rough to tell. So a prompt in doubt is sent again with a few more words in its
oldest message, which is the first to be dropped. If the server counts no more tokens than before, it did not read them.
"""

from collections.abc import Callable
from dataclasses import replace

import dspy
from dspy import lm15

from hmaw.models.apis.providers import OLLAMA_TOKENS
from hmaw.models.fitting.route import Route
from hmaw.models.pace import tokens_in

MORE_WORDS = " x x x"
# A server that is not Ollama is suspected where all three of these hold.
LONG_PROMPT = 3000  # The prompt seems to have more tokens than this.
SMALLEST_CONTEXT = 1024  # The server counts more than this.
COUNTED_SHARE = 0.6  # Its count is below this share of our guess.
REMEDY = "Raise the server's context length: for Ollama, OLLAMA_CONTEXT_LENGTH."


def check(
    request: lm15.Request, response: lm15.Response, route: Route, tokens_read: Callable[[lm15.Request], int | None]
) -> None:
    """Raise `dspy.ContextWindowExceededError` if the reply is to a cut prompt. `tokens_read` sends a request."""
    route.is_ollama |= (response.provider_data or {}).get("system_fingerprint") == "fp_ollama"
    counted = response.usage.input_tokens
    if not (counted and _is_in_doubt(request, counted, route)):
        return
    size, (largest, most_counted) = _bytes_in(request), route.largest_whole_prompt
    if size <= largest and counted <= most_counted:
        return
    if tokens_read(_probe(request)) != counted:
        route.largest_whole_prompt = max(size, largest), max(counted, most_counted)
        return
    route.warn_once("truncation", f"read {counted:,} tokens of a longer prompt, so its reply is not used. {REMEDY}")
    message = f"The server cut the prompt to {counted:,} tokens. {REMEDY}"
    raise dspy.ContextWindowExceededError(model=route.model, message=message)


def _is_in_doubt(request: lm15.Request, counted: int, route: Route) -> bool:
    if route.is_ollama:
        return _bytes_in(request) > OLLAMA_TOKENS  # A token is at least a byte long.
    if not route.is_server or route.entry.maker or counted <= SMALLEST_CONTEXT:
        return False
    guess = tokens_in(request)
    return guess > LONG_PROMPT and counted < COUNTED_SHARE * guess


def _bytes_in(request: lm15.Request) -> int:
    """Measure the prompt with its tools and their results. An image counts as the text that encodes it."""
    parts = [getattr(part, "text", part) for message in request.messages for part in message.parts]
    return len("".join(map(str, [request.system or "", *request.tools, *parts])).encode(errors="replace"))


def _probe(request: lm15.Request) -> lm15.Request:
    oldest, *later = request.messages
    first, *rest = oldest.parts
    is_text = isinstance(first, lm15.TextPart)
    opening = (replace(first, text=first.text + MORE_WORDS),) if is_text else (lm15.TextPart(MORE_WORDS), first)
    messages = (replace(oldest, parts=(*opening, *rest)), *later)
    return replace(request, messages=messages, config=replace(request.config, max_tokens=1))
