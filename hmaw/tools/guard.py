"""What every call of a tool passes: its row's workspace, its row's ledger, and a deadline."""

import inspect
import json
from collections.abc import Awaitable, Callable
from functools import partial, wraps
from typing import Any, TypeVar, cast

import dspy

from hmaw._util.concurrency import in_thread, wait_for
from hmaw._util.deadlines import exit_as_error, seconds_in, watched
from hmaw._util.text import to_json
from hmaw.errors import HmawError, InputError
from hmaw.tools import ledger
from hmaw.tools.lending import LENT_TOOLS, with_lent
from hmaw.turns.recording import outside_run

Function = TypeVar("Function", bound=Callable[..., Any])

_MARK = "hmaw_is_repeatable"
_TIMEOUT = "HMAW_TOOL_TIMEOUT"


def read_only(tool: Function) -> Function:
    """Mark a tool as one that changes nothing. It then runs at every call, where any other runs once for a row."""
    if not callable(tool):
        raise InputError(f"read_only takes a function or a dspy.Tool; got {tool!r}.")
    if inspect.isfunction(tool):
        setattr(tool, _MARK, True)
        return tool
    return cast(Function, repeatable(tool if isinstance(tool, dspy.Tool) else dspy.Tool(tool)))


def repeatable(tool: dspy.Tool) -> dspy.Tool:
    """Return a copy of `tool` that no ledger records."""
    function = partial(tool.func)
    setattr(function, _MARK, True)
    return tool.model_copy(update={"func": function})


def acts(tool: dspy.Tool) -> bool:
    """Whether `tool` may have an effect that lasts."""
    return getattr(tool.func, _MARK, False) is not True


def guarded(tool: dspy.Tool) -> dspy.Tool:
    """Return a guarded copy of `tool` for an agent. It blocks until the tool ends, even if that is async."""
    return tool.model_copy(update={"func": partial(_call, tool)})


def guarded_in_program(tool: dspy.Tool, check: Callable[[], None] | None) -> dspy.Tool:
    """Return a guarded copy of `tool` for a DSPy module such as `dspy.ReAct`. `check` may refuse a call."""

    def call(**arguments: Any) -> Any:
        return _call(*with_lent([tool], takes_others=False), **arguments)

    @wraps(tool.func)
    def blocking(**arguments: Any) -> Any:
        if check:
            check()
        return call(**arguments)

    @wraps(tool.func)
    async def waiting(**arguments: Any) -> Any:
        return await in_thread(partial(call, **arguments))

    return tool.model_copy(update={"func": waiting if _is_async(tool.func) else blocking})


def _call(tool: dspy.Tool, /, **arguments: Any) -> Any:
    act = partial(watched, partial(_run, tool.func, arguments), f"The tool {tool.name}", _TIMEOUT)
    attempt = ledger.ATTEMPT.get()
    if attempt is None:
        return act()
    if attempt.failure:
        raise attempt.failure
    try:
        return (
            attempt.ledger.once(attempt, _spelling(tool, arguments), act, seconds_in(_TIMEOUT)) if acts(tool) else act()
        )
    except HmawError as failure:
        attempt.failure = failure  # `dspy.ReAct` would go on.
        raise


def _run(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    # A team that a tool calls makes a run of its own.
    with outside_run(), LENT_TOOLS.set(()), ledger.ATTEMPT.set(None):
        result = function(**arguments)
        return wait_for(partial(_awaited, result)) if inspect.isawaitable(result) else result


async def _awaited(result: Awaitable[Any]) -> Any:
    try:
        return await result
    except SystemExit as ending:  # It would stop the event loop, which may be a server's.
        raise exit_as_error(ending) from None


def _spelling(tool: dspy.Tool, arguments: dict[str, Any]) -> str:
    """Write a call as text that is the same for any order of its arguments, with or without their defaults."""
    defaults = {name: schema["default"] for name, schema in tool.args.items() if "default" in schema}
    text = json.dumps(to_json(defaults | arguments), sort_keys=True)
    return f"{tool.name}({json.dumps(json.loads(text, parse_float=_number))})"


def _number(text: str) -> float:
    return int(float(text)) if float(text).is_integer() else float(text)


def _is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (inspect.unwrap(function), function, type(function).__call__)))
