"""Record evaluations and optimisations as MLflow runs."""

import json
import logging
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from hmaw.files import data_dir
from hmaw.text import clip, to_json
from hmaw.usage import Usage

EXPERIMENT = "hmaw"
# MLflow's own defaults spend four minutes on a server that is down.
_PATIENCE = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "20"}


@dataclass(frozen=True)
class Entry:
    """What to record of a finished run. An artifact is a text, or data to write as JSON."""

    name: str
    seconds: float
    usage: Usage
    params: Mapping[str, Any]
    metrics: Mapping[str, float | None]
    artifacts: Mapping[str, Any]
    curves: Mapping[str, Sequence[tuple[int, float]]] = field(default_factory=dict)


def track(entry: Callable[[], Entry], wanted: bool | None) -> str | None:
    """Record a run and return its id. A failure costs a warning, never the result.

    Where the caller has an active MLflow run, the new run is its child: parameters cannot be written twice, so two
    evaluations could not share one run. Elsewhere nothing is recorded unless `wanted` is true.
    """
    try:
        parent = sys.modules["mlflow"].active_run() if "mlflow" in sys.modules else None
        if wanted is False or not (wanted or parent):
            return None
        with _quiet_and_impatient():
            return _write(entry(), parent)
    except Exception as error:
        cause = clip(str(error).partition("\n")[0], 200)
        warnings.warn(f"MLflow did not record this run, but the result stands: {cause}", stacklevel=3)
        return None


def tracking_uri() -> str:
    """The store that the user chose for MLflow, else hmaw's own."""
    import mlflow

    return mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else _own_store()


def _own_store() -> str:
    return f"sqlite:///{(data_dir() / 'mlflow.db').as_posix()}"


def _write(entry: Entry, parent: Any) -> str:
    from mlflow.entities import Metric, Param

    client, experiment = _open(parent)
    now = round(time.time() * 1000)
    tags = {"mlflow.parentRunId": parent.info.run_id} if parent else {}
    run = client.create_run(experiment, now - round(entry.seconds * 1000), tags, entry.name).info.run_id
    status = "FAILED"
    try:
        totals = {**entry.metrics, **entry.usage.to_dict(), "seconds": entry.seconds}
        metrics = [Metric(key, value, now, 0) for key, value in totals.items() if value is not None]
        metrics += [Metric(key, value, now, step) for key, curve in entry.curves.items() for step, value in curve]
        params = [Param(key, clip(str(value), 6000)) for key, value in entry.params.items() if value is not None]
        client.log_batch(run, metrics=metrics, params=params)
        for path, content in entry.artifacts.items():
            text = content if isinstance(content, str) else json.dumps(to_json(content), indent=2, ensure_ascii=False)
            client.log_text(run, text, path)
        status = "FINISHED"
    finally:
        client.set_terminated(run, status)
    return run


def _open(parent: Any) -> tuple[Any, str]:
    """A client, and the id of the experiment to write to."""
    from filelock import FileLock
    from mlflow import MlflowClient

    if parent:
        return MlflowClient(), parent.info.experiment_id
    uri, name = tracking_uri(), os.environ.get("MLFLOW_EXPERIMENT_NAME", EXPERIMENT)
    data_dir().mkdir(parents=True, exist_ok=True)
    with FileLock(data_dir() / "mlflow.lock"):  # Two processes must not create the tables at once.
        client = MlflowClient(uri)
        if existing := client.get_experiment_by_name(name):
            return client, existing.experiment_id
        artifacts = (data_dir() / "artifacts").as_uri() if uri == _own_store() else None
        return client, client.create_experiment(name, artifacts)


@contextmanager
def _quiet_and_impatient() -> Iterator[None]:
    import mlflow  # noqa: F401 (importing it sets its logger's level)

    logger = logging.getLogger("mlflow")
    level, unset = logger.level, {key: value for key, value in _PATIENCE.items() if key not in os.environ}
    logger.setLevel(logging.ERROR)
    os.environ.update(unset)
    try:
        yield
    finally:
        logger.setLevel(level)
        for key in unset:
            os.environ.pop(key, None)
