"""The edits that a reflector writes, one to a line, and how code applies them to a text.

    A new rule.
    Replace: "old words" -> "new words"
    Remove: "old words"

Any line that is not one of the last two is an addition. So a reflector too small to follow the form, or one that
writes the instructions out again, can add to a text but never lose any of it.
"""

import re
from dataclasses import dataclass

from hmaw._util.text import sentences
from hmaw.optimizers.core.lessons import BULLET
from hmaw.optimizers.prompts.reflection.screening import bare

HINT_OPENING = "typical words: "  # In the line that describes a label.

_MARKUP = re.compile(
    r"^(?:[-*\u2022]\s+|\d+[.)]\s+|(?:add|rule|case)(?: \d+)?:\s*)+|(?<!\w)\*\*(?=\w)|(?<=\S)\*\*(?!\w)", re.I
)
_QUOTED = '["\u201c`](.*?)["\u201d`]'
_REPLACE = re.compile(rf"replace:?\s*{_QUOTED}\s*(?:->|=>|\u2192|with:?)\s*{_QUOTED}\.?", re.IGNORECASE)
_REMOVE = re.compile(rf"(?:remove|delete):?\s*{_QUOTED}\.?", re.IGNORECASE)
_MALFORMED = re.compile(r"(?:replace|remove|delete):", re.IGNORECASE)
# A line about the edits. "Current instructions" is a field of the request, and means nothing to an agent.
_REMARK = re.compile(r"\bcurrent[ _]instructions\b", re.IGNORECASE)
_HINT = re.compile(rf"\({HINT_OPENING}[^()]+\)")


@dataclass(frozen=True)
class TextEdit:
    """With no `old`, it adds `new` as a line at the end. Otherwise `new`, which may be empty, replaces `old`."""

    new: str
    old: str = ""

    def apply(self, text: str, seed: str) -> str:
        """The edited `text`. A blank line parts the added lines from what is left of the `seed`."""
        if not self.old:
            last = text.rpartition("\n")[2]
            gap = "\n" if last.startswith(BULLET) and last not in seed else "\n\n"
            return f"{text}{gap}{BULLET}{self.new}".strip()
        before, found, after = text.partition(self.old)
        if not found:
            return text
        start, _, opening = before.rpartition("\n")
        closing, _, end = after.partition("\n")
        if not self.new and not (opening + closing).strip(" -*."):
            return f"{start}\n{end}".strip()  # Nothing is left of its line.
        return f"{before}{self.new}{after if self.new else after.removeprefix(' ')}".strip()

    def __str__(self) -> str:
        if not self.old:
            return self.new
        return f'Replace: "{self.old}" -> "{self.new}"' if self.new else f'Remove: "{self.old}"'


def read_edits(reply: str, current: str) -> list[TextEdit]:
    """The edits in `reply`, without its remarks on them, and without the sentences that `current` has already."""
    known = {bare(_without_markup(each)) for each in sentences(current)}
    edits = []
    for line in map(_without_markup, reply.splitlines()):
        if named := _REPLACE.fullmatch(line) or _REMOVE.fullmatch(line):
            old, new = (*named.groups(), "")[:2]
            if old.strip() and current.count(old) == 1:  # Words that stand twice name no one passage.
                edits.append(TextEdit(new, old))
                continue
            line = new
        if _is_heading(line) or _MALFORMED.match(line) or _REMARK.search(line) or _restates_a_label(line, current):
            continue
        rules = [each for each in sentences(line) if not _MALFORMED.match(each)]
        if fresh := [each for each in rules if bare(each) and bare(each) not in known]:
            edits.append(TextEdit(" ".join(fresh)))
    return edits


def _without_markup(line: str) -> str:
    return _MARKUP.sub("", line.strip()).strip()


def _restates_a_label(line: str, current: str) -> bool:
    """A small reflector rewords the lines that describe the labels, and copies their typical words."""
    return any(hint in current for hint in _HINT.findall(line))


def _is_heading(line: str) -> bool:
    return line.endswith(":") or line.startswith(("#", "```"))
