"""The tool loop. It sits below the predictor, so a turn with tools is still one prediction, under any adapter."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakSet

import dspy
import json_repair
from dspy import lm15

from hmaw._util.text import to_text
from hmaw.conversation import with_calls
from hmaw.models.gated import GatedLM
from hmaw.tools.toolbox import ToolCall, use

NO_TOOL = "none"
LONGEST_NAME = 64
_refusers: WeakSet[dspy.BaseLM] = WeakSet()  # Models whose servers turned native tool calls down.


class ChooseTool(dspy.Signature):
    """Before you answer, you may use these tools:
    {tools}"""


class NextCall(dspy.Signature):
    """Reply only with the next call, as {"tool": "its name", "arguments": {...}}.
    If you have what you need, reply {"tool": "none"}."""


class NoMoreTools(dspy.Signature):
    """You can use no more tools. Answer now, from what you have."""


class ToolLoop(GatedLM):
    """A model that may call `tools` for up to `steps` replies, and must then answer. `calls` records them.

    With no tools to run, it may be `offered` a conversation's. A reply that calls those is the answer, as text.
    """

    def __init__(self, lm: dspy.BaseLM, tools: Sequence[dspy.Tool], steps: int, offered: Sequence[Any] = ()) -> None:
        super().__init__(lm)
        self.tools, self.steps = tools, steps
        self._offered = tuple(offered)
        self.calls: list[ToolCall] = []

    def __call__(self, prompt: lm15.Request | str, **options: Any) -> Any:
        if self._offered and self.supports_function_calling and not (isinstance(prompt, str) or self.tools):
            return self._offering(prompt, options)
        if isinstance(prompt, str) or not self.tools:
            return super().__call__(prompt, **options)
        if self.supports_function_calling and self.lm not in _refusers:
            try:
                return self._natively(prompt, options)
            except dspy.LMInvalidRequestError as error:
                # vLLM does this unless it was started with a tool parser, and Ollama for a model without tools.
                if self.calls or "tool" not in error.message.lower():
                    raise
                _refusers.add(self.lm)
        return self._in_text(prompt, options)

    def _offering(self, request: lm15.Request, options: dict[str, Any]) -> lm15.Response:
        response = super().__call__(replace(request, tools=self._offered), **options)
        if not response.tool_calls:
            return response
        self.calls += [ToolCall(call.name, dict(call.input)) for call in response.tool_calls]
        said = "".join(part.text for part in response.message.parts if isinstance(part, lm15.TextPart))
        return replace(response, message=lm15.Message.assistant(with_calls(said, self.calls)), finish_reason="stop")

    def _natively(self, request: lm15.Request, options: dict[str, Any]) -> lm15.Response:
        names = _wire_names(self.tools)
        offered = (replace(tool.as_function_tool(), name=name) for name, tool in zip(names, self.tools, strict=True))
        request = replace(request, tools=tuple(offered))
        for _ in range(self.steps):
            response = self._step(request, None, options)  # Many servers allow no tool call under a schema.
            if not response.tool_calls:
                return response
            results = []
            for call in response.tool_calls:
                used = self._use(names.get(call.name, call.name), call.input)
                results.append(lm15.ToolResultPart(call.id, (lm15.TextPart(used.reply),), call.name, bool(used.error)))
            request = replace(request, messages=(*request.messages, response.message, lm15.Message.tool(results)))
        messages = (*request.messages, lm15.Message.user(NoMoreTools.instructions))
        config = replace(request.config, tool_choice=lm15.ToolChoice(mode="none"))
        return super().__call__(replace(request, messages=messages, config=config), **options)

    def _in_text(self, request: lm15.Request, options: dict[str, Any]) -> lm15.Response:
        """Choosing a tool and answering are separate requests, so that each can be decoded under its own schema."""
        menu = "\n".join(f"- {tool.name}: {tool.desc or ''} Arguments: {to_text(tool.args)}" for tool in self.tools)
        offer = ChooseTool.instructions.format(tools=menu)
        form = _call_format(self.tools) if self.supports_response_schema else None
        for _ in range(self.steps):
            response = self._step(_extended(request, offer, self._results(), NextCall.instructions), form, options)
            call = json_repair.loads(response.text or "")
            if self.truncated or not isinstance(call, dict) or call.get("tool") in (None, NO_TOOL):
                break
            arguments = call.get("arguments")
            self._use(to_text(call["tool"]), arguments if isinstance(arguments, dict) else {})
        return super().__call__(_extended(request, self._results()), **options)

    def _step(self, request: lm15.Request, form: dict[str, Any] | None, options: dict[str, Any]) -> lm15.Response:
        with dspy.context(send_stream=None):  # A listener would take it for the answer.
            return super().__call__(replace(request, config=replace(request.config, response_format=form)), **options)

    def _use(self, name: str, arguments: dict[str, Any]) -> ToolCall:
        self.calls.append(use(self.tools, name, dict(arguments)))
        return self.calls[-1]

    def _results(self) -> str:
        return "\n".join(["Tool results:", *map(str, self.calls)]) if self.calls else ""


def _wire_names(tools: Sequence[dspy.Tool]) -> dict[str, str]:
    """The tools' own names, by names that every provider accepts. MCP allows dots, and twice the length."""
    own = {tool.name for tool in tools}
    names: dict[str, str] = {}
    for tool in tools:
        plain = name = tool.name.replace(".", "_")[:LONGEST_NAME]
        numbers = itertools.count(2)
        while name in names or (name != tool.name and name in own):
            name = f"{plain[: LONGEST_NAME - 5]}_{next(numbers)}"
        names[name] = tool.name
    return names


def _extended(request: lm15.Request, *paragraphs: str) -> lm15.Request:
    """`request` with more text in its last message. Some chat templates refuse two user messages in a row."""
    *earlier, last = request.messages
    text = "".join(f"\n\n{paragraph}" for paragraph in paragraphs if paragraph)
    parts = list(last.parts)
    if text:
        parts.append(lm15.TextPart((parts.pop().text if isinstance(parts[-1], lm15.TextPart) else "") + text))
    return replace(request, messages=(*earlier, replace(last, parts=tuple(parts))))


def _call_format(tools: Sequence[dspy.Tool]) -> dict[str, Any]:
    def call(name: str, **more: Any) -> dict[str, Any]:
        properties = {"tool": {"enum": [name]}, **more}
        return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}

    calls = [call(tool.name, arguments=tool.as_function_tool().parameters) for tool in tools]
    return {"type": "json_schema", "name": "ToolCall", "schema": {"anyOf": [*calls, call(NO_TOOL)]}}
