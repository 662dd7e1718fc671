"""FED (Mehri and Eskenazi, 2020): the next turn of a chat, judged against the answer to the bare request."""

from pathlib import Path

import dspy

from hmaw.evals.benchmark import Benchmark
from hmaw.evals.data.download import Upstream, web_file
from hmaw.evals.data.readers import Record, read_records
from hmaw.evals.metrics import Preference
from hmaw.evals.rows.examples import make_row

ROWS = Upstream("fed_data.json", lambda: read_records(web_file("http://shikib.com/fed_data.json")))
REQUEST = "Write the System's next turn in this conversation."


def load(data: Path | None) -> Benchmark:
    return Benchmark(ROWS.rows(data, _row), "question -> answer", Preference())


def _row(record: Record) -> dspy.Example:
    return make_row({"question": f"{REQUEST}\n\n{record['context']}"})
