"""CodeNet (Puri et al., 2021): make a program readable, judged against the answer to the bare request."""

import random
import zipfile
from pathlib import Path

import dspy

from hmaw.evals.benchmark import Benchmark
from hmaw.evals.data.download import Upstream, fetching, github_file
from hmaw.evals.data.readers import Record
from hmaw.evals.data.readers.objects import json_values
from hmaw.evals.metrics import Preference
from hmaw.evals.rows.examples import make_row

FILE = "codenet-python-train.jsonl"
DRAWN = 300  # With seed 0, as in the HMAW paper.
REQUEST = "Make this Python program easier to read, without changing what it does."


def _published() -> list[Record]:
    path = github_file("madaan/self-refine", "main", f"data/tasks/codeclean/code_readability/{FILE}.zip")
    with fetching(FILE), zipfile.ZipFile(path) as archive:
        (member,) = (name for name in archive.namelist() if Path(name).name == FILE)
        return json_values(archive.read(member).decode())


ROWS = Upstream("codenet-python-*.jsonl", _published)


def load(data: Path | None) -> Benchmark:
    rows = ROWS.rows(data, _row)
    return Benchmark(rows if data else random.Random(0).sample(rows, DRAWN), "question -> answer", Preference())


def _row(record: Record) -> dspy.Example:
    program = record["input"].replace("\n\n", "\n")  # The source has a blank line after each.
    return make_row({"question": f"{REQUEST}\n\n{program}"})
