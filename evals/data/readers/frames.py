"""Typed tables: Parquet files, pandas' DataFrames and Hugging Face's data sets."""

import io
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dspy

from hmaw.errors import InputError
from hmaw.evals.data.readers.grid import SIZE_LIMIT, Record

_WEB_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")


def read_parquet(content: bytes, path: Path) -> list[Record]:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(content))
        if sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups)) > SIZE_LIMIT:
            raise InputError(f"{path} unpacks to more than the limit of {SIZE_LIMIT >> 20} MB.")
        table = file.read([name for name in file.schema_arrow.names if not name.startswith("__index_level_")])
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a Parquet file that can be read ({error}). Write it again.") from error
    if b"huggingface" not in (table.schema.metadata or {}):
        return table.to_pylist()
    import datasets

    return list(dataset_records(datasets.Dataset(table)))


def dataset_records(dataset: Any) -> Iterator[Record]:
    """Yield the rows of a `datasets.Dataset`, with class names for numbers and `dspy.Image`s for pictures."""
    features = dataset.features or {}
    try:
        for record in dataset.with_format(None):
            yield _decoded(record, features)
    except ImportError as error:  # Sounds, videos and PDFs each need a further library.
        raise InputError(f"A column of the data set cannot be read: {error} Or remove that column.") from error


def _decoded(cell: Any, feature: Any) -> Any:
    """Decode a cell by its `feature`, however deeply nested. The class -1 means a withheld label."""
    if cell is None:
        return None
    if hasattr(feature, "int2str"):
        return feature.names[cell] if cell >= 0 else None
    if is_instance(cell, "PIL.Image", "Image"):
        return dspy.Image(cell if cell.format in _WEB_FORMATS else cell.convert("RGB"))
    if isinstance(cell, dict) and isinstance(feature, dict):
        return {key: _decoded(value, feature.get(key)) for key, value in cell.items()}
    if isinstance(cell, list) and hasattr(feature, "feature"):
        return [_decoded(item, feature.feature) for item in cell]
    return cell


def frame_records(frame: Any) -> list[Record]:
    """Return the rows of a DataFrame. A named index counts as a column."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    if not frame.columns.is_unique:
        raise InputError("The DataFrame has two columns of one name. Rename one.")
    cells = frame.astype(object).where(frame.notna(), None)
    return [
        {str(name): cell.tolist() if hasattr(cell, "tolist") else cell for name, cell in record.items()}
        for record in cells.to_dict("records")
    ]


def is_instance(value: object, module: str, *classes: str) -> bool:
    """`isinstance`, without importing a library that the caller cannot have used."""
    return module in sys.modules and isinstance(value, tuple(getattr(sys.modules[module], name) for name in classes))
