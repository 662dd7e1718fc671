"""Reject a proposal before any row is spent on it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from hmaw._util.text import clip, normalise

LONGEST_INSTRUCTIONS = 6000  # Characters, unless the seed's are over half as long.
COPIED_WORDS = 12  # So many of a row's words in a row make a copy. So does a whole input of at least `FEWEST_WORDS`.
FEWEST_WORDS = 5
COMMON = 3  # Words that so many rows share are the task's own phrasing.
REJECTIONS_TOLD = 3


class ProposalFilter:
    """`inputs` are the texts of the rows that a proposal may have been shown."""

    def __init__(self, inputs: Iterable[str]) -> None:
        self._inputs = list(inputs)
        self._tried: dict[str, set[str]] = defaultdict(set)
        self._rejected: dict[str, list[str]] = defaultdict(list)

    def flaw(self, agent: str, text: str, is_cut_off: bool, current: str, seed: str) -> str | None:
        """Why `text` is not worth trying as `agent`'s instructions, or None if it is."""
        tried = self._tried[agent]
        tried.update((normalise(current), normalise(seed)))
        flaws = {
            "empty": lambda: not text,
            "cut off": lambda: is_cut_off,
            "too long": lambda: len(text) > max(LONGEST_INSTRUCTIONS, 2 * len(seed)),
            "already tried": lambda: normalise(text) in tried,
            "copied from a case": lambda: self._copies(text, seed),
        }
        if flaw := next((flaw for flaw, found in flaws.items() if found()), None):
            self._rejected[agent].append(f"- {flaw.capitalize()}: {clip(' '.join(text.split()), 160)}".rstrip(": "))
        else:
            tried.add(normalise(text))
        return flaw

    def rejected(self, agent: str) -> str:
        """The latest rejections, for the model that wrote them."""
        return "\n".join(self._rejected[agent][-REJECTIONS_TOLD:])

    def _copies(self, text: str, seed: str) -> bool:
        written, allowed = (f" {_bare(each)} " for each in (text, seed))
        vocabulary, rows = set(written.split()), defaultdict[str, int](int)
        for given in self._words:
            for passage in set(_passages(given, vocabulary)):
                rows[passage] += passage in written and passage not in allowed
        return any(0 < count < COMMON for count in rows.values())

    @cached_property
    def _words(self) -> list[list[str]]:
        return [_bare(text).split() for text in self._inputs]


def _bare(text: str) -> str:
    """Its words alone. Each Chinese or Japanese character counts as one."""
    return " ".join(re.findall(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+", text.casefold()))


def _passages(words: list[str], vocabulary: set[str]) -> Iterator[str]:
    """The stretches of `words` that are long enough to be a copy, and use only this vocabulary."""
    length, run = min(COPIED_WORDS, len(words)), 0
    for end, word in enumerate(words if length >= FEWEST_WORDS else (), 1):
        run = run + 1 if word in vocabulary else 0
        if run >= length:
            yield f" {' '.join(words[end - length : end])} "
