"""The tool loop. It sits below the predictor, so a turn with tools is still one prediction, under any adapter."""

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import dspy
from dspy import lm15

from hmaw._util.text import to_text
from hmaw.chat.conversation import with_calls
from hmaw.chat.tool_call import ToolCall
from hmaw.models.fitting.refusals import is_refusal
from hmaw.models.gated import GatedLM
from hmaw.prompting.adapter import unreadable
from hmaw.tools import written_calls
from hmaw.tools.steps import Steps
from hmaw.tools.written_calls import NO_TOOL

LONGEST_NAME = 64
CUT_OFF = "The call was not made, because its arguments were cut off."
_takes_tools: WeakKeyDictionary[dspy.BaseLM, bool] = WeakKeyDictionary()  # Whether each server took tools.


class ChooseTool(dspy.Signature):
    """Before you answer, you may use these tools:
    {tools}"""


class NextCall(dspy.Signature):
    """Reply only with the next call, as {"tool": "its name", "arguments": {...}}.
    If you have what you need, reply {"tool": "none"}."""


class NoMoreTools(dspy.Signature):
    """You can use no more tools. Answer now, from what you have."""


class ToolLoop(GatedLM):
    """A model that may call `tools` for up to `steps` replies, and must then answer.

    Once it has answered, a further request reuses the tools' results. So an adapter that asks again for a readable
    reply repeats no tool call.

    With no `tools`, it may be `offered` those that came with a conversation. It runs none, and returns calls as text.

    Attributes:
        may_do_better: Whether asking again may help, because tools kept the latest answer from following its schema.
        dictated: The calls that a replay has it make, in place of any that the model would choose.
    """

    def __init__(self, lm: dspy.BaseLM, tools: Sequence[dspy.Tool], steps: int, offered: Sequence[Any] = ()) -> None:
        super().__init__(lm)
        self.tools, self.may_do_better = tools, False
        self.dictated: Sequence[ToolCall] | None = None
        self._offered, self._names = tuple(offered), _wire_names(tools)
        self._steps, self._steps_left = Steps(tools), steps
        self._has_forbidden_calls = False
        self._is_native = bool(tools) and self.supports_function_calling and _takes_tools.get(self.lm, True)

    @property
    def calls(self) -> list[ToolCall]:
        return self._steps.calls

    def __call__(self, prompt: lm15.Request | str, **options: Any) -> Any:
        if self._offered and self.supports_function_calling and not (isinstance(prompt, str) or self.tools):
            return self._offering(prompt, options)
        if isinstance(prompt, str) or not self.tools:
            return super().__call__(prompt, **options)
        self.may_do_better = False
        if self.dictated is not None and self._steps_left:
            self._make(self.dictated, prompt)
        response = self._natively_if_taken(prompt, options) if self._is_native else self._in_text(prompt, options)
        self._steps_left = 0
        return response

    def _make(self, calls: Sequence[ToolCall], request: lm15.Request) -> None:
        """Run `calls` as if the model had asked for them, and allow no others."""
        self._steps_left = 0
        if calls:
            wire = {name: wire_name for wire_name, name in self._names.items()}
            parts = [lm15.ToolCallPart("call00000", wire.get(call.name, call.name), call.arguments) for call in calls]
            self._steps.add_reply(lm15.Message.assistant(parts), calls, request)

    def _offering(self, request: lm15.Request, options: dict[str, Any]) -> lm15.Response:
        response = super().__call__(replace(request, tools=self._offered), **options)
        response = _with_native_calls(response, [tool.name for tool in self._offered])
        if not response.tool_calls:
            return response
        if self.truncated or any(map(_is_partial, response.tool_calls)):
            raise _unreadable(response, "It was cut off.")
        calls = [ToolCall(call.name, dict(call.input)) for call in response.tool_calls]
        self._steps.calls += calls
        said = "".join(part.text for part in response.message.parts if isinstance(part, lm15.TextPart))
        return replace(response, message=lm15.Message.assistant(with_calls(said, calls)), finish_reason="stop")

    def _natively_if_taken(self, request: lm15.Request, options: dict[str, Any]) -> lm15.Response:
        """Use native tool calls, and fall back to text, with the results so far, if the server refuses them.

        Other servers refuse the calls when they are sent back. The turn then goes on in text, from the same results.
        """
        try:
            response = self._natively(request, options)
        except dspy.LMError as error:
            is_about_content = _takes_tools.get(self.lm) and not self.calls and "tool" not in error.message.lower()
            if not is_refusal(error) or is_about_content:
                raise
            self._is_native = False
            response = self._in_text(request, options)
        _takes_tools.setdefault(self.lm, self._is_native)
        return response

    def _natively(self, request: lm15.Request, options: dict[str, Any]) -> lm15.Response:
        pairs = zip(self._names, self.tools, strict=True)
        offered = tuple(replace(tool.as_function_tool(), name=name) for name, tool in pairs)

        def so_far() -> lm15.Request:
            return replace(request, tools=offered, messages=(*request.messages, *self._steps.as_messages()))

        while self._steps_left:
            # Many servers allow no tool call under a schema.
            response = _with_native_calls(self._step(so_far, None, options), self._names)
            if not response.tool_calls:
                self.may_do_better = request.config.response_format is not None
                return response
            self._steps.add_reply(response.message, list(map(self._call_of, response.tool_calls)), request)
            self._steps_left = 0 if self.truncated else self._steps_left - 1
        if self.calls and not self._has_forbidden_calls:
            response = self._fitting(lambda: _without_further_calls(so_far()), options)
            self._has_forbidden_calls = True
            if response.text and not _with_native_calls(response, self._names).tool_calls:
                self.may_do_better = request.config.response_format is not None
                return response
        return self._answer_without_tools(request, options)  # Not every server heeds `tool_choice`.

    def _call_of(self, part: lm15.ToolCallPart) -> ToolCall:
        name = self._names.get(part.name, part.name)
        if self.truncated:
            return ToolCall(name, dict(part.input), error=CUT_OFF)
        return ToolCall(name, dict(part.input), error="Its arguments are not JSON." if _is_partial(part) else None)

    def _in_text(self, request: lm15.Request, options: dict[str, Any]) -> lm15.Response:
        """Run the loop in text. Choosing a tool and answering are separate requests, each with its own schema."""
        menu = "\n".join(f"- {tool.name}: {tool.desc or ''} Arguments: {_arguments_of(tool)}" for tool in self.tools)
        offer = ChooseTool.instructions.format(tools=menu)
        form = _call_format(self.tools) if self.supports_response_schema else None

        def so_far() -> lm15.Request:
            return _extended(request, offer, self._steps.as_parts(), NextCall.instructions)

        made_natively = [(call.name, call.arguments) for call in self.calls]
        while self._steps_left:
            calls = self._calls_written_in(self._step(so_far, form, options).text or "")
            for call in calls:
                is_repeat = (call.name, call.arguments) in made_natively
                self._steps.add(replace(call, error="It was made above, and is not repeated.") if is_repeat else call)
            self._steps_left = self._steps_left - 1 if calls and not self.truncated else 0
        return self._answer_without_tools(request, options)

    def _calls_written_in(self, reply: str) -> list[ToolCall]:
        try:
            calls = written_calls.asked_for(reply)
        except ValueError as error:
            named = [ToolCall(tool.name, {}) for tool in self.tools if tool.name in reply][:1]
            return [replace(call, error=CUT_OFF if self.truncated else f"It was not made. {error}") for call in named]
        return [replace(call, error=CUT_OFF) for call in calls] if self.truncated else calls

    def _answer_without_tools(self, request: lm15.Request, options: dict[str, Any]) -> lm15.Response:
        response = self._fitting(lambda: _extended(request, self._steps.as_parts()), options)
        if _with_native_calls(response, [tool.name for tool in self.tools]).tool_calls:
            raise _unreadable(response, "It calls a tool, where it was to answer.")
        return response

    def _step(
        self, request: Callable[[], lm15.Request], form: dict[str, Any] | None, options: dict[str, Any]
    ) -> lm15.Response:
        with dspy.context(send_stream=None):  # A listener would take it for the answer.
            return self._fitting(lambda: _configured(request(), response_format=form), options)

    def _fitting(self, request: Callable[[], lm15.Request], options: dict[str, Any]) -> lm15.Response:
        """Send a request, with shorter results each time that it is too long."""
        while True:
            try:
                return super().__call__(request(), **options)
            except dspy.ContextWindowExceededError:
                if not self._steps.shorten():
                    raise


def _with_native_calls(response: lm15.Response, names: Collection[str]) -> lm15.Response:
    """Turn any tool calls that the server left in the response's text into native ones."""
    try:
        calls = [] if response.tool_calls else written_calls.left_in(response.text or "", names)
    except ValueError as error:
        raise _unreadable(response, "It was cut off." if response.finish_reason == "length" else str(error)) from None
    parts = [lm15.ToolCallPart("call00000", call.name, call.arguments) for call in calls]
    return replace(response, message=lm15.Message.assistant(parts)) if calls else response


def _is_partial(call: lm15.ToolCallPart) -> bool:
    return call.input.keys() == {"partial_json"}  # DSPy keeps there the arguments that it could not read.


def _unreadable(response: lm15.Response, reason: str) -> dspy.AdapterParseError:
    return unreadable(NextCall, response.text or "", reason)


def _without_further_calls(request: lm15.Request) -> lm15.Request:
    request = replace(request, messages=(*request.messages, lm15.Message.user(NoMoreTools.instructions)))
    return _configured(request, tool_choice=lm15.ToolChoice(mode="none"))


def _configured(request: lm15.Request, **settings: Any) -> lm15.Request:
    return replace(request, config=replace(request.config, **settings))


def _wire_names(tools: Sequence[dspy.Tool]) -> dict[str, str]:
    """Map names that every provider accepts to the tools' own. MCP allows dots, and names twice as long."""
    own = {tool.name for tool in tools}
    names: dict[str, str] = {}
    for tool in tools:
        plain = name = tool.name.replace(".", "_")[:LONGEST_NAME]
        numbers = itertools.count(2)
        while name in names or (name != tool.name and name in own):
            name = f"{plain[: LONGEST_NAME - 5]}_{next(numbers)}"
        names[name] = tool.name
    return names


def _extended(request: lm15.Request, *paragraphs: str | list[Any]) -> lm15.Request:
    """Add paragraphs to the request's last message. Some chat templates refuse two user messages in a row."""
    *earlier, last = request.messages
    parts = list(last.parts)
    for paragraph in filter(None, paragraphs):
        opening, *rest = [lm15.TextPart(paragraph)] if isinstance(paragraph, str) else paragraph
        before = parts.pop().text if isinstance(parts[-1], lm15.TextPart) else ""
        parts += [lm15.TextPart(f"{before}\n\n{opening.text}"), *rest]
    return replace(request, messages=(*earlier, replace(last, parts=tuple(parts))))


def _arguments_of(tool: dspy.Tool) -> str:
    """Describe a tool's arguments: each one's schema, or the whole schema if it has references."""
    schema = to_text(tool.as_function_tool().parameters)
    return schema if '"$ref"' in schema else to_text(tool.args)


def _call_format(tools: Sequence[dspy.Tool]) -> dict[str, Any]:
    """Make the schema of the next call. A tool's schema with references is left open, as they would break."""

    def call(name: str, **more: Any) -> dict[str, Any]:
        properties = {"tool": {"enum": [name]}, **more}
        return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}

    schemas = {tool.name: tool.as_function_tool().parameters for tool in tools}
    calls = [
        call(name, arguments={"type": "object"} if '"$ref"' in to_text(schema) else schema)
        for name, schema in schemas.items()
    ]
    return {"type": "json_schema", "name": "ToolCall", "schema": {"anyOf": [*calls, call(NO_TOOL)]}}
