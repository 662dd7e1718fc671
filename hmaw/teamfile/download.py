"""Fetch a team file from MLflow."""

from pathlib import Path

from hmaw._util import mlflow_store as store
from hmaw.errors import InputError

TEAM_FILE = "team.json"


def download(address: str, folder: Path) -> Path:
    """The team file at an MLflow address: a run, one of its files, or a model. No code of the model's is run."""
    import mlflow

    parts = address.rstrip("/").split("/")
    source = "/".join([*parts, TEAM_FILE]) if parts[0] == "runs:" and len(parts) == 2 else address
    with store.asking(f"fetch {address}"):
        found = Path(mlflow.artifacts.download_artifacts(source, dst_path=str(folder)))
    for file in (found, found / "artifacts" / TEAM_FILE, found / TEAM_FILE):
        if file.is_file():
            return file
    raise InputError(f"There is no team at {address}. Name a model that hmaw logged, or a run's {TEAM_FILE}.")
