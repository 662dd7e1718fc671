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
    """The text, with Unix line ends. Without an `encoding`, chardet names one."""
    import chardet

    candidates = _UNICODE + _CODE_PAGES
    name = encoding or chardet.detect(content, max_bytes=len(content) + 1, include_encodings=candidates)["encoding"]
    is_guess = not encoding and name is not None and not name.lower().startswith(("ascii", "utf"))
    try:
        text = content.decode(name or "utf-8", errors="replace" if is_guess else "strict")
    except LookupError:
        raise InputError(f"{encoding!r} is not an encoding. Name one such as utf-8, cp1250 or shift_jis.") from None
    except UnicodeError as error:
        raise InputError(f"{origin} is not a text file in {name or 'UTF-8'} ({error}). Save it as UTF-8.") from error
    if "\0" in text:
        raise InputError(f"{origin} is not a text file. Save it as UTF-8.")
    if is_guess:
        warnings.warn(
            f"{origin} is not UTF-8, so it was read as {name}. If that is wrong, save it as UTF-8, "
            "or for your own rows give --encoding, or encoding=.",
            stacklevel=2,
        )
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff").rstrip("\x1a"))
