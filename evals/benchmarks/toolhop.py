"""ToolHop (Ye et al., 2025): questions that take a chain of tool calls. Each has its own tools, as Python source."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import dspy

from hmaw._util.text import normalise
from hmaw.answers import final_number, marked_answer
from hmaw.evals.benchmark import Benchmark
from hmaw.evals.data.download import Upstream, hub_file
from hmaw.evals.data.readers import Record, read_records
from hmaw.evals.metrics import answer_of, verdict
from hmaw.evals.rows.examples import make_row
from hmaw.evals.rows.workspace import Workspace
from hmaw.evals.sandbox import Sandbox

TEST = Upstream("ToolHop.json", lambda: read_records(hub_file("bytedance-research/ToolHop", "data/ToolHop.json")))
SANDBOX = Sandbox(output_mb=1)


class Hop(dspy.Signature):
    """Answer a question that takes several steps. Use a tool for each step, and pass its result to the next."""

    question: str = dspy.InputField()
    answer: str = dspy.OutputField(desc="as short as can be: a number in digits, a date as YYYY-MM-DD, or a name")


class Function(NamedTuple):
    """One of a row's tools. `schema` describes it to the model, and `source` defines it."""

    schema: dict[str, Any]
    source: str

    def run(self, /, **arguments: Any) -> Any:
        run = SANDBOX.call(self.source, self.schema["name"], kwargs=arguments)
        if run.failure:
            raise RuntimeError(f"The tool {run.failure}. " + run.stderr.rstrip().rpartition("\n")[2])
        return run.value


class _Tool(dspy.Tool):
    """A tool that says which of its arguments are required. DSPy would require every one that shows no default."""

    required: tuple[str, ...] = ()

    def as_function_tool(self) -> Any:
        tool = super().as_function_tool()
        return replace(tool, parameters=tool.parameters | {"required": list(self.required)})


def load(data: Path | None, *, lenient: bool = False) -> Benchmark:
    """The questions, each with its own tools.

    Args:
        lenient: Score as the authors' script does, which passes many wrong answers.
    """
    return Benchmark(TEST.rows(data, _row), Hop, contains_answer if lenient else same_answer, tools=_workspace)


def same_answer(example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
    reply = answer_of(prediction).rpartition("<answer>")[2].partition("</answer>")[0]
    if re.fullmatch(r"-?\d{1,90}(\.\d+)?", example.answer):
        return _verdict(final_number(reply) == Fraction(example.answer), example)
    return _verdict(normalise(example.answer) in (normalise(reply), normalise(marked_answer(reply) or "")), example)


def contains_answer(example: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
    results = [call.result or "" for turn in getattr(prediction, "transcript", ()) for call in turn.tool_calls]
    wanted = example.answer.lower().rstrip(".0")
    texts = [answer_of(prediction), *results[-1:]]
    return _verdict(any(wanted in text.lower().replace(",", "") for text in texts), example)


def _verdict(is_right: bool, example: dspy.Example) -> dspy.Prediction:
    steps = "".join(f"\n- {question} {answer}" for question, answer in example.steps.items())
    return verdict(is_right, "Right." if is_right else f"Wrong: the answer is {example.answer}. Its steps:{steps}")


@contextmanager
def _workspace(row: dspy.Example) -> Iterator[Workspace]:
    SANDBOX.check()
    tools, seen = [], Counter[str]()
    for function in row.functions:
        name, parameters = function.schema["name"], function.schema["parameters"]
        seen[name] += 1
        name += f"_{seen[name]}" if seen[name] > 1 else ""
        tool = _Tool(function.run, name, function.schema["description"], parameters.get("properties", {}), {})
        tool.required = tuple(parameters.get("required", ()))
        tools.append(tool)
    yield Workspace(tools)


def _row(record: Record) -> dspy.Example:
    # The tools are keyed by the steps that they answer, and often come in that order. A team is shown neither.
    schemas = sorted(record["tools"].values(), key=lambda schema: schema["name"])
    functions = [Function(schema, max(record["functions"], key=partial(_fit, schema))) for schema in schemas]
    return make_row(
        {"question": record["question"]},
        id=str(record["id"]),
        answer=str(record["answer"]).strip(),
        steps=dict(record["sub_task"]),
        functions=functions,
    )


def _fit(schema: dict[str, Any], source: str) -> tuple[bool, int]:
    """Names repeat within a row, so a source is also told by how many of the schema's parameters it takes."""
    heading = re.search(rf"^def {re.escape(schema['name'])}\s*\((.*?):\s*$", source, re.DOTALL | re.MULTILINE)
    words = set(re.findall(r"\w+", heading[1])) if heading else set()
    return bool(heading), len(words.intersection(schema["parameters"].get("properties", ())))
