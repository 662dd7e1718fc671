"""Contest problems: a program is run on each test in the sandbox, and its results are compared outside."""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import dspy

from hmaw._util.text import clip, printable
from hmaw.evals.benchmarks.support.calls import MAX_CHARACTERS, REPLY, UNREADABLE, hush_syntax_warnings
from hmaw.evals.metrics import verdict
from hmaw.evals.rows.workspace import Tools, Workspace
from hmaw.evals.sandbox import Run, Sandbox, run_python


class Solve(dspy.Signature):
    """Solve a programming problem in Python 3. If the problem ends with starter code, complete that code.
    Otherwise write a program that reads standard input and prints the answer."""

    problem: str = dspy.InputField()
    program: str = dspy.OutputField(desc="all of it, in one ```python block")


class Case(NamedTuple):
    """One test. It gives standard input and expects output, or gives a function's arguments and expects its result."""

    given: Any
    expected: Any
    public: bool


@dataclass(frozen=True)
class Rules:
    """How one benchmark runs a program, and when it takes printed text or a returned value to be the expected one."""

    sandbox: Sandbox
    prelude: Callable[[str], str]
    same_output: Callable[[str, str], bool]
    same_value: Callable[[Any, Any], bool]

    def grade(self, reply: str, cases: Sequence[Case], function: str | None) -> dspy.Prediction:
        """1 if the program in `reply` passes every test. It stops at the first that fails."""
        code = fenced_code(reply) or reply
        if not code.strip():
            return verdict(0, "There is no program.")
        if len(code) > MAX_CHARACTERS:
            return verdict(0, f"The program is longer than the limit of {MAX_CHARACTERS:,} characters.")
        code = code if function else _as_script(code)
        for number, case in enumerate(cases, 1):
            if function:
                name = f"Solution.{function}" if re.search(r"^class Solution\b", code, re.MULTILINE) else function
                run = self.sandbox.call(code, name, case.given, prelude=self.prelude(code))
                result, same = run.value, self.same_value
            else:
                run = self.sandbox.run(code, case.given, prelude=self.prelude(code))
                result, same = run.stdout, self.same_output
            if run.failure or not same(result, case.expected):
                return verdict(0, f"Failed test {number} of {len(cases)}. {_fault(run, result, case)}")
        return verdict(1, f"Passed all {len(cases)} tests.")

    def tools(self, python: bool) -> Tools:
        @contextmanager
        def workspace(_: dspy.Example) -> Iterator[Workspace]:
            self.sandbox.check()
            yield Workspace([run_python] if python else [])

        return workspace


def with_starter(statement: str, starter: str) -> str:
    return f"{statement.strip()}\n\n```python\n{starter.rstrip()}\n```" if starter.strip() else statement.strip()


def fenced_code(reply: str) -> str:
    """The lines between the last two fences, or nothing if there are not two."""
    lines = reply.split("\n")
    fences = [number for number, line in enumerate(lines) if "```" in line]
    return "\n".join(lines[fences[-2] + 1 : fences[-1]]) if len(fences) > 1 else ""


def _as_script(code: str) -> str:
    """The official harnesses put a program inside a function, so some use `return` or `nonlocal` at the top level."""
    hush_syntax_warnings()
    try:
        compile(code, REPLY, "exec")  # It is not run.
    except UNREADABLE:
        with suppress(*UNREADABLE):
            statements, wrapper = ast.parse(code, REPLY).body, ast.parse("def _program(): pass\n_program()")
            imports = [node for node in statements if isinstance(node, ast.Import | ast.ImportFrom)]
            cast(ast.FunctionDef, wrapper.body[0]).body += [node for node in statements if node not in imports]
            return ast.unparse(ast.Module([*imports, *wrapper.body], []))
    return code


def _fault(run: Run, result: Any, case: Case) -> str:
    """Feedback reaches the instructions, so of a hidden test it tells only the kind of failure."""
    summary = f"The program {run.failure or 'gave a wrong answer'}"
    if not case.public:
        kind = re.match(r"[A-Za-z]{1,30}Error\b", run.stderr.rstrip().rpartition("\n")[2]) if run.failure else None
        return f"{summary}{f' ({kind[0]})' if kind else ''}. The test is hidden."
    outcome = {"Error": run.stderr} if run.failure else {"Got": result}
    shown = {"Input": case.given, "Expected": case.expected, **outcome}
    return f"{summary}." + "".join(f"\n{name}: {_excerpt(value)}" for name, value in shown.items())


def _excerpt(value: Any) -> str:
    return printable(clip(value.strip() if isinstance(value, str) else repr(value), 400))
