"""Take a reasoning model's thoughts out of its reply."""

import re

_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<seed:think>": "</seed:think>",
    "[think]": "[/think]",
    "◁think▷": "◁/think▷",
    "<|start_thinking|>": "<|end_thinking|>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|channel|>analysis": "<|channel|>final<|message|>",
}
_BLOCK = "|".join(rf"{re.escape(opening)}.*?(?:{re.escape(closing)}|\Z)" for opening, closing in _TAGS.items())
_LEADING_BLOCKS = re.compile(rf"(?:\s*(?:{_BLOCK}))+", re.DOTALL | re.IGNORECASE)
_OPENING = re.compile("|".join(map(re.escape, _TAGS)), re.IGNORECASE)
_CLOSING = re.compile("|".join(map(re.escape, _TAGS.values())), re.IGNORECASE)
_OPEN_JSON_STRING = re.compile(r'\A(?:```\w*)?\s*[\[{](?:[^"]|"(?:[^"\\]|\\.)*+")*+"(?:[^"\\]|\\.)*+\Z', re.DOTALL)


def without_thoughts(reply: str) -> str:
    """Return the text after the thoughts. It is empty if they never end."""
    if blocks := _LEADING_BLOCKS.match(reply):
        return reply[blocks.end() :].strip()
    # Some chat templates write the opening tag themselves, and then the reply holds only the closing one.
    closing = _CLOSING.search(reply)
    if closing and not _is_mention(reply[: closing.start()], reply[closing.end() :]):
        return reply[closing.end() :].strip()
    return reply.strip()


def may_open_thoughts(start: str) -> bool:
    """Whether the `start` of a reply that is still arriving could yet become an opening tag."""
    return any(opening.startswith(start.lower()) for opening in _TAGS)


def _is_mention(before: str, after: str) -> bool:
    """Whether a closing tag between these texts is a word of the answer: quoted, in JSON, or within a sentence."""
    is_quoted = before[-1:] in ("`", '"', "'") and after[:1] == before[-1:]
    is_in_sentence = re.match(r"[.,;:)](?!\d)", after) or (re.search(r"\w \Z", before) and re.match(" [a-z]", after))
    return bool(is_quoted or is_in_sentence or _OPENING.search(before) or _OPEN_JSON_STRING.match(before))
