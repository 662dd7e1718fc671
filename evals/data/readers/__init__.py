"""Read a file of rows into records: dictionaries from a column's name to its cell."""

import codecs
import json
import re
import warnings
from pathlib import Path

from hmaw._util.files import read_bytes
from hmaw.errors import InputError
from hmaw.evals.data.readers.delimited import read_csv
from hmaw.evals.data.readers.frames import read_parquet
from hmaw.evals.data.readers.grid import SIZE_LIMIT, Record, chosen_part
from hmaw.evals.data.readers.objects import read_json
from hmaw.evals.data.readers.sheets import read_workbook

__all__ = ["SIZE_LIMIT", "SUFFIXES", "Record", "read_records", "read_text"]

_JSON, _EXCEL = (".json", ".jsonl", ".ndjson"), (".xlsx", ".xlsm")
SUFFIXES = (".csv", ".tsv", *_JSON, ".parquet", *_EXCEL)
_WINDOWS_ENCODINGS = ["cp1251", "cp1252", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "cp949", "cp950", "gb18030"]


def read_records(path: Path, part: str | None = None) -> list[Record]:
    """`part` names a workbook's sheet, or one of the lists in a JSON object."""
    content, suffix = read_bytes(path, SIZE_LIMIT), path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"Cannot tell the format of {path}. Use a file that ends in {', '.join(SUFFIXES)}.")
    if part is not None and suffix not in (*_JSON, *_EXCEL):
        chosen_part([], part, path)
    if suffix in _EXCEL:
        records = read_workbook(content, path, part)
    elif suffix == ".parquet":
        records = read_parquet(content, path)
    elif (text := _unfenced(_decode(content, path))).strip():
        records = read_json(text, path, part) if suffix in _JSON else read_csv(text, path)
    else:
        raise InputError(f"{path} is empty. It needs column names and at least one row.")
    if not records:
        raise InputError(f"{path} has no rows. Add at least one.")
    return records


def read_text(path: Path, limit: int = SIZE_LIMIT) -> str:
    return _decode(read_bytes(path, limit), path)


def _decode(content: bytes, path: Path) -> str:
    try:
        text = content.decode(json.detect_encoding(content))  # UTF-8, 16 or 32, with or without a byte-order mark.
    except UnicodeDecodeError as error:
        if content.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise InputError(f"{path} is damaged at byte {error.start}. Save it again as UTF-8.") from error
        encoding = _legacy_encoding(content)
        text = content.decode(encoding, errors="replace")
        if "\0" not in text:
            warnings.warn(f"{path} is not UTF-8, so it was read as {encoding}.", stacklevel=5)
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Export it as CSV in UTF-8.")
    return re.sub(r"\r\n?", "\n", text.rstrip("\x1a"))


def _legacy_encoding(content: bytes) -> str:
    """Western text has its accents one at a time. Other alphabets come in runs, and are told apart by statistics."""
    foreign = re.findall(rb"[\x80-\xff]+", content[:1_000_000])
    if sum(map(len, foreign)) < 1.6 * len(foreign):
        return "Windows-1252"
    from charset_normalizer import from_bytes

    best = from_bytes(content, cp_isolation=_WINDOWS_ENCODINGS).best()
    return best.encoding if best else "Windows-1252"


def _unfenced(text: str) -> str:
    """A table that was copied from a chat, without the Markdown fence around it."""
    opening, _, rest = text.strip().partition("\n")
    return rest.removesuffix("```") if re.fullmatch(r"```\w*", opening) and rest.endswith("\n```") else text
