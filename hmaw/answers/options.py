"""Read which of a question's options a reply picks."""

import re
from collections.abc import Mapping
from typing import Any

from hmaw._util.text import normalise
from hmaw.answers.statements import offers_boxes, statements

_KEY = r"[A-Z]|\d{1,2}"
_ONLY_A_LETTER = re.compile(r"(?:option |choice )?[(\[]?([a-z])[)\]:]?")
_OPTION = (
    r"(?:(?:the|la|l'|die) ?|(?-i:a ))?(?:(?:option|choice|letter|opción|opção|opzione|alternativa|letra) )?|選択肢 ?"
)
_BECAUSE = "because|as|is|since|porque|ya que|pois|parce que|car|weil|perché"
_LEADING_KEY = re.compile(
    rf"(?i:(?:so,? |therefore,? )?(?:I (?:would )?(?:choose|pick|select|think) )?(?:{_OPTION}))"
    rf"[(\[「]? ?({_KEY})"
    rf"(?: ?[)\]:,」、\u3002]| ?\.(?!\d)|$| [-\u2013\u2014(]|\(| (?:{_BECAUSE})\b(?! (?:not|wrong|incorrect))"
    r"| ?(?:の|选?项|が正解(?:です|\u3002|$))| (?:es|é|è|est) l?a (?:\w+ )?(?:correct[ae]|correta|corretta))"
)
_NARROW = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}  # From full-width forms to ASCII.
_LOWER_KEY = re.compile(r"(?<=\()[a-z](?=\))")
_ANOTHER_KEY = re.compile(
    rf"[)\]]?\s*(?:[,/&、]|,? ?(?:or|and|o|y|ou|oder)\b)\s*(?:la )?\(?(?:{_KEY})(?:[).,、]|$| or\b| and\b)"
)
_MARKUP = re.compile(r"\\(?:text\w*|math\w+)\{|\\[()\[\]]|</?(?:b|strong)>|[*`$}]")


def chosen_letter(reply: str, options: Mapping[str, Any]) -> str | None:
    """Return the key of the option that `reply` picks, whether it gives the key or the option's text."""
    if offers_boxes(reply):
        return None
    if stated := statements(reply):
        for statement in stated:
            if key := _picked(statement, options):
                return key
            if any(word in options for word in re.findall(r"\b[A-Z]\b", statement)):
                return None  # It speaks of an option, and so takes back any earlier statement.
        return None
    lines = [line for line in reply.splitlines() if line.strip()]
    picks = [_picked(line, options) for line in lines]
    if lines and letter_of(lines[-1]):
        return picks[-1]
    # A reply that goes through the options in turn picks none of them.
    return picks[-1] or picks[0] if len(set(filter(None, picks))) == 1 else None


def letter_of(answer: Any) -> str | None:
    """Return the capital letter of an answer that is only an option's letter, such as "(b)"."""
    found = _ONLY_A_LETTER.fullmatch(normalise(answer))
    return found[1].upper() if found else None


def _picked(line: str, options: Mapping[str, Any]) -> str | None:
    text = _MARKUP.sub("", line.translate(_NARROW)).strip()
    if (letter := letter_of(text)) in options:
        return letter
    leading = _LEADING_KEY.match(_LOWER_KEY.sub(lambda key: key[0].upper(), text) if len(text) < 20 else text)
    if not (leading and leading[1] in options):
        key, _, rest = text.partition(" ")
        return _by_text(line, options) or _by_text(text, options) or (key if _by_text(rest, options) == key else None)
    names_another = _by_text(text[leading.end() :], options) not in (None, leading[1])
    return None if names_another or _ANOTHER_KEY.match(text, leading.end(1)) else leading[1]


def _by_text(text: str, options: Mapping[str, Any]) -> str | None:
    wanted = normalise(text)
    return next((key for key, option in options.items() if option != "" and normalise(option) == wanted), None)
