"""MedQA (Jin et al., 2020): questions from the US medical licensing exam, with four or five options."""

from pathlib import Path
from typing import Literal

import dspy

from hmaw.evals.benchmark import Benchmark
from hmaw.evals.data.download import Upstream, hub_records
from hmaw.evals.data.readers import Record
from hmaw.evals.metrics import choice
from hmaw.evals.rows.examples import make_row

HUB = "GBaker/MedQA-USMLE-4-options"


class Choose(dspy.Signature):
    """Answer a question from a medical licensing exam by choosing one option."""

    question: str = dspy.InputField()
    options: dict[str, str] = dspy.InputField()
    answer: str = dspy.OutputField()


def load(data: Path | None) -> Benchmark:
    # The upstream folder has five options at its top, and the usual four in a folder within.
    prefix = "phrases_no_exclude_" if data and any(data.rglob("phrases_no_exclude_test.jsonl")) else ""
    test = Upstream(f"{prefix}test.jsonl", lambda: hub_records(HUB, None, "test"))
    train = Upstream(f"{prefix}train.jsonl", lambda: hub_records(HUB, None, "train"))
    rows = test.rows(data, _row)
    letters = tuple(sorted({letter for row in rows for letter in row.options}))
    signature = Choose.with_updated_fields("answer", Literal[letters])
    return Benchmark(rows, signature, choice, training=lambda: train.rows_if_present(data, _row))


def _row(record: Record) -> dspy.Example:
    options, letter = dict(record["options"].items()), record["answer_idx"]
    if letter not in options:
        raise ValueError(f"its answer_idx, {letter!r}, is not among its options")
    return make_row({"question": record["question"], "options": options}, answer=letter)
