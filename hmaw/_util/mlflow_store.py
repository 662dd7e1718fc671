"""Which MLflow store to use, and how to reach it."""

import logging
import os
import re
import sqlite3
import time
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from hmaw._util.files import data_dir
from hmaw._util.redaction import redact
from hmaw._util.text import clip
from hmaw.errors import InputError, RunError

EXPERIMENT = "hmaw"
REPLY_TAG = "hmaw.reply_id"  # On the trace of a reply that was served.
TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
SHORT_WAIT, LONG_WAIT = 4, 20  # Seconds with no byte from the server, where work is held up and where files are sent.
# MLflow's own defaults spend four minutes on a server that is down, and draw a bar for each small file.
_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_RESPECT_RETRY_AFTER_HEADER": "false",
    "MLFLOW_ASYNC_TRACE_LOGGING_RETRY_TIMEOUT": str(SHORT_WAIT),
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def tracking_uri() -> str:
    """The store that the user chose for MLflow, else hmaw's own."""
    import mlflow

    return mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else _own_store()


def _own_store() -> str:
    return f"sqlite:///{(data_dir() / 'mlflow.db').as_posix()}"


def open_experiment() -> tuple[Any, str]:
    """A client, and the id of the experiment to write to: the active run's, the one that the user set, or hmaw's."""
    import mlflow
    from filelock import FileLock

    if active := mlflow.active_run():
        return mlflow.MlflowClient(), active.info.experiment_id
    if chosen := os.environ.get("MLFLOW_EXPERIMENT_ID"):  # `mlflow.set_experiment` sets it.
        return mlflow.MlflowClient(), chosen
    data_dir().mkdir(parents=True, exist_ok=True)
    uri = tracking_uri()
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or (_workspace_path(uri) if _is_databricks(uri) else EXPERIMENT)
    is_own = uri == _own_store()
    with FileLock(data_dir() / "mlflow.lock", timeout=60):  # Two processes must not create the tables at once.
        if is_own:
            _clear_if_unusable(data_dir() / "mlflow.db")
        client = mlflow.MlflowClient(uri)
        existing = client.get_experiment_by_name(name)
        if existing and existing.lifecycle_stage != "deleted":
            return client, existing.experiment_id
        if existing:
            _free_name(client, existing)
        return client, client.create_experiment(name, (data_dir() / "artifacts").as_uri() if is_own else None)


def _clear_if_unusable(path: Path) -> None:
    """Empty a database whose making was interrupted, and set a damaged one aside. MLflow can open neither."""
    try:
        with closing(sqlite3.connect(path)) as database, closing(sqlite3.connect(":memory:")) as empty:
            tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
            # MLflow's last step in making one is to add its default experiment.
            if tables and not ("experiments" in tables and database.execute("SELECT 1 FROM experiments").fetchone()):
                empty.backup(database)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise
        aside = path.rename(path.with_name(f"mlflow.damaged-{int(time.time())}.db"))
        warnings.warn(f"MLflow's database is damaged, so a new one is begun. The old one is {aside}.", stacklevel=2)


def _free_name(client: Any, deleted: Any) -> None:
    """Rename a deleted experiment, which keeps its name taken. Only one that is not deleted can be renamed."""
    client.restore_experiment(deleted.experiment_id)
    client.rename_experiment(deleted.experiment_id, f"{deleted.name} (deleted {deleted.experiment_id})")
    client.delete_experiment(deleted.experiment_id)


def _is_databricks(uri: str) -> bool:
    return uri.partition(":")[0] == "databricks"


def _workspace_path(uri: str) -> str:
    """On Databricks an experiment's name is a path. This one is in the user's own folder, since it holds prompts."""
    from mlflow.utils.databricks_utils import get_databricks_host_creds
    from mlflow.utils.rest_utils import http_request_safe

    user = http_request_safe(get_databricks_host_creds(uri), "/api/2.0/preview/scim/v2/Me", "GET").json()["userName"]
    return f"/Users/{user}/{EXPERIMENT}"


@contextmanager
def impatient(seconds: int) -> Iterator[None]:
    """Give up on a server that is silent for so long, or that fails twice. The user's own settings stand."""
    unset = {key: value for key, value in (_DEFAULTS | {TIMEOUT: str(seconds)}).items() if key not in os.environ}
    os.environ.update(unset)
    try:
        yield
    finally:
        for key in unset:
            os.environ.pop(key, None)


@contextmanager
def quiet_and_impatient(seconds: int = LONG_WAIT) -> Iterator[None]:
    import mlflow  # noqa: F401 (importing it sets its logger's level)

    logger = logging.getLogger("mlflow")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with impatient(seconds):
            yield
    finally:
        logger.setLevel(level)


@contextmanager
def as_default() -> Iterator[None]:
    """Point MLflow's own functions at the store. They would otherwise make one in the current folder."""
    import mlflow

    if mlflow.is_tracking_uri_set():
        yield
        return
    data_dir().mkdir(parents=True, exist_ok=True)
    mlflow.set_tracking_uri(_own_store())
    try:
        yield
    finally:
        mlflow.set_tracking_uri(None)


@contextmanager
def asking(task: str) -> Iterator[None]:
    """Use the store for a `task` that the user asked for, so that a failure is an error, in one line."""
    from mlflow.exceptions import MlflowException

    try:
        with quiet_and_impatient(), as_default():
            yield
    except (MlflowException, OSError) as error:
        is_wrong = getattr(error, "error_code", "") in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE")
        raise (InputError if is_wrong else RunError)(
            f"MLflow could not {task}: {cause_of(error)}\nCheck the name, and MLFLOW_TRACKING_URI."
        ) from error


def cause_of(error: BaseException) -> str:
    """Its first line, without a key or an address's password."""
    return clip(re.sub(r"//[^/\s]+@", "//", redact(str(error) or type(error).__name__).partition("\n")[0]), 200)


def key_for(name: str) -> str:
    """An agent's name in a key or a path. MLflow refuses the brackets in a plain predictor's."""
    return re.sub(r"[^\w.-]+", "_", name).strip("_")


def check_name(name: str) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w.-]{0,199}", name, re.ASCII)):
        raise InputError(f"A name in MLflow's registries holds ASCII letters, digits, '_', '-' and '.'; got {name!r}.")
