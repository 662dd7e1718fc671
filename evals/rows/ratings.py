"""People's ratings of logged replies, and their comments. A row holds them in fields that are not inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import dspy

from hmaw._dspy import input_keys
from hmaw._util.text import normalise, to_text
from hmaw.errors import InputError
from hmaw.evals.rows.cells import is_blank, structured
from hmaw.evals.rows.examples import label_names

LOGGED, RATING, COMMENT, EXPECTED = "logged_reply", "rating", "comment", "expected"
NEUTRAL = 0.5
MOST_STARS = 5
_REWARDS = ("reward", "reward_info", "success")
THUMBS = dict.fromkeys(("up", "thumbs up", "thumbs_up", "good", "yes", "true", "pass", "\U0001f44d"), 1.0)
THUMBS |= dict.fromkeys(("down", "thumbs down", "thumbs_down", "bad", "no", "false", "fail", "\U0001f44e"), 0.0)


def as_ratings(cells: list[Any]) -> list[float | None]:
    """Scale a column of ratings to run from 0 to 1. They may be thumbs, -1 and 1, shares, or 1 to 5 stars."""
    numbers = [None if is_blank(cell) else _number(cell) for cell in cells]
    given = [number for number in numbers if number is not None]
    low, high = (1, MOST_STARS) if max(given, default=0) > 1 else (-1, 1) if min(given, default=0) < 0 else (0, 1)
    if strays := [number for number in given if not low <= number <= high]:
        raise InputError(f"Ratings go from 0 to 1, from -1 to 1, or from 1 to {MOST_STARS}; got {strays[0]:g}.")
    return [None if number is None else (number - low) / (high - low) for number in numbers]


def _number(cell: Any) -> float:
    word = normalise(cell)
    try:
        return THUMBS[word] if word in THUMBS else float(word)
    except ValueError:
        raise InputError(f"A rating is a number, or a thumb such as up or down; got {to_text(cell)[:40]!r}.") from None


def rewards_in(records: Sequence[Mapping[str, Any]]) -> list[float | None]:
    """Read each conversation's rating from a column such as tau-bench's `reward`, if its scale is known."""
    cells = [next((record[name] for name in _REWARDS if name in record), None) for record in records]
    try:
        return as_ratings([cell.get("reward") if isinstance(cell, dict) else cell for cell in map(structured, cells)])
    except InputError:
        return [None] * len(records)


def is_excluded(reply: Mapping[str, Any]) -> bool:
    """Whether a file for fine-tuning marks a reply as one not to learn from, as OpenAI's `"weight": 0` does."""
    return any(reply.get(key) in (0, "0") for key in ("weight", "loss", "train", "training"))


def rating_of(row: dspy.Example) -> float | None:
    """Return the rating of the row's logged reply, from 0 to 1."""
    rating = row.get(RATING) if LOGGED in row else None
    return float(rating) if isinstance(rating, int | float) and 0 <= rating <= 1 else None


def comment_of(row: dspy.Example) -> str:
    marked = input_keys(row)
    is_remark = marked is not None and COMMENT not in (*marked, *label_names(row))
    return to_text(row[COMMENT]).strip() if is_remark and not is_blank(row.get(COMMENT)) else ""


def feedback_on(row: dspy.Example) -> str:
    """Describe for a reflector the logged reply, and any rating of it or comment on it."""
    rating, comment = rating_of(row), comment_of(row)
    lines = [f"An earlier reply was: {to_text(row[LOGGED])}"] if LOGGED in row else []
    if rating is not None and rating != NEUTRAL:
        lines.append(f"A person rated that reply as {'good' if rating > NEUTRAL else 'bad'}.")
    if comment:
        lines.append(f"A person commented: {comment}")
    if LOGGED in row and row.get(EXPECTED, row[LOGGED]) != row[LOGGED]:
        lines.append(f"A person expected: {to_text(row[EXPECTED])}")
    return "\n".join(lines)
