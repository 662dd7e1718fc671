"""Read the number that a reply gives as its answer. Patterns read plain numbers, and math-verify all others."""

import re
import unicodedata
from fractions import Fraction

from hmaw.answers import mathematics
from hmaw.answers.statements import last_line, offers_boxes, statements

LONGEST = 100  # The most characters in a number or an expression.

_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12, "万": 10**4, "亿": 10**8}
_SCALE = "|".join(_SCALES)
_PLAIN = re.compile(
    r"(?P<sign>[-+]?)(?:(?P<whole>\d+) (?=\d+/))?"
    r"(?P<digits>(?:\d{1,3}(?:(?:,\d{3})+|(?: \d{3})+)|\d+|(?=\.\d))(?:\.\d+)?(?:[eE][-+]?\d\d?)?)"
    rf"(?:/(?P<below>[1-9]\d*))? ?(?P<scale>{_SCALE})?"
)
_DIGITS = rf"(?:\d{{1,3}}(?: \d{{3}})+(?!\d)|\.?\d+)(?:[.,:]\d+|\.(?=\\))*(?:[eE][-+]?\d+)?(?: ?(?:{_SCALE}))?"
_SYMBOL = r"\\[a-zA-Z]+|[{}π√²³¼-¾⅐-⅞]|sqrt\(\d+\)|(?<=\d)(?:pi|[ixyz])\b"
_OPERATOR = r"[-+*/^\u00d7·÷\u2013]"
_TERM = rf"(?:{_DIGITS}|{_SYMBOL})"
# A number with all that belongs to it, so that no part of an expression is taken for its value.
_QUANTITY = re.compile(
    rf"(?<![A-Za-z\d_.)])-?{_TERM}(?:\)? ?{_OPERATOR} ?\(?-?{_TERM}| ?(?:{_SYMBOL})|(?<=\D) ?{_DIGITS}| \d+/\d+)*+"
)
_MARKUP = [
    (re.compile(pattern), plain)
    for pattern, plain in {
        r"(?<=\d)(?:\\[,!;: ]|[\u00a0\u2009\u202f])(?=\d{3}(?!\d))|\{,\}|,\\!": ",",
        r"\\(?:text\w*|math(?:rm|bf)|mbox) ?\{([^{}]*)\}": r" \1 ",
        r"\\[dt]?frac\{(\d+)\}\{(\d+)\}": r" \1/\2",
        r"\^\{?\\circ\}?|(?<=[a-z]) ?(?:\^(?:\{-?\d\}|-?\d)|[²³])": "",  # Degrees, and a unit's power.
        r"\\?[$€£¥₹]|\\(?:left|right|displaystyle)\b": "",
        r"\\[,!;: ()\[\]]|\\q?quad|\\(?=%)": " ",
        r"\\approx|≈": "=",
        r"(?<=\d)\*\*(?=\d)": "^",
        "\u2212|\\b(?:minus|negative) (?=\\d)(?<!\\d minus )": "-",
        r"(?<=\d)['\u2019](?=\d{3}(?!\d))": ",",
        r"(?<=\d)k\b": " thousand",
        r"[ \t]+": " ",
        r"(?<![\w)] )(?<![\w)])- (?=\d+/)": "-",
    }.items()
]
_OPENING = re.compile(r"[\W_]*(?:(?:about|approximately|around|exactly) )?", re.IGNORECASE)
_ALTERNATIVES = re.compile(
    r"\d[%)*]*,? (?:or|to) \W{0,2}\d|\bbetween \d[\d.,]* and \d|\b(?:is not|isn't) \W{0,2}\d", re.I
)
# A statement that opens with a denial, a bound, a list of numbers, or a time in two units.
_NO_ONE_NUMBER = re.compile(
    r"\W*(?:not\b|[<>≤≥]|\\[lg]eq?\b|\d[\d.]*(?:, |,? and | (?:hours?|h|minutes?|feet|ft) (?:and )?)-?\d)"
)
_TIME_SPAN = re.compile(
    r"\b(?:in|after|for|over|within|during|every) (?:the )?\d+ (?:second|minute|hour|day|week|month|year)s?\b", re.I
)
_SENTENCE_END = re.compile(r"(?<=[^\d\s][.!?])\s+|(?<=\d[.!?])\s+(?=[A-Z])|(?<=[\u3002\uff01])|\n")
_ENDING = re.compile(
    r"[.!\u3002\uff01][\W_]*$"  # A last line is finished if it ends as a sentence does,
    r"|(?:[:=]|\b(?:is|are)\b)[\W_]*\d[\d.,/]*(?: ?[^\W\d]+){0,6}+[\s*%)]*$"  # or with a result,
    r"|^[\W_]*\d[\d.,/]*[\s*%]*$"  # or is only a number.
)
# A check of the result before it: an equation in brackets, or a last sentence that opens with "Check:".
_CHECK = re.compile(
    r"(?:(?<=[^\W_]|[%*])|(?<=[^\W_][.!])) \((?:[^\W\d]+[:,]? ){0,6}+[^()=\n]{0,80}=[^()\n]{0,80}\)(?=[.!]?[ *]*$)"
    r"|(?<=[\w*][.!])\s+\W{0,3}(?:to )?(?:check|verify|verification)\W{0,2}[:,][^\n=]{0,80}=(?:[^\n.]|\.\d){0,40}\W*\Z",
    re.IGNORECASE | re.MULTILINE,
)
# A closing remark whose number is no quantity: "(Step 3 of 3)", "[see page 4]", or the sentence "Confidence: 95%".
_PLACE = r"(?:see |from |source: )?(?:step|part|page|p\.|question|section|table|line) ?\d+(?:(?: of |/)\d+)?"
_CONFIDENCE = r"confidence\W{1,4}\d[\d./]*%?"
_REMARK = re.compile(
    rf"(?<=\S)\s+[*_]*[(\[](?:{_PLACE}|{_CONFIDENCE})\.?[)\]][.*_]*\s*\Z"
    rf"|(?<=[.!])\s+[*_]*(?:step \d+(?: of |/)\d+|{_CONFIDENCE})[.*_]*\s*\Z",
    re.IGNORECASE,
)
# A source's number, as in "12 apples [1]." After a verb such as "is", a number in brackets is the answer itself.
_CITATION = re.compile(r"(?<=[\w.%*])(?<!\bis)(?<!\bare)(?<!\bwas) ?(?:\[\^?\d\d?(?:, ?\d\d?)*\])+(?=[.,;]?(?:\s|$))")
_GOES_ON = re.compile(r"(?:\b(?:and|or|so|but|then|the|an?|of|to|is|x|in|for|per|times|plus|minus)|[-+/=,])\s*$")


def final_number(reply: str) -> Fraction | None:
    """Read the number marked as the answer, or else the last one. A reply that stops mid-sentence has none."""
    if offers_boxes(reply):
        return None
    reply = _without(_CHECK, _without(_REMARK, _without(_CITATION, reply)))
    ending = last_line(reply)
    for statement in [ending[2:]] if ending.startswith("A:") else statements(reply):
        text = _plain(statement).rpartition("=")[2]
        if _quantities(text):
            return _stated_number(text)
    lines = _plain(reply).strip()
    ending = last_line(lines)[-2 * LONGEST :]
    if "\n" in lines and (not _ENDING.search(ending) or _GOES_ON.search(ending)):
        return None
    sentence = next((each for each in reversed(_SENTENCE_END.split(lines)) if _quantities(each)), "")
    found = _candidates(sentence.rpartition("=")[2]) or _candidates(sentence)
    return _value(found[-1]) if found and not _ALTERNATIVES.search(sentence.rpartition("=")[2]) else None


def number_in(text: str) -> Fraction | None:
    """Read a text that is one plain number, perhaps with a currency or a percent sign."""
    return _plain_value(_plain(text).strip().rstrip(" %")) if len(text) < LONGEST else None


def _without(aside: re.Pattern[str], reply: str) -> str:
    """Remove each match of `aside` that follows a line with a number. Any other may hold the answer."""

    def replacement(found: re.Match[str]) -> str:
        follows_number = re.search(r"\d", last_line(reply[max(0, found.start() - LONGEST) : found.start()]))
        return "" if follows_number else found[0]

    return aside.sub(replacement, reply)


def _stated_number(statement: str) -> Fraction | None:
    """Read the number that a statement opens with, or else its only number."""
    sentence = next(each for each in _SENTENCE_END.split(statement) if _quantities(each))
    if _ALTERNATIVES.search(sentence) or _NO_ONE_NUMBER.match(sentence):
        return None
    first = _quantities(sentence)[0]
    if _OPENING.fullmatch(sentence, 0, first.start()):
        return _value(first[0])
    found = set(_candidates(sentence))
    return _value(found.pop()) if len(found) == 1 else None


def _candidates(sentence: str) -> list[str]:
    """List the numbers that may be the answer: those in bold, else those outside asides and time spans, else all."""
    bold = " ; ".join(sentence.split("**")[1::2])
    main = re.sub(r"(?<= )\([^()]*\)(?=[\s.]*$)", ";", _TIME_SPAN.sub(";", sentence))
    found = _quantities(bold) or _quantities(main) or _quantities(sentence)
    return [quantity[0] for quantity in found]


def _quantities(text: str) -> list[re.Match[str]]:
    return [quantity for quantity in _QUANTITY.finditer(text) if re.search(r"[\d¼-¾⅐-⅞]", quantity[0])]


def _value(quantity: str) -> Fraction | None:
    if len(quantity) >= LONGEST:
        return None
    if re.search(r"\\(?:overline|bar|dot)", quantity):  # A repeating decimal, which math-verify misreads.
        return None
    quantity = re.sub(r"[¼-¾⅐-⅞]", _as_fraction, quantity).strip("{ " if "}" not in quantity else " ")
    if (value := _plain_value(quantity)) is not None:
        return value
    # Digits that are joined only by punctuation are a range, a date, a time, a list or another country's decimal.
    if re.fullmatch(r"[-\u2013\d.,:/ ]+", quantity):
        return None
    return mathematics.rational_value(quantity.replace("²", "^2").replace("³", "^3"))


def _as_fraction(character: re.Match[str]) -> str:
    return " " + unicodedata.normalize("NFKC", character[0]).replace("\u2044", "/")


def _plain_value(text: str) -> Fraction | None:
    if not (parts := _PLAIN.fullmatch(text)):
        return None
    value = int(parts["whole"] or 0) + Fraction(re.sub("[, ]", "", parts["digits"])) / int(parts["below"] or 1)
    return value * _SCALES.get(parts["scale"], 1) * (-1 if parts["sign"] == "-" else 1)


def _plain(text: str) -> str:
    """Remove currency signs, and the LaTeX that only formats a number."""
    for pattern, plain in _MARKUP:
        text = pattern.sub(plain, text)
    return text
