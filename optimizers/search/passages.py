"""Find the lines of a block that make no sense without a given line."""

import re
from collections import Counter
from collections.abc import Sequence

_LABEL = re.compile(r"\W*\w[\w ]{0,20}:")


def passage_around(lines: Sequence[str], place: int) -> range:
    """Return the worked example that a line is in, or else the line with those under it."""
    return _example_around(lines, place) or _lines_under(lines, place)


def _lines_under(lines: Sequence[str], start: int) -> range:
    """Return a line with the lines that are indented under it, or listed after its colon."""
    is_heading = lines[start].rstrip().endswith(":")
    end = start + 1
    while end < len(lines) and lines[end].strip() and (is_heading or _indent(lines[end]) > _indent(lines[start])):
        end += 1
    return range(start, end)


def _example_around(lines: Sequence[str], place: int) -> range | None:
    """Worked examples repeat a cycle of labels, such as "Input:" and "Output:"."""
    labels = [found[0] if (found := _LABEL.match(line)) else "" for line in lines]
    counts = Counter(filter(None, labels))
    above = place
    while counts[labels[above]] < 2:
        if above == 0 or not lines[above - 1].strip():
            return None
        above -= 1
    first = labels.index(labels[above])
    cycle = {label for label in labels[first : labels.index(labels[above], first + 1)] if counts[label] > 1}
    opener = min(cycle, key=labels.index)
    start = max(line for line in range(place + 1) if labels[line] == opener)
    if opener in labels[place + 1 :]:
        return range(start, labels.index(opener, place + 1))
    last = max(line for line, label in enumerate(labels) if label in cycle or line == place)
    return range(start, next((line for line in range(last, len(lines)) if not lines[line].strip()), len(lines)))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
