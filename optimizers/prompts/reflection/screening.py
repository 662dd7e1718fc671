"""Refuse a proposal before any row is spent on it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from hmaw._util.text import clip

COPIED_WORDS = 12  # So many of a row's words in a row make a copy.
FEWEST_WORDS = 5  # So do so many, if they are a whole input or stand in quotation marks.
COMMON = 3  # Words that so many rows share are the task's own phrasing.
REJECTIONS_TOLD = 3
REJECTIONS_HEADING = "These earlier proposals were rejected. Write something else, without their faults:"
QUOTATION = re.compile('["\u201c]([^"\u201c\u201d]*)["\u201d]')
PLACEHOLDER = re.compile(r"\{\{[^{}\n]+\}\}|\$?\{[A-Za-z_][\w.\[\]-]*(?:![rsa])?(?::[^{}\s]*)?\}|\{%.+?%\}|%\(\w+\)s")


class ProposalFilter:
    """The rules that every proposal must keep, and the record of those that did not.

    Args:
        inputs: The texts of the rows that a proposal may have been shown.
        locked: Passages that must stay in the instructions that hold them.
        max_words: The most words that an agent's instructions may grow to.

    Attributes:
        rejected: How many proposals were refused, by their flaw.
    """

    def __init__(self, inputs: Iterable[str], locked: Sequence[str] = (), max_words: int | None = None) -> None:
        self.max_words = max_words
        self.rejected = Counter[str]()
        self._inputs = list(inputs)
        self._locked = locked
        self._reasons: dict[str, list[str]] = defaultdict(list)

    def broken_rule(self, before: str, after: str) -> str | None:
        """Why instructions may not change from `before` to `after`, or None if they may."""
        if any(after.count(passage) < before.count(passage) for passage in self._locked):
            return "changes a locked passage"
        if has_other_placeholders(before, after):
            return "changes a placeholder"
        if self.max_words and len(after.split()) > max(self.max_words, len(before.split())):
            return "too long"
        return None

    def is_copied(self, text: str, seed: str) -> bool:
        """Whether `text` quotes a row, in words that the `seed` instructions do not have."""
        written, allowed = (f" {bare(each)} " for each in (text, seed))
        words = written.split()
        starts = range(len(words) - COPIED_WORDS + 1)
        stretches = {f" {' '.join(words[start : start + COPIED_WORDS])} " for start in starts}
        quotations = map(bare, QUOTATION.findall(text))
        stretches |= {f" {each} " for each in quotations if len(each.split()) >= FEWEST_WORDS}
        counts = {stretch: sum(stretch in row for row in self._rows) for stretch in stretches}
        counts |= {row: count for row, count in self._short_rows.items() if row in written}
        return any(0 < count < COMMON and passage not in allowed for passage, count in counts.items())

    def reject(self, agent: str, flaw: str, text: str) -> None:
        self.rejected[flaw] += 1
        self.warn(agent, flaw, text)

    def warn(self, agent: str, flaw: str, text: str) -> None:
        """Have the reflector told of a flaw in something that it wrote for `agent`."""
        self._reasons[agent].append(f"- {flaw.capitalize()}: {clip(' '.join(text.split()), 160)}".rstrip(": "))

    def briefing(self, agent: str) -> str:
        """The latest rejections, for the reflector."""
        reasons = self._reasons[agent][-REJECTIONS_TOLD:]
        return "\n".join([REJECTIONS_HEADING, *reasons]) if reasons else ""

    @cached_property
    def _rows(self) -> list[str]:
        """The words of each input, with a space at each end."""
        return [f" {bare(text)} " for text in self._inputs]

    @cached_property
    def _short_rows(self) -> Counter[str]:
        """Those that are too short for `COPIED_WORDS`, but long enough to be a copy whole."""
        return Counter(row for row in self._rows if FEWEST_WORDS <= row.count(" ") - 1 < COPIED_WORDS)


def has_other_placeholders(before: str, after: str) -> bool:
    """Whether a template lost a placeholder, or gained one that nothing would fill."""
    expected = set(PLACEHOLDER.findall(before))
    return bool(expected) and set(PLACEHOLDER.findall(after)) != expected


def bare(text: str) -> str:
    """The words of `text` alone. Each Chinese or Japanese character counts as one."""
    return " ".join(re.findall(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+", text.casefold()))
