"""Read a file of rows into records: dictionaries from a column's name to its cell."""

import re
from pathlib import Path

from hmaw._util.decoding import decode
from hmaw._util.files import read_bytes
from hmaw.errors import InputError
from hmaw.evals.data.readers.delimited import read_csv
from hmaw.evals.data.readers.frames import read_parquet
from hmaw.evals.data.readers.grid import SIZE_LIMIT, Record, chosen_part
from hmaw.evals.data.readers.objects import read_json
from hmaw.evals.data.readers.sheets import read_workbook

__all__ = ["JSON_SUFFIXES", "SIZE_LIMIT", "SUFFIXES", "TABLE_SUFFIXES", "Record", "read_records"]

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_EXCEL = (".xlsx", ".xlsm")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
SUFFIXES = (*TABLE_SUFFIXES, *JSON_SUFFIXES, ".parquet", *_EXCEL)


def read_records(path: Path, part: str | None = None, encoding: str | None = None) -> list[Record]:
    """`part` names a workbook's sheet, or one of the lists in a JSON object."""
    content, suffix = read_bytes(path, SIZE_LIMIT), path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"Cannot tell the format of {path}. Use a file that ends in {', '.join(SUFFIXES)}.")
    if part is not None and suffix not in (*JSON_SUFFIXES, *_EXCEL):
        chosen_part([], part, path)
    if suffix in _EXCEL:
        records = read_workbook(content, path, part)
    elif suffix == ".parquet":
        records = read_parquet(content, path)
    elif (text := _unfenced(decode(content, path, encoding))).strip():
        records = read_json(text, path, part) if suffix in JSON_SUFFIXES else read_csv(text, path)
    else:
        raise InputError(f"{path} is empty. It needs column names and at least one row.")
    if not records:
        raise InputError(f"{path} has no rows. Add at least one.")
    return records


def _unfenced(text: str) -> str:
    """A table that was copied from a chat, without the Markdown fence around it."""
    opening, _, rest = text.strip().partition("\n")
    return rest.removesuffix("```") if re.fullmatch(r"```\w*", opening) and rest.endswith("\n```") else text
