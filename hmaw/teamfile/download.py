"""Fetch a team file from MLflow."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hmaw._util import mlflow_store
from hmaw.errors import InputError

TEAM_FILE = "team.json"


def is_address(source: object) -> bool:
    """Whether `source` is an MLflow address."""
    return isinstance(source, str) and source.startswith(("runs:/", "models:/"))


@contextmanager
def local_file(source: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield the path of `source`. The file at an MLflow address is downloaded, and kept until the block ends."""
    if is_address(source):
        with tempfile.TemporaryDirectory() as folder:
            yield _download(str(source), Path(folder))
    else:
        yield Path(source).expanduser()


def _download(address: str, folder: Path) -> Path:
    """Fetch the team file of a run or a model, or one of a run's files. None of the model's code is run."""
    import mlflow

    parts = address.rstrip("/").split("/")
    source = "/".join([*parts, TEAM_FILE]) if parts[0] == "runs:" and len(parts) == 2 else address
    with mlflow_store.asking(f"fetch {address}"):
        found = Path(mlflow.artifacts.download_artifacts(source, dst_path=str(folder)))
    for file in (found, found / "artifacts" / TEAM_FILE, found / TEAM_FILE):
        if file.is_file():
            return file
    raise InputError(f"There is no team at {address}. Name a model that hmaw logged, or a run's {TEAM_FILE}.")
