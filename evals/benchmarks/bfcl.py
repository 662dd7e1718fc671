"""The Berkeley Function-Calling Leaderboard (Patil et al., 2025): its single-turn Python tasks, scored by matching."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, Literal, get_args

import dspy

from hmaw._util.text import to_text
from hmaw.errors import InputError
from hmaw.evals.benchmark import Benchmark
from hmaw.evals.benchmarks.support.call_matching import Wanted, mismatch
from hmaw.evals.benchmarks.support.calls import read_calls
from hmaw.evals.data.download import converted, hub_file
from hmaw.evals.data.readers import Record, json_lines
from hmaw.evals.metrics import answer_of, verdict
from hmaw.evals.rows.examples import make_row

REPO = "gorilla-llm/Berkeley-Function-Calling-Leaderboard"
Category = Literal["simple", "multiple", "parallel", "parallel_multiple", "irrelevance"]

# A file's name, in any version. The first called irrelevance "relevance".
_FILE = re.compile(r"(?:BFCL_v\d+|gorilla_openfunctions_v1_test)_(\w+?)(?:_python|_function)?\.json")
_RENAMED = {"relevance": "irrelevance"}


class Choose(dspy.Signature):
    """Choose the calls of the given functions that carry out the request. Do not work out their results."""

    functions: str = dspy.InputField()
    request: str = dspy.InputField()
    calls: str = dspy.OutputField(desc="one list, as in [name(key=value), other(key=value)], or [] if none fits")


def load(data: Path | None, *, category: Category | None = None) -> Benchmark:
    """The tasks, joined with their accepted answers.

    Args:
        category: Keep only the tasks of this kind.
    """
    if category and data and not data.is_dir():
        raise InputError("The option category chooses among a folder's files. Leave it out, or give the folder.")
    rows = []
    for tasks, answers in _files(data, [category] if category else list(get_args(Category))):
        rows += converted(_joined(tasks, answers), _row, tasks)
    if not rows:
        raise InputError("The data holds no task.")
    return Benchmark(rows, Choose, ast_match)


def ast_match(example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
    calls = read_calls(answer_of(prediction))
    if not example.wanted:
        # The first version's checker saw a call only where an argument was named. Later ones see any.
        has_called = any(call.arguments or not example.first_version for call in calls)
        return verdict(not has_called, "No function fits, so there should be no call." if has_called else "Right.")
    fault = mismatch(calls, example.wanted) if calls else "The reply is not one list of calls and nothing else."
    if fault is None:
        return verdict(1, "Right.")
    accepted = "\n".join(f"{want.name}: {to_text(want.options)}" for want in example.wanted)
    return verdict(0, f'{fault} The right calls, with the values that each parameter accepts ("" to omit):\n{accepted}')


def _files(data: Path | None, categories: list[str]) -> Iterator[tuple[Path, Path | None]]:
    """Each file of tasks, and the file of its answers. Tasks that want no call have none."""
    if data is None:
        for name in (f"BFCL_v3_{category}.json" for category in categories):
            yield hub_file(REPO, name), None if "irrelevance" in name else hub_file(REPO, f"possible_answer/{name}")
        return
    for tasks in _in_folder(data, categories) if data.is_dir() else [data]:
        answers = tasks.parent / "possible_answer" / tasks.name
        yield tasks, answers if answers.exists() else None


def _in_folder(data: Path, categories: list[str]) -> list[Path]:
    found: dict[Path, dict[str, Path]] = {}
    for path in sorted(data.rglob("*.json")):
        named = _FILE.fullmatch(path.name) if path.parent.name != "possible_answer" else None
        if named and (category := _RENAMED.get(named[1], named[1])) in categories:
            found.setdefault(path.parent, {})[category] = path
    if not found:
        raise InputError(f"{data} holds no file such as BFCL_v3_{categories[0]}.json. Name the folder that has them.")
    if len(found) > 1:
        raise InputError(f"{data} holds several versions of BFCL. Name one of: {', '.join(map(str, found))}.")
    (files,) = found.values()
    return [files[category] for category in categories if category in files]


def _joined(tasks: Path, answers: Path | None) -> Iterator[Record]:
    truths = {record.get("id"): record for record in json_lines(answers)} if answers else {}
    for task in json_lines(tasks):
        yield truths.get(task.get("id"), {}) | task if isinstance(task, dict) else task


def _row(record: Record) -> dspy.Example:
    name, question, functions = record["id"], record["question"], record["function"]
    if re.match(r"(?:simple_)?java|multi_turn|live_relevance", name):
        raise InputError(f"{name} is not a single-turn Python task with answers to match. Choose another file.")
    if "ground_truth" not in record and "relevance" not in name:
        raise InputError(f"Found no answer for {name}. Keep the possible_answer folder beside the file of tasks.")
    functions = functions if isinstance(functions, list) else [functions]
    schemas = {function["name"]: function["parameters"] for function in reversed(functions)}
    truth = record.get("ground_truth", [])
    wanted = []
    for key, options in truth.items() if isinstance(truth, dict) else (pair for call in truth for pair in call.items()):
        function = _offered_name(key, schemas)
        wanted.append(Wanted(function, options, schemas[function]))
    request = question if isinstance(question, str) else "\n\n".join(message["content"] for message in question[0])
    inputs = {"functions": "\n".join(map(to_text, functions)), "request": request}
    return make_row(inputs, id=name, wanted=wanted, first_version=isinstance(question, str))


def _offered_name(key: str, offered: Collection[str]) -> str:
    """The function that an answer means. The first version numbers repeated calls, and a few answers drop a prefix."""
    name = key if key in offered else re.sub(r"[_ ]\d+$", "", key)
    if name in offered:
        return name
    meant = [function for function in offered if function.endswith(f".{name}")]
    if len(meant) != 1 and len(offered) != 1:
        raise ValueError(f"its answer calls {name}, which it does not offer")
    return next(iter(meant or offered))
