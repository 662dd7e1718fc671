"""Which answer a message argues for."""

import re
from collections.abc import Iterable
from typing import Any

from hmaw._util.text import normalise

LONGEST_MENTION = 80  # A longer answer is not looked for in what an agent wrote to its teammates.

_CLAUSE_END = re.compile(r"[.,;:!?](?:\s|$)|\b(?:but|so|because)\b")
_DENIAL = re.compile(
    r"\b(?:no|not|never|neither|nor|cannot|hardly|unlikely|wrong|avoid|rather than|instead of|rules? out)\b"
    r"|n['\u2019]t\b"
)


def argues_for_right(text: str, right: Iterable[Any], wrong: Any) -> bool | None:
    """Whether `text` puts forward one of the `right` answers, or the `wrong` one. None if it does both, or neither."""
    text = normalise(text.replace("\n", "; "))
    rights = [span for answer in right for span in _mentions(answer, text)]
    wrongs = _mentions(wrong, text)
    starts = [start for start, _ in rights + wrongs]
    for_right, for_wrong = (any(_is_affirmed(text, span, starts) for span in spans) for spans in (rights, wrongs))
    if for_right != for_wrong:
        return for_right
    return False if rights and not for_right else None


def _mentions(answer: Any, text: str) -> list[tuple[int, int]]:
    words = normalise(answer)
    if not 0 < len(words) <= LONGEST_MENTION or words not in text:
        return []
    return [found.span() for found in re.finditer(rf"(?<!\w){re.escape(words)}(?!\w)", text)]


def _is_affirmed(text: str, span: tuple[int, int], starts: list[int]) -> bool:
    """Whether a mention is not denied in its clause. In "red and not blue", the denial is only of blue."""
    start, end = span
    before = _CLAUSE_END.split(text[max(0, start - LONGEST_MENTION) : start])[-1]
    after = _CLAUSE_END.split(text[end : end + LONGEST_MENTION])[0]
    precedes_another = any(end <= other < end + len(after) for other in starts)
    return not _DENIAL.search(before) and (precedes_another or not _DENIAL.search(after))
