"""Check rows before any request is paid for."""

import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import dspy

from hmaw._util.deadlines import supervised
from hmaw._util.text import clip, to_text
from hmaw.errors import InputError
from hmaw.evals.data import leaks
from hmaw.evals.data.columns import CONTEXT
from hmaw.evals.metrics import Metric
from hmaw.evals.metrics.grading import calls_of, grader
from hmaw.evals.metrics.labelled import BY_LABELS, choice, exact_match
from hmaw.evals.rows.cells import structured
from hmaw.evals.rows.examples import inputs_in, label_names, labels_for, matched_inputs, number_of, right_answer
from hmaw.evals.rows.identity import RowKey, row_key
from hmaw.evals.rows.odd_rows import leave_out
from hmaw.models.gated import through
from hmaw.models.limits.gate import Gate
from hmaw.models.limits.interception import intercepting, withhold
from hmaw.signatures import Signature, choices_of

OWN_METRIC_ROWS, OWN_METRIC_SECONDS = 10, 2  # The most that a trial of a user's own metric takes.
LONG_LABEL = 25  # In words.


def checked_rows(
    signature: Signature | None, rows: Sequence[dspy.Example], metric: Metric, *, try_own_metric: bool = False
) -> list[dspy.Example]:
    """Return the rows that can be scored. Warn of the others, and of anything else that looks wrong.

    Only rows from `load` are checked, and each only once. A user's metric is called only with `try_own_metric`.
    """
    own = [row for row in rows if number_of(row) and not vars(row).get("_is_checked")]
    if signature is None or not own:
        return _without_nulls(rows)
    matched_inputs(signature, own[0])  # Names that do not agree are no fault of one row.
    faults: dict[RowKey, str] = {}
    misfits, misses = [], []
    tried = len(own) if metric in BY_LABELS else OWN_METRIC_ROWS if try_own_metric and not calls_of(metric) else 0
    deadline = time.monotonic() + OWN_METRIC_SECONDS
    for place, row in enumerate(own):
        try:
            inputs_in(signature, row)
            answers, misfit = _right_answers(signature, row, metric)
            if misfit:
                misfits.append(misfit)
            elif answers and place < tried and _is_marked_wrong(metric, row, answers, deadline):
                misses.append(row)
        except InputError as error:
            faults[row_key(row)] = f"Row {number_of(row)}: {error}"
    leave_out(list(faults.values()), len(rows) - len(faults))
    if misfits:
        _warn(f"No answer can be right in {len(misfits)} row(s), whose label the output cannot hold. {misfits[0]}")
    if misses:
        _warn(
            f"The metric does not score the label itself as right, in {len(misses)} of the rows that were tried. "
            f"The first is row {number_of(misses[0])}: {_shown(labels_for(signature.output_fields, misses[0]))}."
        )
    _warn_of_leaks(own)
    if metric is exact_match:
        _warn_of_long_labels(own)
    return [row for row in rows if row_key(row) not in faults]


def _without_nulls(rows: Sequence[dspy.Example]) -> list[dspy.Example]:
    """Leave out rows with a null label, unless `load` was given a signature that allows one."""
    nulls = {row_key(row): row for row in rows if vars(row).get("_has_null") and not vars(row).get("_is_checked")}
    remedy = "If that is its right answer, give load a signature whose output is optional."
    leave_out([f"Row {number_of(row)} has a null label. {remedy}" for row in nulls.values()], len(rows) - len(nulls))
    return [row for row in rows if row_key(row) not in nulls]


def mark_checked(rows: Sequence[dspy.Example]) -> list[dspy.Example]:
    """Mark rows so that `checked_rows` skips them, and no warning is given twice."""
    for row in rows:
        vars(row)["_is_checked"] = True
    return list(rows)


def _right_answers(signature: Signature, row: dspy.Example, metric: Metric) -> tuple[dict[str, Any], str | None]:
    """Return the outputs that would be right, or the reason why none can be. Refuse a disallowed null."""
    answers = {}
    for name, label in labels_for(signature.output_fields, row).items():
        field = signature.output_fields[name]
        try:
            answers[name] = right_answer(label, field)
        except ValueError as error:
            if label is None:
                raise InputError(f"Its {name} is null, and no signature makes that output optional.") from None
            if metric is choice and any(choice(row, dspy.Prediction({name: key})).score for key in choices_of(field)):
                return {}, None  # The label is an option's text, and the output is its key.
            return {}, f"Row {number_of(row)}, {name}: {error}"
    return answers, None


def _is_marked_wrong(metric: Metric, row: dspy.Example, answers: dict[str, Any], deadline: float) -> bool:
    """Tell whether the metric rejects these answers. A user's metric is skipped if slow or needing a model."""
    if metric in BY_LABELS:
        return metric(row, dspy.Prediction(answers)).score < 1
    with suppress(Exception, SystemExit), intercepting(withhold), through(Gate()):
        grade, seconds = partial(grader(metric), row, dspy.Prediction(answers)), deadline - time.monotonic()
        return seconds > 0 and supervised(grade, seconds).score == 0
    return False


def _warn_of_leaks(rows: Sequence[dspy.Example]) -> None:
    if len(rows) < leaks.FEWEST_ROWS:
        return
    for label in label_names(rows[0]):
        for column in rows[0].inputs():
            if column not in CONTEXT and leaks.holds_label(rows, column, label):
                _warn(f"The input {column} holds the {label} in nearly every row. Is the team meant to see that?")


def _warn_of_long_labels(rows: Sequence[dspy.Example]) -> None:
    for name in label_names(rows[0]):
        prose = [row[name] for row in rows if name in row and isinstance(structured(row[name]), str)]
        if len({label for label in prose if len(label.split()) > LONG_LABEL}) > len(rows) / 2:
            _warn(
                f"Most rows' {name} is over {LONG_LABEL} words long, which few answers will match exactly. "
                "Choose another metric, such as judge, f1 or number."
            )


def _shown(labels: dict[str, Any]) -> str:
    return clip(", ".join(repr(label) if isinstance(label, str) else to_text(label) for label in labels.values()), 80)


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=4)
