"""Record evaluations and optimisations as MLflow runs."""

import json
import sys
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hmaw._util.text import clip, to_json
from hmaw.tracking import store
from hmaw.usage import Usage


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
    children: Sequence["Entry"] = ()
    has_failed: bool = False


def track(entry: Callable[[], Entry], wanted: bool | None) -> str | None:
    """Record a run and return its id. A failure costs a warning, never the result.

    Where the caller has an active MLflow run, the new run is its child: parameters cannot be written twice, so two
    evaluations could not share one run. Elsewhere nothing is recorded unless `wanted` is true.
    """
    try:
        parent = sys.modules["mlflow"].active_run() if "mlflow" in sys.modules else None
        if wanted is False or not (wanted or parent):
            return None
        with store.quiet_and_impatient():
            return _write(entry(), parent and parent.info.run_id, *store.open_experiment())
    except (Exception, KeyboardInterrupt) as error:  # Ctrl-C here is for a server that hangs.
        warnings.warn(f"MLflow did not record this run, but the result stands: {store.cause_of(error)}", stacklevel=3)
        return None


def _write(entry: Entry, parent: str | None, client: Any, experiment: str) -> str:
    from mlflow.entities import Metric, Param

    now = round(time.time() * 1000)
    tags = {"mlflow.parentRunId": parent} if parent else {}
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
        for child in entry.children:
            _write(child, run, client, experiment)
        status = "FAILED" if entry.has_failed else "FINISHED"
    finally:
        client.set_terminated(run, status)
    return run
