"""The files of SWE-bench's official harness: the predictions that it reads, and the report that it writes."""

import json
import os
import re
from pathlib import Path

import dspy

from hmaw._util.files import read_bytes, write_atomically
from hmaw.errors import InputError
from hmaw.evals.metrics import answer_of
from hmaw.evals.reports.evaluation import Evaluation
from hmaw.evals.running.outcome import Outcome

# The report's lists, each with its score and its meaning.
_VERDICTS = {
    "resolved_ids": (1.0, "Resolved."),
    "unresolved_ids": (0.0, "Not resolved."),
    "empty_patch_ids": (0.0, "There is no patch."),
    "error_ids": (0.0, "The harness could not apply the patch or finish the tests."),
}


def patch_of(prediction: dspy.Prediction | None) -> str:
    """The unified diff in an answer, from its first heading to the end or to a closing fence."""
    answer = "" if prediction is None else answer_of(prediction)
    if not (start := re.search(r"^(?:diff --git |--- .+\n\+\+\+ )", answer, re.MULTILINE)):
        return ""
    return re.split(r"^```", answer[start.start() :], maxsplit=1, flags=re.MULTILINE)[0].removesuffix("\n") + "\n"


def write_predictions(evaluation: Evaluation, path: str | os.PathLike[str], *, model: str = "hmaw") -> None:
    """Write an evaluation's patches for the official harness. Rows lost to an outage are left out."""
    if not (isinstance(evaluation, Evaluation) and all("base_commit" in row.example for row in evaluation.rows)):
        raise InputError("write_predictions takes what evaluate returns for rows of swebench.")
    records = [
        {"instance_id": row.example.id, "model_name_or_path": model, "model_patch": patch_of(row.prediction)}
        for row in evaluation.rows
        if row.score is not None
    ]
    write_atomically(Path(path).expanduser(), "".join(f"{json.dumps(record)}\n" for record in records))


def read_report(path: str | os.PathLike[str]) -> Evaluation:
    """The share resolved of the instances that the official harness was given. Each row's example has only `id`."""
    content = read_bytes(Path(path), 64 << 20)
    try:
        report = json.loads(content)
        verdicts = {name: found for key, found in reversed(_VERDICTS.items()) for name in report.get(key, ())}
        verdicts = dict.fromkeys(report.get("submitted_ids", ()), _VERDICTS["error_ids"]) | verdicts
        is_report = "resolved_ids" in report and verdicts
    except (AttributeError, RecursionError, TypeError, ValueError):
        is_report = False
    if not is_report:
        raise InputError(f"{path} is not a report with instances in it. The harness names its report MODEL.RUN.json.")
    return Evaluation.of([Outcome(dspy.Example(id=name), None, *found) for name, found in verdicts.items()])
