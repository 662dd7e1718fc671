"""A LangGraph graph as a team."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from hmaw._util.text import fields_as_text
from hmaw.bridges.external import External, current_recorder, require
from hmaw.bridges.prompts import longest_fixed_part
from hmaw.bridges.recorder import ModelCall, Recorder
from hmaw.errors import InputError
from hmaw.signatures import Signature, as_signature

_INPUTS, _OUTPUTS = ("question", "query", "input"), ("answer", "output", "response", "result")


class LangGraph(External):
    """A graph's nodes are code, so its prompts must be where they can be replaced: in arguments or in its context.

    Args:
        graph: A function that builds the graph, or a compiled graph. A function's prompts are its arguments that
            default to a sentence. A graph's are its context's fields with "prompt" or "instruction" in their names.
        signature: Fields go into the state, and come out of it, by name. Otherwise they are its `messages`.
        prompts: The names of the arguments or fields to optimise, or those with their starting texts.
        context: The other fields of the graph's context, for every run.
        inputs: Makes the graph's input from the signature's inputs, by name.
        output: Takes the answer from the final state.
        **options: As for `External`.
    """

    def __init__(
        self,
        graph: Any,
        signature: str | Signature = "question -> answer",
        *,
        prompts: Mapping[str, str] | list[str] | None = None,
        context: Mapping[str, Any] | None = None,
        inputs: Callable[..., Any] | None = None,
        output: Callable[[Any], Any] | None = None,
        **options: Any,
    ) -> None:
        require("langgraph.graph", "langgraph")
        graph = _compiled(graph)
        texts = _defaults(graph)
        if not isinstance(prompts, Mapping):
            marked = [key for key in texts if "prompt" in key.lower() or "instruction" in key.lower()]
            prose = [key for key, text in texts.items() if callable(graph) and " " in text.strip()]
            wanted = prompts or marked or prose
            if not wanted or any(key not in texts for key in wanted):
                raise InputError(
                    "Cannot find this graph's prompts. Give a function that builds it, with each prompt as an "
                    "argument's default, or put them in its context_schema."
                )
            prompts = {key: texts[key] for key in wanted}
        read = output or partial(_answer, list(as_signature(signature).output_fields))
        self._build = partial(_build, graph, dict(context or {}))
        super().__init__(
            prompts, partial(_run, graph, dict(context or {}), inputs, read), signature, reports_calls=True, **options
        )

    def export(self) -> Any:
        """The graph with these prompts: built afresh, or bound to a context that has them."""
        return self._build(self.prompts)


def _compiled(graph: Any) -> Any:
    return graph.compile() if hasattr(graph, "add_node") else graph


def _defaults(graph: Any) -> dict[str, str]:
    if callable(graph):
        defaults = {name: given.default for name, given in inspect.signature(graph).parameters.items()}
    elif dataclasses.is_dataclass(schema := getattr(graph, "context_schema", None)):
        defaults = {field.name: field.default for field in dataclasses.fields(schema)}
    else:
        defaults = {name: field.default for name, field in getattr(schema, "model_fields", {}).items()}
    return {name: text for name, text in defaults.items() if isinstance(text, str)}


def _build(graph: Any, context: dict[str, Any], prompts: dict[str, str]) -> Any:
    return _compiled(graph(**prompts)) if callable(graph) else graph.bind(context=context | prompts)


async def _run(
    source: Any,
    given: dict[str, Any],
    inputs: Callable[..., Any] | None,
    read: Callable[[Any], Any],
    prompts: dict[str, str],
    /,
    **query: Any,
) -> Any:
    graph, context = (_build(source, given, prompts), given or None) if callable(source) else (source, given | prompts)
    graph = graph.copy({"checkpointer": None, "cache": None})  # Runs must not write to the user's, or meet in them.
    config = {"callbacks": [_handler(current_recorder(), prompts)]}
    return read(await graph.ainvoke(inputs(**query) if inputs else _state(graph, query), config, context=context))


def _state(graph: Any, query: dict[str, Any]) -> dict[str, Any]:
    if graph.channels.keys() >= query.keys():
        return query
    if len(query) == 1 and (key := next((key for key in _INPUTS if key in graph.channels), None)):
        return dict.fromkeys([key], *query.values())
    if "messages" not in graph.channels:
        raise InputError(
            f"This graph's state has no {', '.join(query)} and no messages. Name its keys in the signature."
        )
    return {"messages": [{"role": "user", "content": fields_as_text(query)}]}


def _answer(outputs: list[str], state: Any) -> Any:
    if state.keys() >= set(outputs):
        return {name: _unwrapped(state[name]) for name in outputs}
    if key := next((key for key in _OUTPUTS if key in state), None):
        return _unwrapped(state[key])
    if not state.get("messages"):
        raise InputError(
            f"This graph ended with no {', '.join(outputs)} and no messages. Name its keys in the signature."
        )
    last = state["messages"][-1]
    return state.get("structured_response") or (last["content"] if isinstance(last, dict) else _unwrapped(last))


def _unwrapped(value: Any) -> Any:
    from langchain_core.messages import BaseMessage

    return str(value.text) if isinstance(value, BaseMessage) else value


def _owner(prompts: Mapping[str, str], messages: list[dict[str, Any]], node: str) -> str:
    """Name the prompt that a request holds. Of several, prefer the earliest, the longest, then the node's namesake."""
    texts = [str(message["content"]) for message in messages]
    parts = {key: longest_fixed_part(text) for key, text in prompts.items()}
    places = {
        key: next((n for n, text in enumerate(texts) if part in text), None) for key, part in parts.items() if part
    }
    found = [(place, -len(parts[key]), node not in key, key) for key, place in places.items() if place is not None]
    return min(found)[-1] if found else node


def _handler(recorder: Recorder, prompts: Mapping[str, str]) -> Any:
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.messages import convert_to_openai_messages

    calls: dict[Any, ModelCall] = {}

    class Handler(BaseCallbackHandler):
        raise_error = True

        def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: Any, **about: Any) -> None:
            sent, facts = convert_to_openai_messages(messages[0]), about.get("metadata") or {}
            agent = _owner(prompts, sent, facts.get("lc_agent_name") or facts.get("langgraph_node", "model"))
            calls[run_id] = recorder.begin(agent, sent, facts.get("ls_model_name", ""))

        def on_llm_end(self, response: Any, *, run_id: Any, **about: Any) -> None:
            if call := calls.pop(run_id, None):
                reply = response.generations[0][0].message
                usage = reply.usage_metadata or {}
                call.end(convert_to_openai_messages(reply), usage.get("input_tokens"), usage.get("output_tokens"))

        def on_llm_error(self, error: BaseException, *, run_id: Any, **about: Any) -> None:
            if call := calls.pop(run_id, None):
                call.fail(error)

        def on_tool_end(self, output: Any, **about: Any) -> None:
            if key := getattr(output, "tool_call_id", None):
                recorder.turns.tool_result(key, str(output.text))

    return Handler()
