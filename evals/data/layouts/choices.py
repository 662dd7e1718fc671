"""Rows with a list of options, and a label that picks one by its index or its letter."""

import re
import warnings
from collections.abc import Sequence
from itertools import takewhile
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from hmaw._util.text import normalise, to_text
from hmaw.evals.data.columns import INPUTS
from hmaw.evals.data.layouts.table import DataTable
from hmaw.evals.metrics import choice
from hmaw.evals.rows.cells import is_blank, structured

_SCORED = ("options", "choices")  # The metric `choice` reads these.
_LISTS = (*_SCORED, "endings", "candidates", "alternatives", "answer_choices", "possible_answers")
_FEWEST_COLUMNS = 3


def gather(table: DataTable) -> None:
    """Gather the columns A, B, C and so on, or option_a and so on, into one column, `choices`."""
    if table.inputs or any(name in table.headings for name in _SCORED):
        return
    for prefix in ("", "option_", "choice_"):
        names = list(takewhile(table.headings.__contains__, (prefix + letter for letter in ascii_lowercase)))
        has_question = any(name in INPUTS for name in table.headings)
        if has_question and len(names) >= _FEWEST_COLUMNS and not set(names) & set(table.labels):
            table.add("choices", [[row.get(name) for name in names] for row in table.rows], "choices")
            table.used += names
            return


def number(table: DataTable) -> None:
    """Key each option as the labels do, by letter or by number, so that the team sees the same numbering."""
    column = next((name for name in _LISTS if name in table.inputs), None)
    if column is None or len(table.labels) != 1:
        return
    (label,) = table.labels
    pairs = [(row, _options(structured(row.get(column)))) for row in table.rows if not is_blank(row.get(label))]
    listed = [(row, options) for row, options in pairs if isinstance(options, list)]
    keys = _keys([(_key(row[label]), options) for row, options in listed], label) if listed else None
    for row, options in pairs:
        if isinstance(options, list) and keys is not None:
            options = _keyed(keys, options)
        if isinstance(options, dict):
            row[column] = options
            if isinstance(row[label], float) and _key(row[label]).isdecimal():
                row[label] = int(row[label])
    keyed = [_key(row[label]) in map(_key, row[column]) for row, _ in pairs if isinstance(row.get(column), dict)]
    if column in _SCORED and sum(keyed) > len(pairs) / 2:
        table.metric = choice


def number_for(table: DataTable, allowed: Sequence[Any]) -> None:
    """Key the options of unlabelled rows by the output's `allowed` values, if those are letters or numbers."""
    column = next((name for name in _LISTS if name in table.inputs), None)
    keys = sorted(map(str, allowed), key=lambda key: (len(key), key))
    if column is None or not keys or keys not in ([*map(str, each)] for each in _numberings(len(keys))):
        return
    for row in table.rows:
        options = _options(structured(row.get(column)))
        if isinstance(options, list) and len(options) <= len(keys):
            options = _keyed(keys, options)
        row[column] = options


def _keyed(keys: Sequence[Any], options: list[Any]) -> dict[Any, Any]:
    return {key: text for key, text in zip(keys, options, strict=False) if not is_blank(text)}


def _numberings(count: int) -> list[list[Any]]:
    return [list(range(count)), list(range(1, count + 1)), list(ascii_uppercase[:count])]


def _options(cell: Any) -> Any:
    """Turn ARC's {"text": […], "label": […]} into one dictionary."""
    if isinstance(cell, dict) and all(isinstance(cell.get(key), list) for key in ("label", "text")):
        return dict(zip(map(str, cell["label"]), cell["text"], strict=False))
    return cell


def _key(label: Any) -> str:
    return re.sub(r"(?<=\d)\.0$", "", to_text(label).strip().upper())


def _keys(rows: list[tuple[str, list[Any]]], label: str) -> list[Any] | None:
    """Return the keys that the labels use: letters, or numbers from 0 or 1. None if they are the options' texts."""
    numberings = _numberings(max(len(options) for _, options in rows))
    fits = [sum(key in map(str, keys[: len(options)]) for key, options in rows) for keys in numberings]
    by_text = sum(normalise(key) in map(normalise, options) for key, options in rows)
    if max(fits) <= len(rows) / 2 or by_text > max(fits):
        return None
    if by_text == max(fits):
        warnings.warn(f"Each {label} could be an option's place or its text. Took it for the text.", stacklevel=5)
        return None
    if fits[0] == fits[1] == max(fits):
        warnings.warn(f"No {label} shows whether the options count from 0 or from 1. Took 0.", stacklevel=5)
    return numberings[fits.index(max(fits))]
