"""Find where a reply that also holds its working states its answer."""

import re

_ANSWER = "answer|antwort|antwoord|réponse|respuesta|resposta|risposta|ответ|odpowiedź|cevap|jawaban"
_OPTION = "opción|opção|opzione|alternativa|option"
_RIGHT = "correct[ae]?|correta|corretta|giusta|final[e]?|más adecuada"  # As they follow their noun.
_CHOICE = rf"(?:correct|right|best|final|richtige) (?:option|choice)|(?:{_OPTION}) (?:{_RIGHT})"
_IS = "is|would be|ist|lautet|est|es|sería|é|è|to(?= \\W?[A-Z]\\b)|adalah"
# A heading of Markdown is numbered as in "1. Add", or has words and then more text below it.
_HEADING = r" *\**\d+\** ?[-.):\u2013][ *]*[^\W\d]|(?=.{0,80}[^\W\d]{2}).{0,200}\n\s*\S"
_MARK = re.compile(
    rf"(?<!#)####(?= *[^\sa-z]{{0,3}}\d)(?!{_HEADING})|<answer>|\belijo\b"
    r"|\bla opción (?=\w es la (?:\w+ )?correcta)|(?:よって|したがって)、?(?=\wが正解)"
    rf"|(?<!this )(?<!that )\b(?:(?:{_ANSWER})(?: (?:{_RIGHT}|to (?:the|this) question))?|{_CHOICE})\b"
    rf"[ *]{{0,4}}(?::|\u2014(?= [A-Z]\b\W*$)|(?:{_IS})\b[ *]{{0,4}}:?)"
    r"|^[#* ]*(?:\d+[.)] [* ]*)?(?:final )?answer[* ]*$|^[* ]*correct:|\"answer\": *\"?|故?选(?=[ (\uff08]?[A-Z])"
    r"|(?:答案|答え|正解|正答|解答|回答|選択肢(?=は)|정답)[ *]{0,4}(?:[是为為は은][:\uff1a、]?|[:\uff1a])",
    re.IGNORECASE | re.MULTILINE,
)
_MARKS_READ = 3
_BOX = re.compile(r"\\(?:boxed|fbox) *\{")
_BRACE = re.compile(r"\\.|[{}]")
# What follows a mark, without the verb that ends a sentence of Japanese or Korean.
_LINE = re.compile(
    r"[\s*]*(?:\\\[\s*|\$\$\s*)?(.*?)(?:\*{1,3}\.$|\x22\s*\}$|</answer>|(?:です|である|になります|입니다)(?:[.\u3002]|$)|$)",
    re.MULTILINE,
)


def boxed(reply: str) -> str | None:
    r"""Return the content of the last \boxed{…}."""
    span = _last_box(reply)
    return reply[slice(*span)] if span else None


def offers_boxes(reply: str) -> bool:
    """Whether its last box is only one of several, as in "\\boxed{2} or \\boxed{3}"."""
    span = _last_box(reply)
    return bool(span and re.search(r"\}[$ ]*(?:,|or|and)[$ ]*\\boxed *\{\Z", reply[max(0, span[0] - 30) : span[0]]))


def statements(reply: str) -> list[str]:
    r"""Find the stated answers: the last \boxed{…}, and the text after the last few marks such as "Answer:".

    The one that begins later comes first, so a box within a marked line is read before that line.
    """
    spans = [span for span in (_last_box(reply), *_marked_lines(reply)) if span]
    texts = (reply[start:end].strip(" *\r") for start, end in sorted(spans, reverse=True))
    return [text for text in texts if text]


def marked_answer(reply: str) -> str | None:
    """Return the last answer that a reply states, if it states any."""
    return next(iter(statements(reply)), None)


def last_line(reply: str) -> str:
    return reply.strip().rpartition("\n")[2]


def _last_box(reply: str) -> tuple[int, int] | None:
    starts = [match.end() for match in _BOX.finditer(reply)]
    if not starts:
        return None
    depth = 1
    for brace in _BRACE.finditer(reply, starts[-1]):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            return starts[-1], brace.start()
    return None


def _marked_lines(reply: str) -> list[tuple[int, int]]:
    ends = [mark.end() for mark in _MARK.finditer(reply)]
    return [line.span(1) for end in ends[-_MARKS_READ:] if (line := _LINE.match(reply, end))]
