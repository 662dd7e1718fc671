"""A user's bytes as text, from a file or from standard input."""

import re
import sys
import warnings
from pathlib import Path

from hmaw._util.files import read_bytes
from hmaw.errors import InputError

# What Excel and Notepad save. Among more candidates, the guess for a short file is often wrong.
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_CODE_PAGES = ("cp1251", "cp1252", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "cp949", "big5", "gb18030")


def read_text(path: Path, limit: int, encoding: str | None = None) -> str:
    """Read a user's file of at most `limit` bytes."""
    return decode(read_bytes(path, limit), path, encoding)


def read_stdin(limit: int) -> str:
    """Read standard input as a file is read. Python would take any bytes to be in the console's code page."""
    content = getattr(sys.stdin, "buffer", sys.stdin).read(limit + 1)
    if len(content) > limit:
        raise InputError(f"Standard input is over the limit of {limit >> 20} MB.")
    return content if isinstance(content, str) else decode(content, "Standard input")


def decode(content: bytes, origin: object, encoding: str | None = None) -> str:
    """The text, with Unix line ends."""
    name = encoding_of(content, origin, encoding)
    try:
        text = content.decode(name, errors="strict" if encoding or _is_unicode(name) else "replace")
    except UnicodeError as error:
        raise InputError(f"{origin} is not a text file in {name} ({error}). Save it as UTF-8.") from error
    if "\0" in text:
        raise InputError(f"{origin} is not a text file. Save it as UTF-8.")
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff").rstrip("\x1a"))


def encoding_of(content: bytes, origin: object, stated: str | None = None) -> str:
    """The `stated` encoding, or else the one that chardet finds. A warning names any that is not Unicode."""
    import chardet

    if stated:
        try:
            "a".encode(stated)
        except LookupError:
            raise InputError(f"{stated!r} is not an encoding. Name one such as utf-8, cp1250 or shift_jis.") from None
        return stated
    found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_UNICODE + _CODE_PAGES)["encoding"]
    name = "utf-8" if found is None or found == "ascii" else found
    if not _is_unicode(name):
        warnings.warn(
            f"{origin} is not UTF-8, so it was read as {name}. If that is wrong, save it as UTF-8, "
            "or for your own rows give --encoding, or encoding=.",
            stacklevel=3,
        )
    return name


def _is_unicode(encoding: str) -> bool:
    return encoding.lower().startswith("utf")
