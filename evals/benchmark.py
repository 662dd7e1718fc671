"""A task: its rows, its signature and its metric."""

import os
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import dspy

from hmaw.errors import InputError
from hmaw.evals.data import SAMPLE, field_name, read_examples
from hmaw.evals.examples import labels_for
from hmaw.evals.metrics import Metric, exact_match
from hmaw.signatures import Signature, as_signature, build, instructions_of
from hmaw.text import normalise, to_text

MAX_CLASSES = 100
SAMPLE_TASK = "Route a message from a bike-share customer to the right support queue."


@dataclass(frozen=True)
class Benchmark:
    rows: list[dspy.Example]
    signature: Signature
    metric: Metric

    @classmethod
    def from_file(
        cls,
        source: str | os.PathLike[str],
        *,
        inputs: Sequence[str] = (),
        label: str | None = None,
        task: str | None = None,
        signature: str | Signature | None = None,
        metric: Metric | None = None,
    ) -> "Benchmark":
        """Make a benchmark of a user's file. Without a `signature`, its columns and labels give one."""
        given = None if signature is None else as_signature(signature)
        rows, label = _read(source, inputs, label, given)
        if label is None and metric is None:
            raise InputError(f"Found no label column in {source}. Name it with --label, or give a --metric.")
        given = given or _infer_signature(rows, label, exact=metric is None)
        task = task or instructions_of(given) or (SAMPLE_TASK if source == SAMPLE else "")
        return cls(rows, build(given.fields, task), metric or exact_match)

    def sample(self, limit: int | None, seed: int) -> list[dspy.Example]:
        """At most `limit` rows, drawn at random, because files are often sorted by class."""
        return self.rows if limit is None or limit >= len(self.rows) else random.Random(seed).sample(self.rows, limit)


def classes_of(labels: Sequence[Any]) -> list[str]:
    """The labels' distinct values, if they look like a closed set: few, short, and nearly all seen more than once."""
    counts = Counter(map(normalise, labels))
    unique = sum(count == 1 for count in counts.values())
    closed = 2 <= len(counts) <= MAX_CLASSES and unique <= len(labels) / 10 and max(map(len, counts)) <= 80
    if not closed or any(isinstance(label, dict | list) for label in labels):
        return []
    return sorted({normalise(label): to_text(label).strip() for label in reversed(labels)}.values())


def class_of(outputs: Sequence[str], example: dspy.Example) -> str:
    """An example's labels as one text, to group examples by."""
    return " ".join(map(normalise, labels_for(outputs, example).values()))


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
