"""Whether two answers differ only in form, as a vote must know."""

import json
import re
from decimal import Decimal
from fractions import Fraction
from string import ascii_uppercase
from typing import Any

import dspy
from pydantic import BaseModel

from hmaw._util.text import normalise, to_json, to_text
from hmaw.answers import mathematics
from hmaw.answers.numbers import final_number, number_in
from hmaw.answers.options import chosen_letter, letter_of
from hmaw.answers.statements import boxed, last_line, marked_answer
from hmaw.answers.thoughts import without_thoughts

# "007" is a label rather than a number, and "1,2" is a list.
_NUMBER = re.compile(r"[+-]?(?:(?:0|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*)(?:\.\d+)?|\.\d+)", re.ASCII)
_SUM = re.compile(r"(?:\d\)? ?[-+*/x\u00d7] ?[\d.,()$ ]+=|^\W*(?:total|sum|result)\W*:)([^=]+)$", re.IGNORECASE)
_LATEX = re.compile(r"\\[a-z]+|\^")
_LETTERS = dict.fromkeys(ascii_uppercase, "")


def same_answer(first: Any, second: Any) -> bool:
    """Whether two answers differ only in form: `1,000` and `1000.0`, `B` and `(b)`, or typed values part by part.

    Texts that hold working are compared by the answers that they end with.
    """
    if _canonical(first) == _canonical(second):
        return True
    if not (isinstance(first, str) and isinstance(second, str)):
        return False
    first, second = without_thoughts(first), without_thoughts(second)
    ours, theirs = _conclusion(first), _conclusion(second)
    if _canonical(ours) == _canonical(theirs):
        return True
    if _is_same_quantity(ours, theirs) or _is_same_quantity(theirs, ours):
        return True
    if letter := letter_of(ours) or letter_of(theirs):
        return chosen_letter(ours, _LETTERS) == chosen_letter(theirs, _LETTERS) == letter
    is_boxed = boxed(first) or boxed(second)
    if is_boxed and _LATEX.search(ours + theirs) and "\n" not in ours + theirs:
        return mathematics.is_equivalent(_in_box(ours), [_in_box(theirs)])
    return False


def _conclusion(text: str) -> str:
    """Return the answer that a text boxes or ends with. Return all of any other text, and of one with code."""
    if "```" in text:
        return text
    ending, stated = last_line(text), marked_answer(text)
    if stated and (stated in ending or boxed(text)):
        return stated
    total = _SUM.search(ending[-200:])
    return total[1].strip(" *") if total else text


def _is_same_quantity(bare: str, other: str) -> bool:
    """Whether `bare` is only a number, and `other` gives that number: alone, with a unit, or in a sentence."""
    value = _bare_number(bare)
    if value is None:
        return False
    if (others := _bare_number(other)) is not None:
        return value == others
    has_words = len(other.split()) > 2 or re.match(r"\W*[1-9][\d.,]* \w", other)
    return bool(has_words) and final_number(other) == value


def _bare_number(text: str) -> Fraction | None:
    return None if re.match(r"0\d", text) else number_in(normalise(text))


def _in_box(text: str) -> str:
    return rf"\boxed{{{text.rstrip('.').strip('$')}}}"


def parts_of(answer: Any) -> Any:
    """Convert only the top level of `answer` to JSON data, so that a set within it stays a set."""
    if isinstance(answer, BaseModel) and not isinstance(answer, dspy.Type):
        return dict(answer)
    if isinstance(answer, dict):
        return {to_text(key): item for key, item in answer.items()}
    return list(answer) if isinstance(answer, list | tuple) else to_json(answer)


def _canonical(answer: Any) -> Any:
    if isinstance(answer, set | frozenset):
        return sorted(map(_canonical, answer), key=json.dumps)
    value = parts_of(answer)
    if isinstance(value, dict):
        return {key: _canonical(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    text = normalise(value).replace("\u2212", "-")
    if type(value) is float or _NUMBER.fullmatch(text):
        digits = f"{Decimal(text.replace(',', '')) or Decimal(0):f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    return letter_of(text) or text
