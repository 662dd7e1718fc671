"""Finished cells, one JSON file each, named by all that decides the result."""

import json
import warnings
from pathlib import Path

from hmaw._util.files import check_writable, data_dir, write_atomically
from hmaw.errors import InputError
from hmaw.evals.studies.cell import FORMAT, VERSION, Cell, Record


class Store:
    def __init__(self, folder: Path | None) -> None:
        self.folder = folder or data_dir() / "cells"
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
        path = self._path(cell)
        try:
            record = json.loads(path.read_bytes())
            if record["format"] == FORMAT and record["version"] > VERSION:
                raise InputError(f"{path} is from a newer hmaw. Upgrade, or name another folder.")
            if len(record["before"]["scores"]) == len(cell.test):
                return record
        except FileNotFoundError:
            return None
        except InputError:
            raise
        except (KeyError, TypeError, ValueError):
            pass
        warnings.warn(f"{path} is damaged, so its cell is run again.", stacklevel=2)
        return None

    def put(self, cell: Cell, record: Record) -> None:
        try:
            write_atomically(self._path(cell), json.dumps(record | {"place": cell.place._asdict()}))
        except OSError as error:
            warnings.warn(f"A cell is in the report, but could not be stored: {error.strerror}.", stacklevel=2)

    def _path(self, cell: Cell) -> Path:
        return self.folder / f"{cell.key}.json"
