"""The tools that a row gives to a team."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import dspy

from hmaw.tools.toolbox import as_tools, lend


@dataclass(frozen=True)
class Workspace:
    """What one run on one row works with. Every run gets a new one.

    Attributes:
        tools: Functions or `dspy.Tool`s for the team's working agents.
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
    with _opened(tools, row) as workspace, lend(workspace.tools):
        prediction = program(**inputs)
        for name, value in workspace.outputs().items():
            prediction[name] = value
    return prediction


def tools_of(row: dspy.Example) -> list[dspy.Tool]:
    """The tools that `row` lends, to be read and not called. This opens the row's workspace, if it has one."""
    with _opened(getattr(row, "_tools", ()), row) as workspace:
        return as_tools(workspace.tools)


@contextmanager
def _opened(tools: Tools, row: dspy.Example) -> Iterator[Workspace]:
    if callable(tools):
        with tools(row) as workspace:
            yield workspace
    else:
        yield Workspace(tools)
