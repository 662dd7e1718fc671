"""Store each finished cell in a JSON file named by its fingerprint, and an index of each study's cells."""

import json
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from hmaw._util.files import check_writable, data_dir, write_atomically
from hmaw.errors import InputError
from hmaw.evals.fingerprints import fingerprint
from hmaw.evals.studies.cell import FORMAT, SIDES, VERSION, Cell, Record, scorer
from hmaw.evals.studies.grid import CellKey

STUDY_FORMAT, STUDY_VERSION = "hmaw-study", 1
DAMAGE = (AttributeError, LookupError, TypeError, ValueError)  # What reading JSON of the wrong shape raises.


class Store:
    """A folder of cells. With `rescore`, no stored score counts as current."""

    def __init__(self, folder: Path | None, rescore: bool = False) -> None:
        self.folder, self._rescore = (folder or data_dir() / "cells").resolve(), rescore
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"Cannot keep cells in {self.folder}: it is a file. Name a folder.")

    def prepare(self) -> None:
        """Refuse a folder that cannot be written, before any work is paid for."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot keep cells in {self.folder}: {error.strerror}. Name another folder.") from error
        check_writable(self.folder / "cell.json")

    def get(self, cell: Cell) -> Record | None:
        """Find the cell's record, if it is current. Its outcomes stay in its `file`."""
        path = self._path(cell.key)
        if not path.exists():
            return None
        if not (record := self._read(path, cell)):
            warnings.warn(f"{path} is damaged, so its cell is run again.", stacklevel=2)
            return None
        is_current = record.get("scorer", scorer()) == scorer() and not self._rescore
        return _light(record, path) if is_current else None

    def outputs_for(self, cell: Cell) -> Record | None:
        """Find a record that has the cell's outputs, under whatever metric."""
        path = self._path(cell.key)
        if not path.exists():
            with suppress(OSError, ValueError):
                path = self._path(f"{int(self._pointer(cell).read_text(encoding='utf-8'), 16):032x}")
        record = self._read(path, cell)
        return record if record and all(record[name].get("is_exact") for name in SIDES if record[name]) else None

    def put(self, cell: Cell, record: Record) -> Record:
        """Store the record, and return it as `get` would."""
        path, pointer = self._path(cell.key), self._pointer(cell)
        try:
            write_atomically(path, json.dumps(record | {"place": cell.place._asdict()}))
            pointer.parent.mkdir(exist_ok=True)
            write_atomically(pointer, cell.key)
        except (InputError, OSError) as error:
            warnings.warn(f"A cell is in the report, but could not be stored: {_reason(error)}.", stacklevel=2)
            return record
        return _light(record, path)

    def put_study(self, index: Record) -> Path | None:
        """Store a study's index. Only a run of the very same cells replaces it."""
        path = self.folder / "studies" / f"{fingerprint(index['title'], index['baseline'], index['cells'])}.json"
        try:
            path.parent.mkdir(exist_ok=True)
            write_atomically(path, json.dumps({"format": STUDY_FORMAT, "version": STUDY_VERSION} | index))
        except (InputError, OSError) as error:
            warnings.warn(f"The study cannot be loaded later: {_reason(error)}.", stacklevel=2)
            return None
        return path

    def _read(self, path: Path, cell: Cell) -> Record | None:
        record = _parsed(path)
        with suppress(*DAMAGE):
            return record if len(record["before"]["scores"]) == len(cell.test) and "after" in record else None
        return None

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.json"

    def _pointer(self, cell: Cell) -> Path:
        """The file that names the latest cell with these outputs."""
        return self.folder / "outputs" / cell.outputs_key


def read_cell(path: Path) -> Record:
    """Read a whole record, with its outcomes."""
    record = _parsed(path)
    if record.get("format") != FORMAT:
        raise InputError(f"The cell {path} is missing or damaged. Run its study again.")
    return record


def read_study(source: Path | None, title: str | None) -> tuple[Record, dict[CellKey, Record | str]]:
    """Read an index and its cells' records. `source` is an index, a cell, or a store, whose latest study is taken."""
    path = (source or data_dir() / "cells").resolve()
    if path.is_file():
        index = _parsed(path)
        return _loose([path]) if index.get("format") == FORMAT else _indexed(path, index)
    indexes = {each: _parsed(each) for each in _oldest_first(path / "studies")}
    if matches := [each for each, index in indexes.items() if index and title in (None, index.get("title"))]:
        return _indexed(matches[-1], indexes[matches[-1]])
    if title is not None:
        titles = ", ".join(sorted({repr(index.get("title")) for index in indexes.values()})) or "none"
        raise InputError(f"No study in {path} has the title {title!r}. It has: {titles}.")
    if not (cells := _oldest_first(path)):
        raise InputError(f"There is no study in {path}. Name the folder that was its store.")
    return _loose(cells)


def _indexed(path: Path, index: Record) -> tuple[Record, dict[CellKey, Record | str]]:
    if index.get("format") != STUDY_FORMAT:
        raise InputError(f"{path} is neither a study nor a cell, or is damaged. Name the study's store.")
    by_key: dict[str, Record | str] = {}
    for key in {cell["key"] for cell in index["cells"] if cell["key"]}:
        file = path.parents[1] / Path(f"{key}.json").name
        try:
            by_key[key] = _light(read_cell(file), file)
        except InputError as error:
            by_key[key] = str(error)
    records = {
        CellKey(**cell["place"]): by_key.get(cell["key"]) or cell["error"] or "It could not be stored."
        for cell in index["cells"]
    }
    return index | {"path": path}, records


def _loose(paths: list[Path]) -> tuple[Record, dict[CellKey, Record | str]]:
    """Read cells that have no index, as an older hmaw left them. They must all have the same test rows."""
    records: dict[CellKey, Record | str] = {}
    rows: dict[str, Any] = {}
    for path in paths:
        record = read_cell(path)
        place, side = CellKey(**record["place"]), record["before"]
        tested = len(side["scores"]), [row["inputs"] for row in side["rows"]]
        if place in records or rows.setdefault(place.benchmark, tested) != tested:
            raise InputError(f"{path.parent} holds the cells of several studies, with no index. Name one cell's file.")
        records[place] = _light(record, path)
    return {"title": "Stored cells", "baseline": next(iter(records)).team, "usage": {}, "seconds": 0.0}, records


def _parsed(path: Path) -> Record:
    """Read a cell or an index. Returns an empty record if the file is missing or damaged."""
    try:
        record = json.loads(path.read_bytes())
        is_newer = record["version"] > {FORMAT: VERSION, STUDY_FORMAT: STUDY_VERSION}[record["format"]]
    except (FileNotFoundError, RecursionError, *DAMAGE):
        return {}
    if is_newer:
        raise InputError(f"{path} is from a newer hmaw. Upgrade, or name another folder.")
    return record


def _light(record: Record, path: Path) -> Record:
    """Drop a record's outcomes, which a large study could not hold in memory."""
    sides = {name: dict(record[name]) for name in SIDES if record[name]}
    for side in sides.values():
        side.pop("outcomes", None)
    return record | sides | {"file": path}


def _oldest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.json"), key=lambda path: path.stat().st_mtime_ns)


def _reason(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error).rstrip(".")
