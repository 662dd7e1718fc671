"""Read a user's rows, wherever they are: in a file, in memory or on the Hugging Face hub."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hmaw.errors import InputError
from hmaw.evals.data.columns import ALL_LABELS
from hmaw.evals.data.download import fetching
from hmaw.evals.data.readers import JSON_SUFFIXES, Record, read_records
from hmaw.evals.data.readers.frames import dataset_records, frame_records, is_instance
from hmaw.evals.data.readers.grid import ROWS_SAMPLED, chosen_part

SAMPLE = "sample"

_HUB_ID = re.compile(r"(?P<repo>(?P<owner>\w[\w.-]*)/[\w.-]+)(?::(?P<config>[\w.-]+))?")
_FILE_ENDING = re.compile(r"\.[a-zA-Z]{2,7}$")


def read_origin(source: Any, part: str | None, encoding: str | None = None) -> tuple[list[Record], str]:
    """Return the records in `source`, and its name for messages."""
    if (splits := splits_of(source)) is not None:
        part = chosen_part(list(splits), part or ("train" if "train" in splits else None), _name(source))
        records = list(dataset_records(splits[part]))
    elif isinstance(source, str | os.PathLike):
        path = Path(__file__).with_name("sample.csv") if _name(source) == SAMPLE else Path(source).expanduser()
        records = read_records(path, part, encoding)
    elif is_instance(source, "pandas", "DataFrame"):
        records = frame_records(source)
    elif is_instance(source, "datasets", "Dataset"):
        records = list(dataset_records(source))
    elif isinstance(source, list | tuple) and all(isinstance(row, Mapping) for row in source):
        records = [{str(name): cell for name, cell in row.items()} for row in source]
    else:
        raise InputError(
            f"Data is a file, a hub id, a DataFrame, a Dataset or a list of dictionaries; got {type(source).__name__}."
        )
    if not records:
        raise InputError(f"There are no rows in {_name(source)}.")
    return records, _name(source)


def splits_of(source: Any) -> Mapping[str, Any] | None:
    """Return the splits of a `DatasetDict`, or of a hub id such as "owner/name:config". None for anything else."""
    if is_instance(source, "datasets", "DatasetDict"):
        return source
    match = _HUB_ID.fullmatch(source) if isinstance(source, str) else None
    # A mistyped path is not sent to the hub.
    if not match or Path(match["owner"]).exists() or _FILE_ENDING.search(match["repo"]):
        return None
    import datasets

    with fetching(source, "Check the id, and set HF_TOKEN if the data set is gated or private."):
        try:
            return datasets.load_dataset(match["repo"], match["config"])
        except ValueError as error:
            if not (listed := re.search(r"(?i)available(?: configs)?: \[(.+)\]", str(error))):
                raise
    configs = listed[1].replace("'", "").split(", ")
    raise InputError(f"Name one of its configs, as in {match['repo']}:{configs[0]}. It has {', '.join(configs)}.")


def scored_split(splits: Mapping[str, Any]) -> str | None:
    """Choose the split to score: "test", or else "validation". Skip one whose labels are withheld."""
    held_out = [name for kind in ("test", "validation", "dev") for name in splits if name.partition("_")[0] == kind]
    unlabelled = {name: _blank_columns(splits[name]) for name in splits}
    withheld = [name for name in held_out if any(unlabelled[name] > blank for blank in unlabelled.values())]
    return next((name for name in held_out if name not in withheld), None)


def _blank_columns(split: Any) -> set[str]:
    """Name the likely label columns that have no value in the split's first rows."""
    classes = {name for name, kind in split.features.items() if hasattr(kind, "int2str")}
    names = [name for name in split.column_names if name in classes or name.lower() in ALL_LABELS]
    first = split.select_columns(names)[:ROWS_SAMPLED] if names else {}
    return {name for name, cells in first.items() if all(cell in (None, -1, "", []) for cell in cells)}


def folder_of(source: Any) -> Path | None:
    """Return a data file's folder, to which the paths in its rows are relative."""
    is_file = isinstance(source, str | os.PathLike) and Path(source).expanduser().is_file()
    return Path(source).expanduser().absolute().parent if is_file else None


def holds_nulls(source: Any) -> bool:
    """Tell whether None in this source is a written value. In a typed table it marks a missing cell."""
    if isinstance(source, str | os.PathLike):
        return Path(source).suffix.lower() in JSON_SUFFIXES
    return isinstance(source, list | tuple)


def _name(source: Any) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else f"the {type(source).__name__}"
