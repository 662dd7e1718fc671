"""Find an input that gives the label away."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hmaw._util.text import to_text
from hmaw.evals.rows.cells import is_blank
from hmaw.evals.rows.examples import accepted_answers

ROWS_READ = 200
NEARLY_ALL = 0.9
FEWEST_ROWS = 5  # To tell a leak from chance.

Rows = Sequence[Mapping[str, Any]]

_CODE = re.compile(r"[!-~]*\d[!-~]*")
_END_MARKS = re.compile(r"(?:\s|\.|</s>|<[|\w]{3,20}>|#+ end){0,12}\Z")
_REPLY_MARK = re.compile(r"(?:(?:answer|response|assistant|output|label)(?:\W{0,3}:|\|?>)|\[/inst\]|>assistant)\W*\Z")


def holds_label(rows: Rows, column: str, label: str) -> bool:
    """Tell whether `column` mentions its own row's label more often than another label, in nearly every row.

    So a prompt that lists all the labels does not hold any one of them.
    """
    rows = _spread(rows, label)
    labels = [_label_text(row[label]) for row in rows]

    def holds(place: int) -> bool:
        text, own = _plain(rows[place].get(column, "")), labels[place]
        other = next((each for each in labels[place:] + labels[:place] if each not in own), None)
        return _count(own, text) > (_count(other, text) if other else 0)

    return _nearly_all(holds, range(len(rows)))


def encodes_label(rows: Rows, column: str, label: str) -> bool:
    """Whether `column` holds codes, such as BILL-17, whose letters tell the label in most rows."""
    rows = _spread(rows, label)
    codes = [to_text(row.get(column)).strip() for row in rows]
    if len(rows) < FEWEST_ROWS or not _nearly_all(lambda code: bool(_CODE.fullmatch(code)), codes):
        return False
    labels = [_label_text(row[label]) for row in rows]
    by_letters: dict[str, Counter[str]] = defaultdict(Counter)
    for code, own in zip(codes, labels, strict=True):
        by_letters[" ".join(re.findall(r"\b[a-z]+|(?<=_)[a-z]+", code.casefold()))][own] += 1
    telling = [count for letters, count in by_letters.items() if letters and len(count) == 1 and count.total() > 1]
    told = sum(count.total() for count in telling)
    named = sum(own in code.casefold() for code, own in zip(codes, labels, strict=True) if own.isalpha() and own[2:])
    return len(set(labels)) > 1 and max(told, named) > len(rows) / 2


def ends_with_reply(rows: Rows, column: str, label: str) -> bool:
    """Whether nearly every row's `column` ends with a mark such as "Response:" and the label, as training texts do."""

    def ends(row: Mapping[str, Any]) -> bool:
        before, found, after = _plain(row.get(column, "")).rpartition(_label_text(row[label]))
        return bool(found and _END_MARKS.match(after) and _REPLY_MARK.search(before[-40:]))

    return _nearly_all(ends, _spread(rows, label))


def repeats(rows: Rows, column: str, other: str) -> bool:
    """Whether nearly every row's `column` holds all of its `other`."""
    return _nearly_all(lambda row: _plain(row[other]) in _plain(row.get(column, "")), _spread(rows, other))


def _spread(rows: Rows, filled: str) -> Rows:
    """Sample rows evenly from those that have a value in the column `filled`."""
    some = rows[:: max(1, len(rows) // ROWS_READ)]
    return [row for row in some if not is_blank(row.get(filled)) and _label_text(row[filled])]


def _nearly_all(check: Callable[[Any], bool], items: Sequence[Any]) -> bool:
    """Tell whether nearly all items pass `check`. Even a small file may have one exception."""
    misses = sum(not check(item) for item in items)
    return bool(items) and (misses <= (1 - NEARLY_ALL) * len(items) or (misses == 1 and len(items) >= FEWEST_ROWS))


def _label_text(label: Any) -> str:
    return _plain(accepted_answers(label)[0]).rstrip(".")


def _plain(value: Any) -> str:
    return " ".join(to_text(value).casefold().split())


def _count(label: str, text: str) -> int:
    return len(re.findall(rf"(?<![a-z\d]){re.escape(label)}(?![a-z\d])", text)) if label in text else 0
