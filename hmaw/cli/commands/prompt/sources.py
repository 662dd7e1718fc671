"""Prompts, queries and conversations from arguments, files and standard input."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hmaw._util.decoding import read_stdin, read_text
from hmaw._util.text import fields_as_text
from hmaw.errors import InputError
from hmaw.evals.data.loading import load
from hmaw.evals.data.readers import SIZE_LIMIT, SUFFIXES
from hmaw.evals.data.readers.objects import json_values

STDIN, LIMIT = "-", 8 << 20


def is_file(source: str) -> bool:
    """Whether `source` names a file, or is one word that was plainly meant to."""
    meant = re.fullmatch(r"[\w.~/\\:-]+\.(txt|md|prompt|jsonl?)", source, re.IGNORECASE) and "://" not in source
    return bool(meant) or (os.path.exists(path := os.path.expanduser(source)) and not os.path.isdir(path))


def text_of(source: str) -> str:
    if source == STDIN:
        text = read_stdin(LIMIT)
    elif is_file(source):
        text = read_text(Path(source).expanduser(), LIMIT)
    else:
        return source
    if not text.strip():
        raise InputError(f"{'Standard input' if source == STDIN else source} is empty.")
    return text


def check_stdin(*sources: object) -> None:
    if sources.count(STDIN) > 1:
        raise InputError("Standard input (-) can give only one thing. Put the others in files.")


def queries_in(source: str, columns: Sequence[str]) -> list[str]:
    """A table's input columns, a JSON list of texts, or any other file's lines."""
    path = Path(source).expanduser()
    if path.suffix.lower() == ".json" and (listed := _texts_in(read_text(path, SIZE_LIMIT))):
        return listed
    if path.suffix.lower() in SUFFIXES and (columns or path.suffix.lower() != ".txt"):
        return [fields_as_text(dict(row.inputs().items())) for row in load(path, inputs=columns)]
    if columns:
        raise InputError(f"--input names a table's column, and {source} has a query on each line. Leave it out.")
    text = text_of(source) if source == STDIN else read_text(path, SIZE_LIMIT)
    if not text.strip():
        raise InputError(f"{source} is empty. Put a query on each line.")
    return [line.strip() for line in text.split("\n") if line.strip()]


def conversation_in(source: str) -> Any:
    """JSON, or JSON Lines with a message on each line."""
    text = text_of(source)
    try:
        values = json_values(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"The conversation is neither a file nor JSON ({error}). Give chat messages, or hmaw ask's --json."
        ) from error
    return values[0] if len(values) == 1 else values


def _texts_in(text: str) -> list[str]:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        return []
    is_list = isinstance(data, list) and all(isinstance(item, str) for item in data)
    return [item for item in data if item.strip()] if is_list else []
