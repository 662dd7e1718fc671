"""Banking77 (Casanueva et al., 2020): a bank customer's message, to be given one of 77 intents."""

import warnings
from pathlib import Path
from typing import Literal

import dspy

from hmaw.evals.benchmark import Benchmark
from hmaw.evals.data.download import Upstream, hub_records, read_ids
from hmaw.evals.data.readers import Record
from hmaw.evals.rows.examples import Row, make_row

TEST = Upstream("test.csv", lambda: hub_records("legacy-datasets/banking77", None, "test"))
TRAIN = Upstream("train.csv", lambda: hub_records("legacy-datasets/banking77", None, "train"))
INTENTS = 77


class Classify(dspy.Signature):
    """Classify a bank customer's message by its intent."""

    text: str = dspy.InputField()
    category: str = dspy.OutputField()


def load(data: Path | None) -> Benchmark:
    rows = TEST.rows(data, _row)
    intents = {row.category for row in rows}
    if data and (listed := (data if data.is_dir() else data.parent) / "categories.json").exists():
        intents.update(read_ids(listed))
    if len(intents) < INTENTS:
        warnings.warn(f"The team chooses among {len(intents)} intents, where Banking77 has {INTENTS}.", stacklevel=2)
    signature = Classify.with_updated_fields("category", Literal[tuple(sorted(intents, key=str.lower))])
    return Benchmark(rows, signature, training=lambda: TRAIN.rows_if_present(data, _row))


def _row(record: Record) -> dspy.Example:
    intent = record.get("label_text") or record.get("label") or record["category"]
    if not isinstance(intent, str):
        raise ValueError("its label is a number, not an intent's name")
    return Row.of(make_row({"text": record["text"]}, category=intent), _label="category")
