"""MATH (Hendrycks et al., 2021): competition problems, scored by math-verify on the boxed answer."""

from pathlib import Path
from typing import Any

import dspy

from hmaw.answers import boxed, marked_answer
from hmaw.answers.mathematics import is_equivalent
from hmaw.errors import InputError
from hmaw.evals.benchmark import Benchmark
from hmaw.evals.data.download import Upstream, hashed_id, hub_records
from hmaw.evals.data.readers import Record
from hmaw.evals.metrics import answer_of, verdict
from hmaw.evals.rows.examples import make_row

MATH_500 = Upstream("test.jsonl", lambda: hub_records("HuggingFaceH4/MATH-500", None, "test"))
FULL = Upstream("train*.parquet", lambda: hub_records("qwedsacf/competition_math", None, "train"))


class Solve(dspy.Signature):
    """Solve a competition problem in mathematics."""

    question: str = dspy.InputField()
    answer: str = dspy.OutputField(desc=r"any working, then the result in \boxed{}")


def load(data: Path | None, *, full: bool = False, subject: str | None = None, level: int | None = None) -> Benchmark:
    """MATH-500, or the `full` set, perhaps of one `subject` or one `level` from 1 to 5."""
    every = (FULL if full else MATH_500).rows(data, _row)
    rows = [row for row in every if (subject or "").lower() in ("", row.subject.lower())]
    if not (rows := [row for row in rows if level is None or row.level == str(level)]):
        subjects = ", ".join(sorted({row.subject for row in every}))
        raise InputError(f"No problem has subject={subject} and level={level}. The subjects are: {subjects}.")
    return Benchmark(rows, Solve, same_result)


def same_result(example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
    reply = answer_of(prediction).strip()
    stated = boxed(reply) or marked_answer(reply) or reply.rpartition("\n")[2]
    readings = [rf"\boxed{{{stated.rstrip('.').strip('$')}}}", *([] if boxed(reply) else [stated])]
    if stated and (stated == example.result or is_equivalent(rf"\boxed{{{example.result}}}", readings)):
        return verdict(1, "Right.")
    fault = "Wrong" if boxed(reply) else r"There is no \boxed{} result"
    return verdict(0, f"{fault}: it should be {example.result}. A right solution:\n{example.answer}")


def _row(record: Record) -> dspy.Example | None:
    # The full set has no "answer", and a few of its solutions box nothing.
    if (result := record["answer"] if "answer" in record else boxed(record["solution"])) is None:
        return None
    return make_row(
        {"question": record["problem"]},
        answer=record.get("solution") or rf"\boxed{{{result}}}",
        result=str(result),
        subject=record.get("subject") or record.get("type") or "",
        level=str(record.get("level", "")).removeprefix("Level "),
        id=hashed_id("math", record["problem"]),
    )
