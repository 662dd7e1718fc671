"""GSM8K (Cobbe et al., 2021): school word problems, scored by the final number."""

import re
from pathlib import Path
from typing import Any

import dspy

from hmaw.answers import final_number
from hmaw.evals.benchmark import Benchmark
from hmaw.evals.data.download import Upstream, hub_records
from hmaw.evals.data.readers import Record
from hmaw.evals.metrics import answer_of, verdict
from hmaw.evals.metrics.labelled import NO_ANSWER
from hmaw.evals.rows.examples import make_row

TEST = Upstream("test.jsonl", lambda: hub_records("openai/gsm8k", "main", "test"))
TRAIN = Upstream("train.jsonl", lambda: hub_records("openai/gsm8k", "main", "train"))


class Solve(dspy.Signature):
    """Solve a word problem in arithmetic."""

    question: str = dspy.InputField()
    answer: str = dspy.OutputField(desc="any working, then a last line of the form '#### number'")


def load(data: Path | None) -> Benchmark:
    return Benchmark(TEST.rows(data, _row), Solve, same_number, training=lambda: TRAIN.rows_if_present(data, _row))


def same_number(example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
    given = final_number(answer_of(prediction))
    if given == final_number(example.answer):
        return verdict(1, "Right.")
    fault = NO_ANSWER if given is None else f"{float(given):.12g} is wrong"
    return verdict(0, f"{fault}. A right solution:\n{example.answer}")


def _row(record: Record) -> dspy.Example:
    # OpenAI's file of graded outputs calls the solution "ground_truth".
    solution = re.sub(r"<<.*?>>", "", record.get("ground_truth") or record["answer"])  # Less its calculator notes.
    if final_number(solution) is None:
        raise ValueError("its answer has no final number")
    return make_row({"question": record["question"]}, answer=solution)
