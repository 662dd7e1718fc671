"""An MCP server's tools."""

import base64
import json
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import dspy
from anyio.from_thread import BlockingPortal, start_blocking_portal
from dspy import lm15

from hmaw._util.text import to_text
from hmaw.errors import InputError, Overdue, RunError, ToolsUnavailable
from hmaw.tools.guard import read_only
from hmaw.tools.ledger import ToolFailure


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
    """A tool whose schema is sent as its server wrote it. DSPy's reading of one loses its references."""

    parameters: dict[str, Any] = {}  # noqa: RUF012 (Pydantic copies it)

    def as_function_tool(self) -> lm15.FunctionTool:
        return lm15.FunctionTool(self.name, self.desc, self.parameters)


def _blocking(portal: BlockingPortal, client: Any, listed: Any) -> dspy.Tool:
    def call(**arguments: Any) -> Any:
        return _value_of(_result(portal, client, listed.name, arguments))

    schema = {"type": "object", "properties": {}} | listed.input_schema
    # The server checks the arguments. DSPy would check each alone, where a reference leads nowhere.
    args = {name: _without_references(part) for name, part in schema["properties"].items()}
    tool = _McpTool(call, name=listed.name, desc=listed.description, args=args, arg_types={})
    tool.parameters = schema
    return read_only(tool) if listed.annotations and listed.annotations.read_only_hint else tool


def _without_references(schema: Any) -> dict[str, Any]:
    if not isinstance(schema, dict):
        return {}
    return {"description": schema.get("description", "")} if '"$ref"' in to_text(schema) else schema


def _result(portal: BlockingPortal, client: Any, name: str, arguments: dict[str, Any]) -> Any:
    """Call a tool. A server that has gone, or has not answered in time, is no fault of the agent's."""
    from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError

    try:
        return portal.call(client.call_tool, name, arguments)
    except RequestTimeoutError as error:
        raise Overdue(f"The MCP tool {name} did not answer in time. mcp_tools(timeout=) sets that limit.") from error
    except (ConnectionClosedError, CancelledError) as error:
        raise ToolsUnavailable(f"The MCP server closed its connection, at a call of {name}. Start it again.") from error


def _value_of(result: Any) -> Any:
    """Return all of a result's content. Add its structured part only if its text does not repeat that."""
    parts = [part for block in result.content for part in _parts_of(block)]
    structured = result.structured_content
    if structured is not None and not _is_among(structured, parts):
        parts.append(structured)
    value = parts[0] if len(parts) == 1 else parts or ""
    if result.is_error:
        raise ToolFailure(to_text(value) or "The tool failed.")
    return value


def _parts_of(block: Any) -> list[Any]:
    if block.type == "text":
        return [block.text]
    if block.type == "resource_link":
        return [block.model_dump(mode="json", include={"uri", "name", "description", "mime_type"}, exclude_none=True)]
    if block.type != "resource":
        return [_media(block.mime_type, block.data)]
    resource = block.resource
    content = resource.text if hasattr(resource, "text") else _media(resource.mime_type or "", resource.blob)
    return [{"uri": str(resource.uri), "content": content}]


def _media(kind: str, encoded: str) -> Any:
    """Convert Base64 data to something that a model can be shown, or else to a note of what it is."""
    if kind.startswith("image/"):
        return dspy.Image(f"data:{kind};base64,{encoded}")
    if kind.startswith("audio/"):
        return dspy.Audio(data=encoded, audio_format=kind.removeprefix("audio/"))
    if kind == "application/pdf":
        return dspy.File(file_data=f"data:{kind};base64,{encoded}", filename="result.pdf")
    content = base64.b64decode(encoded)
    is_text = kind.startswith("text/") or kind.endswith(("json", "xml"))
    return content.decode(errors="replace") if is_text else f"({len(content):,} bytes of {kind or 'data'})"


def _is_among(structured: Any, parts: list[Any]) -> bool:
    """Whether `parts` already hold `structured`. The official SDK puts a value that is no object under "result"."""

    def as_data(part: Any) -> Any:
        try:
            return json.loads(part)
        except (TypeError, ValueError):
            return part

    data = list(map(as_data, parts))
    forms = [*parts, *data, parts, data] if parts else []
    return any(structured in (form, {"result": form}) for form in forms)
