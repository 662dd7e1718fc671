"""Score outputs that were recorded earlier."""

import os
import time
from collections.abc import Iterable
from itertools import compress
from pathlib import Path
from typing import Any

import dspy

from hmaw._util.progress import counter, is_wanted
from hmaw.answers.values import allows_none
from hmaw.errors import InputError
from hmaw.evals.benchmark import Benchmark
from hmaw.evals.data.readers import Record, read_records
from hmaw.evals.reports.evaluation import Evaluation
from hmaw.evals.rows.examples import id_of
from hmaw.evals.rows.identity import row_key
from hmaw.evals.rows.odd_rows import left_out_beside
from hmaw.evals.running.checks import checked_rows
from hmaw.evals.running.rescoring import Rescorer
from hmaw.evals.running.runner import CONCURRENCY, Runner
from hmaw.models.limits.gate import Gate

_FAILED = object()


def score(
    benchmark: Benchmark,
    predictions: str | os.PathLike[str] | Iterable[Any],
    *,
    concurrency: int = CONCURRENCY,
    max_calls: int | None = None,
    max_cost: float | None = None,
    progress: bool | None = None,
) -> Evaluation:
    """Score recorded outputs with a benchmark's metric. The options are `evaluate`'s; only a judge makes requests.

    Args:
        benchmark: Its rows and its metric.
        predictions: An output for each row, in row order, or a file of records that hold one as `prediction`.
            If each record has a row's `id`, as in a file that `Evaluation.save` wrote, only those rows are scored.
    """
    if isinstance(predictions, str | os.PathLike):
        rows, outputs = _read(Path(predictions).expanduser(), benchmark)
    else:
        rows, outputs = benchmark.rows, list(predictions)
    if len(outputs) != len(rows):
        raise InputError(f"There are {len(outputs)} predictions for {len(rows)} rows. Give one for each, in row order.")
    usable = set(map(row_key, checked_rows(benchmark.signature, rows, benchmark.metric)))
    is_usable = [row_key(row) in usable for row in rows]
    left_out = left_out_beside(rows) + is_usable.count(False)
    rows = list(compress(rows, is_usable))
    answers = [_prediction(output, benchmark) for output in compress(outputs, is_usable)]

    gate, started = Gate(concurrency=concurrency, max_calls=max_calls, max_cost=max_cost), time.perf_counter()
    runner = Runner(benchmark.metric, gate)
    with counter("Scoring", len(rows), is_wanted(progress)) as advance:
        outcomes = runner.score(rows, answers, advance)
    if all(outcome.score is None for outcome in outcomes):
        raise runner.why_nothing_finished()
    report = Evaluation.of(outcomes)
    report.usage, report.seconds = gate.usage, time.perf_counter() - started
    report.stop_reason = "budget" if runner.exhausted else "finished"
    report.left_out = left_out
    report.rescorer = Rescorer(benchmark.metric, gate, benchmark.signature)
    return report


def _prediction(output: Any, benchmark: Benchmark) -> dspy.Prediction | None:
    """Turn a recorded output into a prediction. None counts as an answer only for an optional output."""
    fields = benchmark.signature.output_fields
    if output is _FAILED:
        return None
    if len(fields) > 1 and isinstance(output, dict) and output.keys() >= fields.keys():
        return dspy.Prediction({name: output[name] for name in fields})
    name = benchmark.scored_output or list(fields)[-1]
    is_answer = output is not None or (name in fields and allows_none(fields[name].annotation))
    return dspy.Prediction({name: output}) if is_answer else None


def _read(path: Path, benchmark: Benchmark) -> tuple[list[dspy.Example], list[Any]]:
    records, rows = read_records(path), benchmark.rows
    for number, record in enumerate(records, 1):
        if "prediction" not in record:
            raise InputError(f"Row {number} of {path} has no 'prediction'. It has: {', '.join(record)}.")
    by_id = {id_of(row, place): row for place, row in enumerate(rows)}
    ids = [record.get("id") for record in records]
    if len(by_id) == len(rows) and all(isinstance(name, str) and name in by_id for name in ids):
        if len(set(ids)) < len(ids):
            raise InputError(f"{path} has several predictions for one id. Keep one for each row.")
        rows = [by_id[str(name)] for name in ids]
    return rows, [_output_in(record, benchmark) for record in records]


def _output_in(record: Record, benchmark: Benchmark) -> Any:
    """Read a record's output. One that `Evaluation.save` wrote has every output, and any error."""
    if record["prediction"] is None and record.get("error"):
        return _FAILED
    outputs, fields = record.get("outputs"), benchmark.signature.output_fields
    has_all = len(fields) > 1 and isinstance(outputs, dict) and outputs.keys() >= fields.keys()
    return outputs if has_all and not benchmark.scored_output else record["prediction"]
