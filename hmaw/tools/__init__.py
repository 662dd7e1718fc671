"""Tools for agents: Python functions, `dspy.Tool`s and an MCP server's tools."""

from hmaw.chat.tool_call import ToolCall
from hmaw.tools.guard import read_only
from hmaw.tools.lending import lend
from hmaw.tools.mcp import mcp_tools

__all__ = ["ToolCall", "lend", "mcp_tools", "read_only"]
