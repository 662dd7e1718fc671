"""Make a benchmark of a user's data, inferring what was not said."""

import os
from collections.abc import Sequence
from typing import Literal

import dspy

from hmaw.errors import InputError
from hmaw.evals.benchmark import Benchmark
from hmaw.evals.data import SAMPLE, field_name, read_examples
from hmaw.evals.metrics import Metric, exact_match
from hmaw.evals.sampling import classes_of
from hmaw.signatures import Signature, as_signature, build, instructions_of

SAMPLE_TASK = "Route a message from a bike-share customer to the right support queue."


def benchmark_of(
    source: str | os.PathLike[str],
    *,
    inputs: Sequence[str] = (),
    label: str | None = None,
    task: str | None = None,
    signature: str | Signature | None = None,
    metric: Metric | None = None,
) -> Benchmark:
    """Without a `signature`, the columns and the labels give one."""
    given = None if signature is None else as_signature(signature)
    rows, label = _read(source, inputs, label, given)
    if label is None and metric is None:
        raise InputError(f"Found no label column in {source}. Name it with --label, or give a --metric.")
    given = given or _infer_signature(rows, label, exact=metric is None)
    task = task or instructions_of(given) or (SAMPLE_TASK if source == SAMPLE else "")
    return Benchmark(rows, build(given.fields, task), metric or exact_match)


def _read(
    source: str | os.PathLike[str], inputs: Sequence[str], label: str | None, signature: Signature | None
) -> tuple[list[dspy.Example], str | None]:
    """Read the columns that the signature names, if the file has them all, and otherwise the obvious ones."""
    if signature is not None:
        by_name = inputs or list(signature.input_fields), label or list(signature.output_fields)[-1]
        try:
            return read_examples(source, *by_name)
        except InputError:
            pass
    return read_examples(source, inputs, label)


def _infer_signature(rows: list[dspy.Example], label: str | None, *, exact: bool) -> Signature:
    inputs = {name: (str, dspy.InputField(IS_TYPE_UNDEFINED=True)) for name in rows[0].inputs()}
    classes = classes_of([row[label] for row in rows]) if label else []
    output = label or ("answer" if "answer" not in inputs else field_name("team answer"))
    if classes:
        return dspy.Signature(inputs | {output: (Literal[tuple(classes)], dspy.OutputField())})
    # An exact match would otherwise mark a right answer wrong for being explained.
    return dspy.Signature(inputs | {output: (str, dspy.OutputField(**({"desc": "no explanation"} if exact else {})))})
