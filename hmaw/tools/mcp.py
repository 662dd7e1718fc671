"""An MCP server's tools."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import dspy
from anyio.from_thread import BlockingPortal, start_blocking_portal
from dspy import lm15

from hmaw.errors import InputError, RunError


@contextmanager
def mcp_tools(server: str | Sequence[str] | Any, *, timeout: float = 120) -> Iterator[list[dspy.Tool]]:
    """Connect to an MCP server for the length of a `with` block, and yield its tools, for sync or async teams.

    Args:
        server: A URL, a command as a list of words, or anything else that `mcp.Client` takes.
        timeout: Seconds to wait for each reply.
    """
    try:
        import mcp
    except ImportError as error:
        raise InputError('MCP tools need the mcp package. Run: pip install "hmaw[mcp]"') from error

    if isinstance(server, str) and not server.startswith(("http://", "https://")):
        raise InputError(f"server must be a URL, or a command as a list such as ['python', 'x.py']; got {server!r}.")
    if isinstance(server, list | tuple):
        server = mcp.StdioServerParameters(command=str(server[0]), args=[str(word) for word in server[1:]])
    # The connection has an event loop of its own, because agents call tools from many threads.
    with start_blocking_portal() as portal:
        connection = ExitStack()
        try:
            yield _connect(portal, connection, mcp.Client(server, read_timeout_seconds=timeout))  # type: ignore[arg-type]
        finally:
            connection.close()  # Told of the block's exception, the client would wrap it in a group.


def _connect(portal: BlockingPortal, connection: ExitStack, client: Any) -> list[dspy.Tool]:
    try:
        connection.enter_context(portal.wrap_async_context_manager(client))
        pages = [portal.call(client.list_tools)]
        while cursor := pages[-1].next_cursor:
            pages.append(portal.call(partial(client.list_tools, cursor=cursor)))
    except Exception as error:
        cause: BaseException = error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        raise RunError(f"The MCP server did not answer: {cause}. Check its command or its address.") from error
    return [_blocking(portal, client, tool) for page in pages for tool in page.tools]


class _McpTool(dspy.Tool):
    """DSPy would require every argument that has no default. An MCP server says which it requires."""

    required: list[str] = []  # noqa: RUF012 (Pydantic copies it)

    def as_function_tool(self) -> lm15.FunctionTool:
        declared = super().as_function_tool()
        return replace(declared, parameters=declared.parameters | {"required": self.required})


def _blocking(portal: BlockingPortal, client: Any, listed: Any) -> dspy.Tool:
    converted = dspy.Tool.from_mcp_tool(client, listed)

    def call(**arguments: Any) -> Any:
        return portal.call(partial(converted.func, **arguments))

    described = {name: getattr(converted, name) for name in ("name", "desc", "args", "arg_types", "arg_desc")}
    tool = _McpTool(call, **described)
    tool.required = list(listed.input_schema.get("required", ()))
    return tool
