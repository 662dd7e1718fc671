"""LiveCodeBench (Jain et al., 2024): recent contest problems, scored by pass@1 on public and private tests."""

import base64
import json
import operator
import pickletools
import zlib
from datetime import date
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import dspy

from hmaw.errors import InputError, check_count
from hmaw.evals.benchmark import Benchmark
from hmaw.evals.benchmarks.support.contest import Case, Rules, Solve, with_starter
from hmaw.evals.data.download import converted, find, hub_file
from hmaw.evals.data.readers import Record, json_lines
from hmaw.evals.metrics import answer_of
from hmaw.evals.rows.examples import make_row
from hmaw.evals.sandbox import Sandbox

REPO = "livecodebench/code_generation_lite"
FILES = ("test.jsonl", *(f"test{number}.jsonl" for number in range(2, 7)))  # Release N is the first N.
MAX_TESTS_BYTES = 512 << 20

# A program may use these without importing them. Of two that define a name, the later wins.
_MODULES = """string re datetime collections heapq bisect copy math random statistics itertools functools operator
io sys json"""
_PRELUDE = "\n".join(
    [
        *(f"from {name} import *" for name in [*_MODULES.split(), "builtins", "typing"]),
        *(f"import {name}" for name in _MODULES.split()),
        "sys.setrecursionlimit(50_000)",
    ]
)
_PICKLED_TEXT = {"UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"}
_PICKLE_FRAMING = {"PROTO", "FRAME", "PUT", "BINPUT", "MEMOIZE", "STOP"}


def load(
    data: Path | None, *, release: int = 1, since: date = date.min, seconds: float = 6, python: bool = False
) -> Benchmark:
    """The problems, with their public and private tests.

    Args:
        release: Which release to fetch, from 1 to 6.
        since: Leave out earlier contests, which the model may have been trained on.
        seconds: The time limit for each test.
        python: Whether agents may run Python.
    """
    check_count("release", release, most=len(FILES))
    rules = Rules(Sandbox(seconds=seconds, memory_mb=4096, output_mb=64), lambda _: _PRELUDE, _same_lines, operator.eq)
    if data is None:
        files = [hub_file(REPO, name) for name in FILES[:release]]
    else:
        first = find(data, "test*.jsonl")
        files = sorted(first.parent.glob("test*.jsonl")) if data.is_dir() else [first]
    rows = [row for file in files for row in converted(json_lines(file), partial(_row, since), file)]
    if not rows:
        raise InputError(f"The data holds no problem{f' since {since}' if since > date.min else ''}.")

    def pass_at_1(example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
        return rules.grade(answer_of(prediction), _cases(example), example.function)

    return Benchmark(rows, Solve, pass_at_1, tools=rules.tools(python))


def _row(since: date, record: Record) -> dspy.Example | None:
    if "eval_sample" in record:  # The layout that the official harness makes of a row, with its tests in one list.
        tests = json.loads(record["eval_sample"]["input_output"])
        pairs = zip(tests["inputs"], tests["outputs"], strict=True)
        public, private = "[]", json.dumps([{"input": given, "output": wanted} for given, wanted in pairs])
        function = tests.get("fn_name")
    else:
        public, private = record["public_test_cases"], record["private_test_cases"]
        function = json.loads(record["metadata"]).get("func_name")
    if since > date.min and date.fromisoformat(record["contest_date"][:10]) < since:
        return None
    problem = with_starter(record["question_content"], record["starter_code"])
    return make_row({"problem": problem}, id=record["question_id"], function=function, tests=(public, private))


def _cases(row: dspy.Example) -> list[Case]:
    """A release's tests fill gigabytes once unpacked, so a row's are unpacked only to score it."""
    try:
        public, private = (json.loads(text if text.lstrip().startswith("[") else _unpacked(text)) for text in row.tests)
        cases = [Case(test["input"], test["output"], n < len(public)) for n, test in enumerate(public + private)]
        if not cases:
            raise ValueError("there are none")
        return [_as_call(case) for case in cases] if row.function else cases
    except (AttributeError, LookupError, TypeError, ValueError, zlib.error) as error:
        raise InputError(f"Cannot read the tests of problem {row.id}: {error}. Fetch the data again.") from error


def _as_call(case: Case) -> Case:
    return Case([json.loads(line) for line in case.given.strip().split("\n")], json.loads(case.expected), case.public)


def _unpacked(packed: str) -> str:
    """The text in a compressed pickle. The pickle is only read, never run, and may hold nothing else."""
    stream = zlib.decompressobj()
    pickled = stream.decompress(base64.b64decode(packed), MAX_TESTS_BYTES)
    if stream.unconsumed_tail:
        raise ValueError(f"they are larger than the limit of {MAX_TESTS_BYTES >> 20} MB")
    steps = ((step.name, value) for step, value, _ in pickletools.genops(pickled) if step.name not in _PICKLE_FRAMING)
    name, text = next(steps, ("", None))
    if name not in _PICKLED_TEXT or next(steps, None):
        raise ValueError("they are a pickle of something other than text")
    return str(text)


def _same_lines(printed: str, expected: str) -> bool:
    got, wanted = ([line.strip() for line in text.strip().split("\n")] for text in (printed, expected))
    try:
        return len(got) == len(wanted) and all(
            ours == theirs or [*map(Decimal, ours.split())] == [*map(Decimal, theirs.split())]
            for ours, theirs in zip(got, wanted, strict=True)
        )
    except ArithmeticError:  # A line differs, and is not all numbers.
        return False
