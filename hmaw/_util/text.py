"""Values as text and as JSON."""

import json
import re
import unicodedata
from typing import Any

import pydantic_core

CHARACTERS_PER_TOKEN = 4  # Roughly, in English.

_WRAPPED = re.compile(r"""(?:(["'`*])(.+)\1|[\u201c\u2018](.+)[\u201d\u2019])\.?""")
# NFKC alone would join a power, a subscript or a fraction to the number before it.
_AFTER_A_DIGIT = {
    re.compile(r"(?<=\d)(?=[\u00b2\u00b3\u00b9\u2070\u2074-\u207b])"): "^",
    re.compile(r"(?<=\d)(?=[\u2080-\u2089])"): "_",
    re.compile(r"(?<=\d)(?=[\u00bc-\u00be\u2150-\u215e])"): " ",
}


def to_json(value: Any) -> Any:
    """Convert `value` to plain JSON data. What JSON cannot hold becomes text."""
    return pydantic_core.to_jsonable_python(value, fallback=str, inf_nan_mode="strings", bytes_mode="base64")


def to_text(value: Any) -> str:
    """Return a string as it is, and write anything else as JSON."""
    plain = value if type(value) is str else to_json(value)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def normalise(value: Any) -> str:
    """Reduce `value` to a text for comparing: drop case, spacing, a final full stop, and quotes or emphasis."""
    text = to_text(value)
    if not text.isascii():
        for place, mark in _AFTER_A_DIGIT.items():
            text = place.sub(mark, text)
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    for _ in range(4):
        if wrapped := _WRAPPED.fullmatch(text):
            text = wrapped[wrapped.lastindex or 0].strip()
    return text.removesuffix(".") or text


def sentences(text: str) -> list[str]:
    """Split `text` at the end of each sentence and of each line."""
    return [part.strip() for part in re.split(r"(?<=[.!?]) +|(?<=[\u3002\uff01\uff1f])|\n", text) if part.strip()]


def clip(text: str, limit: int) -> str:
    """Shorten `text` to at most `limit` characters, by leaving out its middle."""
    if len(text) <= limit:
        return text
    tail = limit // 4
    return f"{text[: limit - tail - 3]} … {text[-tail:]}"


def is_closed(text: str) -> bool:
    """Whether the JSON in `text` closes each brace that it opens."""
    bare = re.sub(r'"(?:[^"\\\n]|\\.)*+"', "", text)
    return bare.count("{") <= bare.count("}")


def fix_surrogates(text: str) -> str:
    """Replace unpaired surrogates, which JSON that was cut can hold and UTF-8 cannot."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def printable(text: str) -> str:
    """Escape the control characters in `text`, so that it cannot drive a terminal."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cs") and char not in "\n\t" else char
        for char in text.replace("\r\n", "\n")
    )


def fields_as_text(fields: dict[str, Any]) -> str:
    """Write a lone field as its value, and several as lines of "name: value"."""
    if len(fields) == 1:
        return to_text(*fields.values())
    return "\n".join(f"{name}: {to_text(value)}" for name, value in fields.items())
