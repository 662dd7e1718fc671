"""CIAR (Liang et al., 2023): arithmetic puzzles whose intuitive answer is wrong."""

from fractions import Fraction
from pathlib import Path
from typing import Any

import dspy

from hmaw._util.text import normalise
from hmaw.answers import final_number, marked_answer, number_in
from hmaw.evals.benchmark import Benchmark
from hmaw.evals.data.download import Upstream, github_file
from hmaw.evals.data.readers import Record, read_records
from hmaw.evals.metrics import answer_of, verdict
from hmaw.evals.rows.examples import make_row

REPO, COMMIT = "Skytliang/Multi-Agents-Debate", "25cb30934f9698237cf326d0cd540aaf1fc6de10"
ROWS = Upstream("CIAR.json", lambda: read_records(github_file(REPO, COMMIT, "data/CounterintuitiveQA/CIAR.json")))


class Solve(dspy.Signature):
    """Solve a puzzle in arithmetic or probability."""

    question: str = dspy.InputField()
    answer: str = dspy.OutputField(desc="any working, then a last line of the form 'Answer: value'")


def load(data: Path | None) -> Benchmark:
    return Benchmark(ROWS.rows(data, _row), Solve, accepted_value)


def accepted_value(example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
    if any(_agrees(answer_of(prediction), spelling) for spelling in example.spellings):
        return verdict(1, "Right.")
    return verdict(0, f"Wrong. A right solution:\n{example.answer}")


def _agrees(reply: str, spelling: str) -> bool:
    stated = marked_answer(reply) or reply.strip().rpartition("\n")[2]
    if normalise(stated).replace(" ", "") == normalise(spelling).replace(" ", ""):
        return True
    given, wanted = final_number(reply), number_in(spelling)
    if given is None or wanted is None:
        return False
    given, wanted = given / (100 if "%" in stated else 1), wanted / (100 if "%" in spelling else 1)
    places = len(spelling.rstrip("%").partition(".")[2]) + 2 * ("%" in spelling)
    # A spelling with two decimals or more may have been rounded.
    return abs(given - wanted) <= (Fraction(1, 2 * 10**places) if places >= 2 else 0)


def _row(record: Record) -> dspy.Example:
    spellings = [str(each) for each in record["answer"]] if isinstance(record["answer"], list) else []
    if not spellings:
        raise ValueError("its answer is not a list of spellings")
    solution = f"{record.get('explanation', '')}\nAnswer: {spellings[0]}".strip()
    return make_row({"question": record["question"]}, answer=solution, spellings=spellings)
