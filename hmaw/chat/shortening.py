"""Shorten what an agent has gathered, oldest first, when its model says that a request is too long."""

import re
from collections.abc import Sequence

from hmaw._util.text import clip

SHORTEST = 200  # Characters.
SHARE_CUT = 1 / 3  # The share of the total length that is cut at each refusal.
NOTE = "[shortened to fit the context]"


def shorter_lengths(lengths: Sequence[int]) -> list[int]:
    """Return the lengths to try next, cutting the first ones first. They stay the same if none can be cut."""
    excess, shorter = max(SHORTEST, int(sum(lengths) * SHARE_CUT)), []
    for length in lengths:
        cut = min(excess, max(0, length - SHORTEST))
        shorter.append(length - cut)
        excess -= cut
    return shorter


def shortened(text: str, length: int) -> str:
    return f"{clip(text, length)} {NOTE}"


def shorter_briefing(briefing: str) -> str:
    """Shorten the teammates' words in `briefing`, which are indented under their names. Keep the rest whole."""
    blocks = re.split(r"(?<=\n\n)(?=\S)", briefing)
    quotes = {place: found for place, block in enumerate(blocks) if (found := re.match(r"[^\n]+:\n  ", block))}
    words = [blocks[place][quote.end() :].rstrip().removesuffix(f" {NOTE}") for place, quote in quotes.items()]
    for (place, quote), said, length in zip(quotes.items(), words, shorter_lengths(list(map(len, words))), strict=True):
        if length < len(said):
            blocks[place] = quote[0] + shortened(said, length) + "\n\n" * (place < len(blocks) - 1)
    return "".join(blocks)
