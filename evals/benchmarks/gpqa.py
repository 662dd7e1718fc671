"""GPQA-Diamond (Rein et al., 2023): graduate science questions with four options."""

import random
from pathlib import Path
from typing import Literal

import dspy

from hmaw.evals.benchmark import Benchmark
from hmaw.evals.data.download import Upstream, hashed_id, hub_records
from hmaw.evals.data.readers import Record
from hmaw.evals.metrics import choice
from hmaw.evals.rows.examples import make_row

ROWS = Upstream("gpqa_diamond.csv", lambda: hub_records("Idavidrein/gpqa", "gpqa_diamond", "train"))
COLUMNS = ("Correct Answer", "Incorrect Answer 1", "Incorrect Answer 2", "Incorrect Answer 3")


class Choose(dspy.Signature):
    """Answer a graduate-level science question by choosing one option."""

    question: str = dspy.InputField()
    options: dict[str, str] = dspy.InputField()
    answer: Literal["A", "B", "C", "D"] = dspy.OutputField()


def load(data: Path | None) -> Benchmark:
    return Benchmark(ROWS.rows(data, _row), Choose, choice)


def _row(record: Record) -> dspy.Example:
    question = record["Question"].strip()
    name = hashed_id("gpqa", question)
    order = random.Random(name).sample(COLUMNS, len(COLUMNS))  # The source always has the right one first.
    options = {letter: str(record[column]).strip() for letter, column in zip("ABCD", order, strict=True)}
    return make_row({"question": question, "options": options}, answer="ABCD"[order.index(COLUMNS[0])], id=name)
