"""Find the final answer in a reply that may also hold its reasoning."""

import json
import re
import string
from collections.abc import Iterator, Mapping
from contextlib import suppress
from fractions import Fraction
from typing import Any

from hmaw._util.text import normalise

_MARK = re.compile(r"####(?= *[^\sa-z]{0,3}\d)|\banswer\b[ *]{0,4}(?::|is\b[ *]{0,4}:?)", re.IGNORECASE)
_NUMBER = re.compile(
    r"(?<![\w.)])(-?)[$€£]?(\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?=\.\d))((?:\.\d+)?(?:[eE][-+]?\d\d?\b)?)(?:/([1-9]\d*))?"
)
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}")
_LETTER = re.compile(r"(?i:option |choice )?[(\[]?([A-Z])(?:[)\].:,]|$| [-(]| (?:because|as|is|since)\b)")
_ANOTHER_LETTER = re.compile(r"\W*(?:or |and )?\(?[A-Z](?:\)|,|\.?$)")


def boxed(reply: str) -> str | None:
    r"""What the last \boxed{…} holds."""
    if not (starts := [match.end() for match in re.finditer(r"\\(?:boxed|fbox) *\{", reply)]):
        return None
    depth = 1
    for brace in re.compile(r"\\.|[{}]").finditer(reply, starts[-1]):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            return reply[starts[-1] : brace.start()]
    return None


def marked_answer(reply: str) -> str | None:
    r"""What the last \boxed{…} holds, or the line after the last "####", "Answer:" or "the answer is"."""
    ends = [mark.end() for mark in _MARK.finditer(reply)]
    line = reply[ends[-1] :].lstrip(" *\n").partition("\n")[0].strip(" *") if ends else None
    return boxed(reply) or line or None


def final_number(reply: str) -> Fraction | None:
    """The number given as the answer, or else the last one. Working that breaks off in mid-sentence gives none."""
    *working, last = reply.strip().splitlines() or [""]
    stated = (last[2:] if last.startswith("A:") else marked_answer(reply) or "").rpartition("=")[2]
    if numbers := _numbers(stated):
        return None if re.search(r"\d or \W?\d", stated) else numbers[0]
    is_finished = not working or last.rstrip("* ").endswith((".", "!")) or number_in(last.strip("*$ ")) is not None
    return numbers[-1] if is_finished and (numbers := _numbers(reply)) else None


def number_in(text: str) -> Fraction | None:
    """The value of a text that is one number, perhaps with a currency or a percent sign."""
    numbers = _numbers(text) if _NUMBER.fullmatch(text.replace("\u2212", "-").strip().rstrip(" %")) else []
    return numbers[0] if numbers else None


def chosen_letter(reply: str, options: Mapping[str, Any]) -> str | None:
    """The letter of the option that `reply` settles on, by that letter or by the option's text."""
    lines = reply.strip().splitlines() or [""]
    for text in filter(None, [marked_answer(reply)] if marked_answer(reply) else [lines[-1], lines[0]]):
        text = re.sub(r"\\text\{|[*`$}]", "", text).strip()
        match = _LETTER.match(text.upper() if len(text.strip("().")) == 1 else text)
        if match and match[1] in options and not _ANOTHER_LETTER.match(text, match.end()):
            return match[1]
        if named := [letter for letter, option in options.items() if option and normalise(option) == normalise(text)]:
            return named[0]
    return None


def final_json(reply: str) -> Iterator[Any]:
    """The reply as JSON, if it is; else its last fenced block; else what lies between its outermost brackets."""
    brackets = re.search(r"[\[{]", reply)
    between = reply[brackets.start() : max(reply.rfind("]"), reply.rfind("}")) + 1] if brackets else ""
    fenced = [block.removeprefix("json") for block in reply.split("```")[1::2]]
    for text in (reply, *fenced[-1:], between):
        with suppress(ValueError, RecursionError):
            yield json.loads(text)
            return


def plain_words(text: str) -> list[str]:
    """The words of `text` as SQuAD and HotpotQA compare them: in lower case, without punctuation or articles."""
    return re.sub(r"\b(?:a|an|the)\b", " ", text.lower().translate(str.maketrans("", "", string.punctuation))).split()


def _numbers(text: str) -> list[Fraction]:
    text = _LATEX_FRACTION.sub(r"\1/\2", text).replace("{,}", ",").replace("\u2212", "-")
    found = [parts for parts in _NUMBER.findall(text) if sum(map(len, parts)) < 100]
    return [Fraction(sign + whole.replace(",", "") + part) / int(below or 1) for sign, whole, part, below in found]
