"""APPS (Hendrycks et al., 2021): problems from coding sites, scored by strict accuracy: every test must pass."""

import json
import math
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

import dspy

from hmaw._util.files import read_bytes
from hmaw.errors import InputError
from hmaw.evals.benchmark import Benchmark
from hmaw.evals.benchmarks.support.contest import Case, Rules, Solve, with_starter
from hmaw.evals.data.download import converted, find, hub_file
from hmaw.evals.data.readers import SIZE_LIMIT, Record, json_lines
from hmaw.evals.metrics import answer_of
from hmaw.evals.rows.examples import make_row
from hmaw.evals.sandbox import Sandbox

REPO = "codeparrot/apps"
Difficulty = Literal["introductory", "interview", "competition"]

# A program may use these without importing them.
_PRELUDE = """
import collections, fractions, heapq, itertools, math, random, sys, time
from collections import ChainMap, Counter, OrderedDict, defaultdict, deque
from functools import lru_cache
from heapq import *
from itertools import accumulate, combinations, permutations, product
from math import ceil, cos, exp, fabs, floor, gcd, log, log2, sin, sqrt, tan
from sys import stdin, stdout
from typing import List, Tuple
"""


def load(
    data: Path | None, *, difficulty: Difficulty | None = None, seconds: float = 4, python: bool = False
) -> Benchmark:
    """The test problems. The training problems are read when they are needed.

    Args:
        difficulty: Keep only the problems of this level.
        seconds: The time limit for each test.
        python: Whether agents may run Python.
    """
    rules = Rules(Sandbox(seconds=seconds, memory_mb=4096, output_mb=64), _prelude, _same_output, _same_value)

    def rows(split: str) -> list[dspy.Example]:
        every = converted(_records(data, split), _row, data or "the public data")
        wanted = [row for row in every if difficulty in (None, row.difficulty)]
        if untested := [row.id for row in wanted if not row.tests]:
            warnings.warn(f"Left out {len(untested)} problem(s) with no tests, such as {untested[0]}.", stacklevel=2)
        return [row for row in wanted if row.tests]

    def strict_accuracy(example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
        return rules.grade(answer_of(prediction), example.tests, example.function)

    if not (tested := rows("test")):
        raise InputError(f"The data holds no {f'{difficulty} ' if difficulty else ''}problem that has tests.")
    return Benchmark(tested, Solve, strict_accuracy, tools=rules.tools(python), training=lambda: rows("train"))


def _records(data: Path | None, split: str) -> Iterable[Record]:
    """From the hub's JSON Lines, or from the original archive, where each problem is a folder."""
    if data is None:
        return json_lines(hub_file(REPO, f"{split}.jsonl"))
    if (file := data / f"{split}.jsonl").is_file():
        return json_lines(file)
    if (data / split).is_dir():
        return _folders(data / split)
    if split == "train":
        return []
    return _folders(data) if data.is_dir() and find(data, "question.txt") else json_lines(data)


def _folders(root: Path) -> Iterator[Record]:
    for folder in sorted(question.parent.absolute() for question in root.rglob("question.txt")):
        names = ("question.txt", "input_output.json", "starter_code.py", "metadata.json")
        files = [folder / name for name in names if (folder / name).exists()]
        record = {file.stem: read_bytes(file, SIZE_LIMIT).decode("utf-8-sig", errors="replace") for file in files}
        yield record | {"id": folder.name.lstrip("0") or "0"}


def _row(record: Record) -> dspy.Example:
    # Some integers are longer than Python will convert from text.
    tests = json.loads(record.get("input_output") or "{}", parse_int=lambda text: int(Decimal(text)))
    question, function = record["question"], tests.get("fn_name")
    pairs = zip(tests.get("inputs", ()), tests.get("outputs", ()), strict=False)
    if function:
        cases = [Case(_arguments(given), expected, public=False) for given, expected in pairs]
    else:
        texts = [(_joined(given), _joined(expected)) for given, expected in pairs]
        cases = [Case(*pair, public=all(_is_quoted(text, question) for text in pair)) for pair in texts]
    starter = record.get("starter_code") or (f"def {function}(*arguments):" if function else "")
    return make_row(
        {"problem": with_starter(question, starter)},
        id=str(record["problem_id" if "problem_id" in record else "id"]),
        difficulty=record.get("difficulty") or json.loads(record.get("metadata", "{}")).get("difficulty"),
        function=function,
        tests=cases,
    )


def _joined(lines: Any) -> str:
    return "\n".join(map(str, lines)) if isinstance(lines, list) else str(lines)


def _is_quoted(text: str, question: str) -> bool:
    """Whether the statement holds `text` as whole lines, as it does its examples."""
    return len(text) < len(question) and f"\n{text.strip()}\n" in f"{question}\n"


def _arguments(given: Any) -> list[Any]:
    """JSON made text of a dictionary's keys. Where that is the only argument, they become integers again."""
    with suppress(AttributeError, TypeError, ValueError):
        (table,) = given
        return [{int(key): value for key, value in table.items()}]
    return given if isinstance(given, list) else [given]


def _prelude(code: str) -> str:
    return _PRELUDE + ("import numpy as np" if re.search(r"\bnp\b", code) else "")


def _same_value(value: Any, expected: Any) -> bool:
    return value == expected or (isinstance(expected, list) and expected[:1] == [value])


def _same_output(printed: str, expected: str) -> bool:
    """The same words on the same lines, in any order; or close numbers; or the same numbers to three places."""
    got, wanted = ([line.split() for line in text.splitlines() if line.strip()] for text in (printed, expected))
    if set(map(frozenset, got)) == set(map(frozenset, wanted)):
        return True
    try:
        ours, theirs = ([[float(word) for word in line] for line in lines] for lines in (got, wanted))
    except ValueError:
        return False
    if not all(math.isfinite(number) for line in ours + theirs for number in line):
        return False
    if len(ours) == len(theirs) and all(map(_are_close, ours, theirs)):
        return True
    return _rounded(ours) == _rounded(theirs)


def _are_close(ours: list[float], theirs: list[float]) -> bool:
    return len(ours) == len(theirs) == 1 and abs(ours[0] - theirs[0]) <= 1e-8 + 1e-5 * abs(theirs[0])


def _rounded(lines: list[list[float]]) -> set[frozenset[float]]:
    return {frozenset(round(number, 3) for number in line) for line in lines}
