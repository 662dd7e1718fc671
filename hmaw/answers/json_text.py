"""Read the JSON in a reply. Its punctuation may be repaired, but no repair may drop or change what was written."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import json_repair

_STRING = r'"(?:[^"\\]|\\.)*+"' + r"|(?<!\w)'(?:[^'\\]|\\.)*+'"
_QUOTED_OR_COMMENT = re.compile(rf"{_STRING}|(?<!:)//[^\n]*|/\*.*?\*/", re.DOTALL)
_BRACKET = re.compile(rf"{_STRING}|[\[\]{{}}]", re.DOTALL)
_OBJECT_START = re.compile(r"""\{\s*(?:["'\u201c}]|\w+\s*:)""")
_LIST_START = re.compile(r"(?:^|(?<=:))[ \t]*(?=\[)", re.MULTILINE)
_KEYWORDS = {"true": True, "false": False, "null": None, "none": None}

# LaTeX that JSON would read as a control character, or not at all. A doubtful one may be a real escape.
_COMMAND = (
    r"[bf][a-zA-Z]|u(?![\da-fA-F]{4})|[^\"'\\/bfnrtu]|t(?:imes|heta|frac|ilde|riangle|ext[a-z]*\{|herefore)"
    r"|r(?:ight|angle|floor|ceil|ho\b)|n(?:eq\b|abla|otin\b)"
)
_DOUBTFUL_COMMAND = r"(?:t(?:o|op|anh?|au)|n(?:u|e|eg|ot)|rm)(?![a-zA-Z.)])"
_ESCAPE = re.compile(rf"\\(?:(?P<sure>(?={_COMMAND}))|(?P<doubtful>(?={_DOUBTFUL_COMMAND})|\\(?=[ \d]))|.)", re.DOTALL)


def json_value(text: str) -> Any:
    """Parse a text that is wholly JSON, perhaps in a code fence. Raise ValueError for any other."""
    text = _with_latex_escaped(unfenced(text))
    try:
        return json.loads(text, strict=False, object_pairs_hook=_unrepeated)
    except json.JSONDecodeError:
        if not text.startswith(("[", "{")) or _end_of_brackets(text, 0) < len(text):
            raise
    except RecursionError:
        raise ValueError("It is nested too deeply.") from None
    return _repaired(text)


def json_objects(reply: str) -> list[dict[str, Any]]:
    """Find the reply's outermost JSON objects. Raise ValueError if one cannot be read safely."""
    with suppress(json.JSONDecodeError):
        if isinstance(whole := json_value(reply), dict):
            return [whole]
    objects, end = [], 0
    while opening := _OBJECT_START.search(reply, end):
        end = _end_of_brackets(reply, opening.start())
        objects.append(json_value(reply[opening.start() : end]))
    return [found for found in objects if isinstance(found, dict)]


def json_lists(reply: str) -> list[Any]:
    """Find the JSON lists that stand on their own lines or after a colon, and so not within a sentence."""
    lists, end = [], 0
    while opening := _LIST_START.search(reply, end):
        end = _end_of_brackets(reply, opening.end())
        if not reply[end:].partition("\n")[0].strip(" .`"):
            lists.append(json_value(reply[opening.end() : end]))
    return lists


def final_json(reply: str) -> Iterator[Any]:
    """Yield the first that is valid JSON: the reply, its last code block, or the text in its outer brackets.

    Nothing is repaired, because a metric that asks for JSON is also asking whether it is valid.
    """
    brackets = re.search(r"[\[{]", reply)
    between = reply[brackets.start() : max(reply.rfind("]"), reply.rfind("}")) + 1] if brackets else ""
    fenced = [block.removeprefix("json") for block in reply.split("```")[1::2]]
    for text in (reply, *fenced[-1:], between):
        with suppress(ValueError, RecursionError):
            yield json.loads(text)
            return


def unfenced(text: str) -> str:
    fenced = re.fullmatch(r"```(?:\w*\n|json)?(.*)```", text.strip(), re.DOTALL)
    return (fenced[1] if fenced else text).strip()


def _with_latex_escaped(text: str) -> str:
    r"""Double the backslashes of LaTeX commands. JSON would read the "\f" of "\frac" as a control character."""
    has_single = any(escape["sure"] is not None for escape in _ESCAPE.finditer(text))
    is_in_math = "$" in text and "\\\\" not in text

    def doubled(escape: re.Match[str]) -> str:
        is_latex = escape["sure"] is not None or (escape["doubtful"] is not None and (has_single or is_in_math))
        return escape[0] * 2 if is_latex else escape[0]

    return _ESCAPE.sub(doubled, text)


def _end_of_brackets(text: str, start: int) -> int:
    """Find where the brackets that open at `start` close, or else the end of the text."""
    depth = 0
    for token in _BRACKET.finditer(text, start):
        depth += {"[": 1, "{": 1, "]": -1, "}": -1}.get(token[0], 0)
        if not depth:
            return token.end()
    return len(text)


def _unrepeated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) is not value and found[key] != value:
            raise ValueError(f"It gives {key} twice.")
    return found


def _repaired(text: str) -> Any:
    """Mend quotes, commas and brackets. json_repair would also turn `8 * 5` into 8, so its work is checked."""
    try:
        value = json_repair.loads(text, skip_json_loads=True)
        leaves = list(_leaves(value))
    except RecursionError:
        raise ValueError("It is nested too deeply.") from None
    words = "\n".join(leaf for leaf in leaves if isinstance(leaf, str))
    scalars = Counter(leaf for leaf in leaves if not isinstance(leaf, str))
    unquoted = re.split(r"""[\[\]{}:,\n"'\u201c\u201d]""", _QUOTED_OR_COMMENT.sub(",", text))
    for token, count in Counter(filter(None, map(str.strip, unquoted))).items():
        kept = scalars[_scalar(token)]
        if kept < count and kept + words.count(token) < text.count(token):
            raise ValueError(f"{token[:40]!r} is not a JSON value.")
    return value


def _scalar(token: str) -> Any:
    with suppress(ValueError):
        return json.loads(token)
    return _KEYWORDS.get(token.lower(), token)


def _leaves(value: Any) -> Iterator[Any]:
    """Yield every key and plain value."""
    if isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value
