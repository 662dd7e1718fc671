"""Record evaluations, optimisations and studies as MLflow runs, from the moment that they begin."""

import json
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from hmaw._context import Key
from hmaw._util import mlflow_store
from hmaw._util.text import clip, to_json, to_text
from hmaw.privacy.stand_ins import StandIns
from hmaw.usage import Usage

Records = Sequence[Mapping[str, Any]]

LONGEST_PARAM = 6000
DESCRIBED_ROWS = 10_000  # MLflow's digest of a data set reads no more, but its schema would copy every row.
JOB_TAG = "hmaw.job"

# A command's own arguments, to log with the run that it starts.
TRACKED_PARAMS = Key[Mapping[str, Any]]("hmaw_params", {})


@dataclass(frozen=True)
class GivenRows:
    """The rows that a run is given.

    Attributes:
        context: What they are for, in MLflow's words: "training" or "eval".
        records: The first `DESCRIBED_ROWS` of them.
        count: How many there are in all.
    """

    name: str
    context: str
    records: Records
    count: int
    label: str | None = None


@dataclass(frozen=True)
class Entry:
    """What to record of a run, as it begins or as it ends.

    Attributes:
        artifacts: By path, a text, or data to write as JSON.
        prompts: More artifacts: teams' files and instructions. They are written unchanged, so an identifier that they
            hold is not replaced in the other artifacts either.
        tables: By path, the rows of a table in MLflow's own form.
        curves: By name, a value for each step.
    """

    name: str
    seconds: float = 0.0
    usage: Usage = field(default_factory=Usage)
    params: Mapping[str, Any] = field(default_factory=dict)
    metrics: Mapping[str, float | None] = field(default_factory=dict)
    artifacts: Mapping[str, Any] = field(default_factory=dict)
    curves: Mapping[str, Sequence[tuple[int, float]]] = field(default_factory=dict)
    tables: Mapping[str, Records] = field(default_factory=dict)
    data: GivenRows | None = None
    children: Sequence["Entry"] = ()
    has_failed: bool = False
    prompts: Mapping[str, Any] = field(default_factory=dict)


class TrackedRun:
    """One MLflow run. A failure to write it costs one warning, and never the result.

    Where the caller has an active MLflow run, this is its child: parameters cannot be written twice, so two
    evaluations could not share one run. Elsewhere nothing is recorded unless `wanted` is true.
    Customers' identifiers get stand-ins, unless `keep_identifiers` is true.

    Attributes:
        id: None until it has begun, and where nothing is recorded.
    """

    def __init__(self, wanted: bool | None, keep_identifiers: bool = False) -> None:
        active = sys.modules["mlflow"].active_run() if "mlflow" in sys.modules else None
        self.id: str | None = None
        self._parent = active and active.info.run_id
        self._is_wanted = bool(wanted or (wanted is None and active))
        self._has_failed = self._has_ended = False
        self._writer: _Writer | None = None
        self._opening: Callable[[], Entry] | None = None
        self._job: str | None = None
        self._stand_ins = None if keep_identifiers else StandIns()

    @contextmanager
    def recording(
        self, opening: Callable[[], Entry], job: str | None = None, resumes: bool = False
    ) -> Iterator["TrackedRun"]:
        """Begin the run, and mark it as failed or killed if the block does not `finish` it.

        Args:
            job: A fingerprint of the work, by which a resumed run finds this one.
            resumes: Whether to go on with the job's latest run, if that did not finish.
        """
        self._opening, self._job = opening, job
        self._attempt(lambda: self._begin(resumes))
        status = "FAILED"
        try:
            yield self
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        finally:
            if self._writer and not (self._has_ended or self._has_failed):
                self._attempt(lambda: self._begin().end(status))

    def log(self, step: int, values: Mapping[str, float]) -> None:
        """Add a point to some curves. After a failure, points wait for `finish`: a dead server is slow to refuse."""
        if not self._has_failed:
            self._attempt(lambda: self._begin().log_curves({name: [(step, each)] for name, each in values.items()}))

    def finish(self, closing: Callable[[], Entry], is_interrupted: bool = False) -> str | None:
        """Record the result, and return the run's id if that worked."""
        self._has_ended = True
        status = "KILLED" if is_interrupted else None
        wait = mlflow_store.SHORT_WAIT if self._has_failed else mlflow_store.LONG_WAIT
        if not self._attempt(lambda: self._begin().finish(self._with_stand_ins(closing()), status), wait):
            return None
        if self._writer and self._writer.file_error:
            cause = mlflow_store.cause_of(self._writer.file_error)
            warnings.warn(f"MLflow recorded this run, but not all its files: {cause}", stacklevel=3)
        return self.id

    def _begin(self, resumes: bool = False) -> "_Writer":
        if self._writer is None:
            assert self._opening is not None
            entry = self._with_stand_ins(self._opening())
            self._writer = _Writer(*mlflow_store.open_experiment(), entry.name, self._parent, self._job, resumes)
            self.id = self._writer.id
            self._writer.write(entry)
        return self._writer

    def _with_stand_ins(self, entry: Entry) -> Entry:
        """Replace the identifiers in `entry`. Its `data` is left alone: only a digest and a schema are written."""
        if self._stand_ins is None:
            return entry
        self._stand_ins.keep(entry.prompts)
        children = [self._with_stand_ins(child) for child in entry.children]
        parts = [entry.params, to_json(entry.artifacts), entry.tables]
        params, artifacts, tables = self._stand_ins.replace(parts)
        return replace(entry, params=params, artifacts=artifacts, tables=tables, children=children)

    def _attempt(self, step: Callable[[], object], wait: int = mlflow_store.SHORT_WAIT) -> bool:
        if not self._is_wanted:
            return False
        try:
            with mlflow_store.quiet_and_impatient(wait), warnings.catch_warnings():
                warnings.filterwarnings("ignore", module="mlflow")
                step()
        except (Exception, KeyboardInterrupt) as error:
            if isinstance(error, KeyboardInterrupt) and not self._has_ended:
                raise  # Once there is a result, Ctrl-C is for a server that hangs.
            if not self._has_failed:
                cause = mlflow_store.cause_of(error)
                warnings.warn(f"MLflow did not record this run, but the result stands: {cause}", stacklevel=4)
            self._has_failed = True
            return False
        return True


class _Writer:
    """Writes to one run, and skips what the run already has, because a resumed search repeats its steps.

    Attributes:
        file_error: Why a file could not be written. Files have a store of their own, so the rest goes on without them.
    """

    def __init__(
        self, client: Any, experiment: str, name: str, parent: str | None, job: str | None = None, resumes: bool = False
    ) -> None:
        self._client, self._experiment = client, experiment
        latest = client.search_runs([experiment], f"tags.`{JOB_TAG}` = '{job}'", max_results=1) if resumes else []
        if latest and latest[0].info.status != "FINISHED":
            run = latest[0]
            client.update_run(run.info.run_id, "RUNNING")
        else:
            tags = {key: value for key, value in {"mlflow.parentRunId": parent, JOB_TAG: job}.items() if value}
            run = client.create_run(experiment, tags=tags, run_name=name)
        self.id: str = run.info.run_id
        self.file_error: Exception | None = None
        self._params = set(run.data.params)
        history = [point for key in run.data.metrics for point in client.get_metric_history(self.id, key)]
        self._points = {(point.key, point.step, point.value) for point in history}

    def write(self, entry: Entry) -> None:
        from mlflow.entities import Param

        params = {key: value for key, value in entry.params.items() if value is not None and key not in self._params}
        self._client.log_batch(self.id, params=[Param(key, clip(str(params[key]), LONGEST_PARAM)) for key in params])
        self._params.update(params)
        if entry.data:
            self._log_data(entry.data)
        if not self.file_error:
            try:
                self._log_files(entry)
            except Exception as error:
                self.file_error = error

    def log_curves(self, curves: Mapping[str, Sequence[tuple[int, float]]]) -> None:
        from mlflow.entities import Metric

        now = round(time.time() * 1000)
        points = [(key, step, value) for key, curve in curves.items() for step, value in curve]
        if new := [point for point in points if point not in self._points]:
            self._client.log_batch(self.id, metrics=[Metric(key, value, now, step) for key, step, value in new])
            self._points.update(new)

    def finish(self, entry: Entry, status: str | None = None) -> None:
        try:
            totals = {**entry.metrics, **entry.usage.to_dict(), "seconds": entry.seconds}
            self.log_curves({key: [(0, value)] for key, value in totals.items() if value is not None})
            self.log_curves(entry.curves)
            self.write(entry)
            for child in entry.children:
                writer = _Writer(self._client, self._experiment, child.name, self.id)
                writer.file_error = self.file_error
                writer.finish(child)
                self.file_error = writer.file_error
        finally:
            self.end(status or ("FAILED" if entry.has_failed else "FINISHED"))

    def end(self, status: str) -> None:
        self._client.set_terminated(self.id, status)

    def _log_files(self, entry: Entry) -> None:
        for path, content in {**entry.artifacts, **entry.prompts}.items():
            text = content if isinstance(content, str) else json.dumps(to_json(content), indent=2, ensure_ascii=False)
            self._client.log_text(self.id, text, path)
        for path, records in entry.tables.items():
            self._client.log_table(self.id, _frame(records), path)

    def _log_data(self, data: GivenRows) -> None:
        import mlflow
        from mlflow.entities import Dataset, DatasetInput, InputTag

        dataset = mlflow.data.from_pandas(_frame(data.records), name=data.name, targets=data.label)
        parts = dataset.to_dict()
        if data.count > len(data.records):
            parts["digest"] += f"-{data.count}"
            parts["profile"] = json.dumps({"num_rows": data.count})
        described = DatasetInput(Dataset(**parts), [InputTag("mlflow.data.context", data.context)])
        self._client.log_inputs(self.id, [described])


def _frame(records: Records) -> Any:
    """A table whose cells are numbers or texts."""
    import pandas

    def cell(value: Any) -> Any:
        return value if isinstance(value, int | float | None) else to_text(value)

    return pandas.DataFrame([{name: cell(value) for name, value in record.items()} for record in records])
