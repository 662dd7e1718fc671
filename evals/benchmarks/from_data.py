"""Make a benchmark of a user's data, inferring what was not said."""

from collections.abc import Sequence
from typing import Any, Literal

import dspy

from hmaw.errors import InputError
from hmaw.evals.benchmark import Benchmark
from hmaw.evals.data.columns import field_name
from hmaw.evals.data.loading import read_examples
from hmaw.evals.data.sampling import classes_of
from hmaw.evals.data.sources import SAMPLE, splits_of
from hmaw.evals.examples import Row
from hmaw.evals.metrics import Metric, Preference, choice, contains, exact_match, f1, json_match, number
from hmaw.signatures import Signature, as_signature, build, instructions_of

SAMPLE_TASK = "Route a message from a bike-share customer to the right support queue."
# These would otherwise mark a right answer wrong for its form.
_FORMS = {exact_match: "no explanation", f1: "no explanation", json_match: "JSON", number: "end with the number"}


def benchmark_of(
    source: Any,
    *,
    inputs: Sequence[str] = (),
    label: str | None = None,
    part: str | None = None,
    encoding: str | None = None,
    task: str | None = None,
    signature: str | Signature | None = None,
    metric: Metric | None = None,
) -> Benchmark:
    """Without a `signature`, the columns and the labels give one. Without a `metric`, labels are matched exactly, and
    rows with none are judged. Of a data set with splits, the test rows are scored, and the training rows are its own.
    """
    given = None if signature is None else as_signature(signature)
    is_sample, has_training = isinstance(source, str) and source == SAMPLE, False
    if (splits := splits_of(source)) is not None:
        source, part = splits, part or next((name for name in ("test", "validation") if name in splits), None)
        has_training = "train" in splits and part not in (None, "train")
    rows, label = _read(source, inputs, label, part, encoding, given)
    if isinstance(metric, Preference):  # Whatever looked like a label, it is no right answer.
        rows, label = [Row.of(row, _label=None) for row in rows], None
    given = given or _infer_signature(rows, label, metric or (exact_match if label else None))
    task = task or instructions_of(given) or (SAMPLE_TASK if is_sample else "")
    if label is None and metric in (*_FORMS, choice, contains):
        raise InputError("This metric needs labels, and no column holds them. Name one with --label.")
    return Benchmark(
        rows,
        build(given.fields, task),
        metric or (exact_match if label else Preference(task=task)),
        training=lambda: read_examples(source, list(rows[0].inputs()), label, "train")[0] if has_training else [],
    )


def _read(
    source: Any,
    inputs: Sequence[str],
    label: str | None,
    part: str | None,
    encoding: str | None,
    signature: Signature | None,
) -> tuple[list[dspy.Example], str | None]:
    """Read the columns that the signature names, if the data has them all, and otherwise the obvious ones."""
    if signature is not None:
        by_name = inputs or list(signature.input_fields), label or list(signature.output_fields)[-1]
        try:
            return read_examples(source, *by_name, part, encoding)
        except InputError:
            pass
    return read_examples(source, inputs, label, part, encoding)


def _infer_signature(rows: list[dspy.Example], label: str | None, metric: Metric | None) -> Signature:
    inputs = {name: (str, dspy.InputField(IS_TYPE_UNDEFINED=True)) for name in rows[0].inputs()}
    # Repeated numbers and objects are no closed set, and to list them would give the answers away.
    classes = classes_of([row[label] for row in rows]) if label and metric not in (number, json_match) else []
    output = label or ("answer" if "answer" not in inputs else field_name("team answer"))
    if classes:
        return dspy.Signature(inputs | {output: (Literal[tuple(classes)], dspy.OutputField())})
    form = next((words for known, words in _FORMS.items() if known is metric), None)
    return dspy.Signature(inputs | {output: (str, dspy.OutputField(**({"desc": form} if form else {})))})
