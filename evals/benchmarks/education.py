"""Education (Liu et al., 2024): students' questions, judged against the answer to the bare question."""

from pathlib import Path

import dspy

from hmaw.evals.benchmark import Benchmark
from hmaw.evals.data.download import Upstream, github_file
from hmaw.evals.data.readers import Record, read_records
from hmaw.evals.metrics import Preference
from hmaw.evals.rows.examples import make_row

COMMIT = "12b3c8ce4f7e5fd2b1013e9acccc1e8b22e8f02f"
ROWS = Upstream(
    "education.json", lambda: read_records(github_file("liuyvchi/HMAW", COMMIT, "data/Education/education.json"))
)


def load(data: Path | None) -> Benchmark:
    return Benchmark(ROWS.rows(data, _row), "question -> answer", Preference())


def _row(record: Record) -> dspy.Example:
    return make_row({"question": record["prompt"].removeprefix("Human response:").strip()})
