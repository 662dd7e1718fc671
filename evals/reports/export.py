"""Each row's result, as records and as a JSON Lines or CSV file."""

import json
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import dspy

from hmaw._dspy import input_keys
from hmaw._util.files import check_writable, write_atomically
from hmaw._util.text import fields_as_text, to_json
from hmaw.errors import InputError
from hmaw.evals.reports.render.spreadsheet import as_csv
from hmaw.evals.rows.examples import id_of, labels_for
from hmaw.evals.running.outcome import Outcome
from hmaw.evals.running.unreadable import is_unread

_NOT_IN_CSV = ("worth", "outputs", "runs", "transcript")


def row_record(outcome: Outcome, place: int) -> dict[str, Any]:
    row = outcome.example
    outputs = {} if outcome.prediction is None else dict(outcome.prediction.items())
    labels = labels_for(outputs or ["answer"], row)
    record = {
        "id": id_of(row, place),
        "inputs": inputs_of(row, labels),
        "label": [None, *labels.values()][-1],
        "prediction": [None, *outputs.values()][-1],
        "score": outcome.score,
        "feedback": outcome.feedback,
        "error": outcome.error,
        "unreadable": is_unread(outcome),
    }
    if len(labels) > 1:
        record["labels"] = labels
    if outcome.scores:
        record["scores"] = outcome.scores
        record["runs"] = [{} if each is None else dict(each.items()) for each in outcome.predictions]
    record |= outcome.usage.to_dict() | {
        "worth": outcome.worth.to_dict(),
        "outputs": outputs,
        "transcript": outcome.transcript.to_list(),
    }
    return to_json(record | {name: value for name, value in outcome.details.items() if name not in record})


def inputs_of(row: dspy.Example, labels: Collection[str]) -> dict[str, Any]:
    """Return a row's inputs. If it marks none, they are all its fields but `labels`."""
    marked = input_keys(row)
    return {name: row[name] for name in row if (name in marked if marked else name not in labels)}


def check_destination(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".jsonl"):
        raise InputError(f"Rows are written to a .jsonl or a .csv file; got {path}.")
    check_writable(path)


def write_records(records: list[dict[str, Any]], file: str | os.PathLike[str]) -> None:
    path = Path(file).expanduser()
    check_destination(path)
    lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    flat = (record | {"inputs": fields_as_text(record["inputs"])} for record in records)
    brief = [{name: record[name] for name in record if name not in _NOT_IN_CSV} for record in flat]
    write_atomically(path, as_csv(brief) if path.suffix.lower() == ".csv" else "".join(lines))
