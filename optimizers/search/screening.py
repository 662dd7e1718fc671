"""The one screen that every proposed text passes before a row is spent on it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from hmaw._util.text import clip, sentences
from hmaw.optimizers.search.passages import passage_around
from hmaw.prompting.templates import ANY_PLACEHOLDER
from hmaw.teamfile.undoing import Deleted

COPIED_WORDS = 12  # So many of a row's words in a row make a copy.
FEWEST_WORDS = 5  # So do so many, if they are a whole input or stand in quotation marks.
COMMON = 3  # Words that so many rows share are the task's own phrasing.
REFUSALS_TOLD = 3
COPIED = "copied from a row"
DELETED = "deleted by the user"
QUOTATION = re.compile('["\u201c]([^"\u201c\u201d]*)["\u201d]')


class Screen:
    """The rules that every proposal must keep, and the record of those that did not.

    Args:
        inputs: The texts of the rows that a proposer may have been shown.
        labels: Their right answers. Only a long one can be copied, since an invented example may hit on a short one.
        locked: Passages that must stay in the instructions that hold them.
        max_words: The most words that an agent's instructions may grow to.
        deleted: The lines that the team's user took out by hand.

    Attributes:
        rejected: How many proposals, or passages of them, were refused for each flaw.
    """

    def __init__(
        self,
        inputs: Iterable[str],
        labels: Iterable[str] = (),
        locked: Sequence[str] = (),
        max_words: int | None = None,
        deleted: Deleted | None = None,
    ) -> None:
        self._deleted = deleted or Deleted()
        self.max_words = max_words
        self.rejected = Counter[str]()
        self._inputs = [*inputs, *(label for label in labels if len(label.split()) >= COPIED_WORDS)]
        self._locked = locked
        self._refusals: dict[str, list[str]] = defaultdict(list)

    def broken_rule(self, before: str, after: str) -> str | None:
        """Say why instructions may not change from `before` to `after`, or return None if they may."""
        if any(after.count(passage) < before.count(passage) for passage in self._locked):
            return "changes a locked passage"
        if any(self._deleted.has_line(line) for line in after.splitlines() if line not in before):
            return DELETED
        if _has_other_placeholders(before, after):
            return "changes a placeholder"
        if self.max_words and len(after.split()) > max(self.max_words, len(before.split())):
            return "too long"
        return None

    def cleaned(self, agent: str, block: str, own: str) -> str:
        """Return the `block` that may follow the user's `own` text. A flawed line goes, with the lines that need it."""
        lines, dropped = block.splitlines(), set[int]()
        said = set(map(bare, sentences(own)))
        for place, line in enumerate(lines):
            if place not in dropped and (flaw := self._flaw_of(line, own)):
                dropped.update(passage_around(lines, place))
                self.reject(agent, flaw, line)
            elif line.rstrip().endswith((".", "!", "\u3002")) and said.issuperset(map(bare, sentences(line))):
                dropped.add(place)
        kept = [line for place, line in enumerate(lines) if place not in dropped]
        return self._within_limit(agent, re.sub(r"\n{3,}", "\n\n", "\n".join(kept)).strip(), own)

    def _flaw_of(self, line: str, own: str) -> str | None:
        if self.is_copied(line, own):
            return COPIED
        if self._deleted.has_line(line):
            return DELETED
        return "changes a placeholder" if "{" in line and _has_other_placeholders(own, f"{own}\n{line}") else None

    def _within_limit(self, agent: str, block: str, own: str) -> str:
        kept = block
        while kept and self.broken_rule(own, f"{own}\n{kept}") == "too long":
            kept = kept.rpartition("\n")[0].rstrip()
        if kept != block:
            self.reject(agent, "too long", block.removeprefix(kept))
        return kept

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
        self._refusals[agent].append(f"- Refused, as {flaw}: {clip(' '.join(text.split()), 160)}".rstrip(": "))

    def refusals(self, agent: str) -> list[str]:
        """The latest texts for an agent that were refused, as lines for the reflector."""
        return self._refusals[agent][-REFUSALS_TOLD:]

    @cached_property
    def _rows(self) -> list[str]:
        """The words of each input, with a space at each end."""
        return [f" {bare(text)} " for text in self._inputs]

    @cached_property
    def _short_rows(self) -> Counter[str]:
        """The inputs that are shorter than `COPIED_WORDS`, but long enough to count when copied whole."""
        return Counter(row for row in self._rows if FEWEST_WORDS <= row.count(" ") - 1 < COPIED_WORDS)


def _has_other_placeholders(before: str, after: str) -> bool:
    """Whether a text lost a placeholder, gained one that nothing would fill, or has other Jinja statements.

    In a text that is no template, a word in single braces is only a way to show a form.
    """
    old, new = ANY_PLACEHOLDER.findall(before), ANY_PLACEHOLDER.findall(after)
    if not old:
        return any(each.startswith(("{{", "{%")) for each in new)
    old_statements, new_statements = ([each for each in found if each.startswith("{%")] for found in (old, new))
    return set(old) != set(new) or old_statements != new_statements


def bare(text: str) -> str:
    """The words of `text` alone. Each Chinese or Japanese character counts as one."""
    return " ".join(re.findall(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+", text.casefold()))
