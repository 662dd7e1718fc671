"""ATLAS (Bsharat et al., 2023): open requests, judged against the answer to the bare request."""

from pathlib import Path

import dspy

from hmaw.evals.benchmark import Benchmark
from hmaw.evals.data.download import Upstream, github_file
from hmaw.evals.data.readers import Record, read_records
from hmaw.evals.metrics import Preference
from hmaw.evals.rows.examples import make_row

FIRST_RELEASE = "cd1eaa999cc3957efa2d8dab309c9f4adcc93542"  # The file was later replaced by another set.
ROWS = Upstream(
    "general_dataset.json",
    lambda: read_records(github_file("VILA-Lab/ATLAS", FIRST_RELEASE, "data/general_dataset.json")),
)


def load(data: Path | None) -> Benchmark:
    return Benchmark(ROWS.rows(data, _row), "question -> answer", Preference())


def _row(record: Record) -> dspy.Example:
    return make_row({"question": record["instruction"]})
