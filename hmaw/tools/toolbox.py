"""Checking, lending and running tools."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import dspy

from hmaw import _context
from hmaw._util.concurrency import wait_for
from hmaw._util.text import clip, to_text
from hmaw.errors import HmawError, InputError

Tools: TypeAlias = Iterable[Callable[..., Any]]

RESULT_LIMIT = 20_000  # Characters of a result that an agent is shown.


@dataclass(frozen=True)
class ToolCall:
    """One use of a tool. `result` is the text that the agent was given, unless there is an `error`."""

    name: str
    arguments: dict[str, Any]
    result: str | None = None
    error: str | None = None

    @property
    def is_open(self) -> bool:
        """Whether it is for the caller to run, because the tool came with a conversation."""
        return self.result is None and self.error is None

    @property
    def request(self) -> str:
        return f"{self.name}({to_text(self.arguments)})"

    @property
    def reply(self) -> str:
        return f"Error: {self.error}" if self.error else self.result or "(nothing)"

    def __str__(self) -> str:
        return f"{self.request} -> {self.reply}"


def as_tools(tools: Tools) -> list[dspy.Tool]:
    """Accept functions wherever tools will do."""
    if callable(tools) or not isinstance(tools, Iterable) or not all(map(callable, tools := list(tools))):
        raise InputError(f"tools must be a list of functions or dspy.Tools; got {tools!r}.")
    made = [tool if isinstance(tool, dspy.Tool) else dspy.Tool(tool) for tool in tools]
    names = [tool.name for tool in made]
    for name in names:
        if not re.fullmatch(r"[\w.-]{1,128}", name, re.ASCII):
            raise InputError(f"A tool cannot be named {name!r}. Use a def, or dspy.Tool(function, name=...).")
        if names.count(name) > 1:
            raise InputError(f"Two tools are named {name!r}. Rename one: dspy.Tool(function, name=...).")
    return made


@contextmanager
def lend(tools: Tools) -> Iterator[None]:
    """Give a task's tools to the agents that do the work, in whichever team runs inside this block."""
    with _context.LENT_TOOLS.set(as_tools(tools)):
        yield


def with_lent(own: Sequence[dspy.Tool]) -> list[dspy.Tool]:
    """`own`, and the lent tools that have other names."""
    names = {tool.name for tool in own}
    return [*own, *(tool for tool in _context.LENT_TOOLS.get() if tool.name not in names)]


def described(tools: Sequence[dspy.Tool], descriptions: Mapping[str, str]) -> list[dspy.Tool]:
    """`tools`, with a copy in place of each that `descriptions` describes anew."""
    return [
        tool.model_copy(update={"desc": descriptions[tool.name]}) if tool.name in descriptions else tool
        for tool in tools
    ]


def use(tools: Sequence[dspy.Tool], name: str, arguments: dict[str, Any]) -> ToolCall:
    """Run a tool. Its exception is the agent's to deal with, but hmaw's own, such as a spent budget, ends the run."""
    tool = next((tool for tool in tools if tool.name == name), None)
    if tool is None:
        return ToolCall(name, arguments, error=f"No such tool. There are: {', '.join(tool.name for tool in tools)}.")
    try:
        # A team that a tool calls makes a run of its own.
        with _context.RECORDING.set(None), _context.LENT_TOOLS.set(()):
            result = wait_for(partial(tool.acall, **arguments)) if _is_async(tool.func) else tool(**arguments)
    except (HmawError, dspy.LMAuthError):
        raise
    except Exception as error:
        return ToolCall(name, arguments, error=clip(f"{type(error).__name__}: {error}", RESULT_LIMIT))
    return ToolCall(name, arguments, clip(to_text(result), RESULT_LIMIT))


def _is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (inspect.unwrap(function), function, type(function).__call__)))
