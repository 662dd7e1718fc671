"""The tools that a row lends to a team, and the record of calls to tools that act for real."""

import hashlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import dspy

from hmaw._util.files import data_dir
from hmaw.evals.rows.examples import inputs_key, offered_inputs
from hmaw.programs.predictors import agents_of
from hmaw.programs.tools import plain_tools
from hmaw.tools.guard import acts, repeatable
from hmaw.tools.ledger import Ledger, kept_in
from hmaw.tools.lending import LENT_TOOLS, as_tools, lend

IN_SEARCH = "No recorded call is repeated for a row, but a new prompt may make a new one."
IN_EVALUATION = "An evaluation measures them as they are now, so it makes again the calls of any run that finished."


@dataclass(frozen=True)
class Workspace:
    """What one run on one row works with. Every run gets a new one.

    Attributes:
        tools: Functions or `dspy.Tool`s for the team's working agents. Each replaces any agent's own tool of its name.
        outputs: Called once the team has answered, before clean-up. The fields that it returns join the prediction,
            as a patch does that is read from an edited checkout.
    """

    tools: Sequence[Callable[..., Any]]
    outputs: Callable[[], dict[str, Any]] = dict


Tools: TypeAlias = Sequence[Callable[..., Any]] | Callable[[dspy.Example], AbstractContextManager[Workspace]]


def run_with_tools(program: dspy.Module, inputs: dict[str, Any], row: dspy.Example) -> dspy.Prediction:
    """Call `program` with the tools of `row`'s benchmark, if it has any."""
    if not (tools := getattr(row, "_tools", ())):
        return program(**inputs)
    with _opened(tools, row) as workspace:
        with lend(map(repeatable, as_tools(workspace.tools)) if callable(tools) else tools):
            prediction = program(**inputs)
        for name, value in workspace.outputs().items():
            prediction[name] = value
    return prediction


def tools_of(row: dspy.Example) -> list[dspy.Tool]:
    """List the tools that `row` lends, to inspect and not to call. This opens the row's workspace, if any."""
    with _opened(getattr(row, "_tools", ()), row) as workspace:
        return as_tools(workspace.tools)


def ledger_key(row: dspy.Example) -> str:
    """Return a row's key in a ledger of tool calls: from its note `_key`, or else its inputs and any `id`."""
    text = vars(row).get("_key") or inputs_key(offered_inputs(row) | {"id": row.get("id")})
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


def ledger_for(rows: Sequence[dspy.Example]) -> AbstractContextManager[Ledger]:
    """Open the ledger for an evaluation of `rows`. If that does not finish, the next one resumes the ledger."""
    name = hashlib.sha256("".join(sorted(map(ledger_key, rows))).encode()).hexdigest()[:32]
    return kept_in(data_dir() / "checkpoints" / f"{name}.calls")


def acting_tools(programs: Sequence[dspy.Module], row: dspy.Example) -> set[str]:
    """Name the tools that may act for real on rows like `row`. This opens no workspace, which could replace some."""
    agents = [agent for program in programs for agent in agents_of(program).values()]
    own = [tool for agent in agents for tool in as_tools(agent.tools)]
    own += [tool for program in programs for tool in plain_tools(program)]
    given = getattr(row, "_tools", ())
    lent = [] if callable(given) else as_tools(given or LENT_TOOLS.get())
    replaced = {tool.name for tool in lent}
    return {tool.name for tool in own if acts(tool)} - replaced | {tool.name for tool in lent if acts(tool)}


def warn_of_real_tools(programs: Sequence[dspy.Module], row: dspy.Example, repeats: str = IN_SEARCH) -> None:
    """Warn of the tools that will act for real on rows like `row`. `repeats` says which calls recur."""
    names = acting_tools(programs, row)
    if names and callable(getattr(row, "_tools", ())):
        names -= {tool.name for tool in tools_of(row)}
    if names:
        warnings.warn(
            f"These tools will act for real: {', '.join(sorted(names))}. {repeats} To act on a copy instead, give the "
            "rows a workspace with tools of the same names: hmaw.evals.Benchmark(rows, signature, tools=workspace). "
            "Mark a tool that changes nothing with @hmaw.tools.read_only.",
            stacklevel=3,
        )


@contextmanager
def _opened(tools: Tools, row: dspy.Example) -> Iterator[Workspace]:
    if callable(tools):
        with tools(row) as workspace:
            yield workspace
    else:
        yield Workspace(tools)
