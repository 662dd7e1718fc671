"""Checking and lending tools."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeAlias

import dspy

from hmaw._context import Key
from hmaw.errors import InputError

Tools: TypeAlias = Iterable[Callable[..., Any]]

# The tools that a task lends to its team.
LENT_TOOLS = Key[Sequence[dspy.Tool]]("hmaw_tools", ())
# The names of the tools that some agent of the running team has as its own. They are lent to no other.
OWNED_TOOLS = Key[frozenset[str]]("hmaw_owned_tools", frozenset())
# Whether agents may call tools.
HAS_TOOLS = Key[bool]("hmaw_has_tools", True)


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
    with LENT_TOOLS.set(as_tools(tools)):
        yield


def reserved_for(agents: Callable[[], Mapping[str, Any]]) -> AbstractContextManager[None]:
    """Within a `with` block, lend a tool that one of `agents` owns only to the agents that own it."""
    if not LENT_TOOLS.get():
        return nullcontext()
    names = {tool.name for agent in agents().values() for tool in as_tools(agent.tools)}
    return OWNED_TOOLS.set(OWNED_TOOLS.get() | names)


def without_tools() -> AbstractContextManager[None]:
    """Offer agents no tools within a `with` block."""
    return HAS_TOOLS.set(False)


def with_lent(own: Sequence[dspy.Tool], takes_others: bool) -> list[dspy.Tool]:
    """Replace each `own` tool by the lent tool of its name. With `takes_others`, add lent tools that no agent owns."""
    if not HAS_TOOLS.get():
        return []
    lent = {tool.name: tool for tool in LENT_TOOLS.get()}
    tools = [lent.pop(tool.name, tool) for tool in own]
    unowned = [tool for name, tool in lent.items() if name not in OWNED_TOOLS.get()]
    return [*tools, *unowned] if takes_others else tools


def described(tools: Sequence[dspy.Tool], descriptions: Mapping[str, str]) -> list[dspy.Tool]:
    """Give `tools` their new `descriptions`, copying each tool that changes."""
    return [
        tool.model_copy(update={"desc": descriptions[tool.name]}) if tool.name in descriptions else tool
        for tool in tools
    ]
