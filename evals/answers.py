"""Find the final answer in a reply that may also hold its reasoning."""

import re
from fractions import Fraction

_MARK = re.compile(r"^[ *]*(?:####|A:)|####(?= *\W?\d)|\banswer\b[ *]*(?::|is\b[ *]*:?)", re.IGNORECASE | re.MULTILINE)
_NUMBER = re.compile(r"(?<![\w.)])(-?)[$€£]?(\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?=\.\d))(\.\d+)?(?:/([1-9]\d*))?")


def marked_answer(reply: str) -> str | None:
    """The line that follows the last "####", "A:", "Answer:" or "the answer is"."""
    marks = list(_MARK.finditer(reply))
    return reply[marks[-1].end() :].strip().partition("\n")[0].strip(" *") or None if marks else None


def final_number(reply: str) -> Fraction | None:
    """The number given as the answer, or else the last one. Working that breaks off in mid-sentence gives none."""
    if numbers := _numbers(marked_answer(reply) or ""):
        return numbers[0]
    *working, last = reply.strip().splitlines() or [""]
    is_finished = not working or last.rstrip("* ").endswith((".", "!")) or _NUMBER.fullmatch(last.strip("*$ "))
    return numbers[-1] if is_finished and (numbers := _numbers(reply)) else None


def _numbers(text: str) -> list[Fraction]:
    found = [parts for parts in _NUMBER.findall(text) if sum(map(len, parts)) < 100]
    return [Fraction(sign + whole.replace(",", "") + part) / int(below or 1) for sign, whole, part, below in found]
