"""Turn any form of chat into OpenAI's messages, and refuse by name what is not understood.

The forms are OpenAI's Chat Completions and Responses, Anthropic's, Gemini's, Bedrock's, LangChain's and ShareGPT's.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from hmaw._util.text import clip, to_text
from hmaw.errors import InputError

ChatMessage = dict[str, Any]

_CALL = "call"  # The role of an item that is one of the assistant's tool calls.
_SPELLINGS = {
    "system": ("system", "developer"),
    "user": ("user", "human", "prompter"),
    "assistant": ("assistant", "ai", "gpt", "chatgpt", "bot", "model"),
    "tool": ("tool", "function", "observation", "ipython", "tool_response", "function_response"),
    _CALL: ("function_call", "tool_call"),
}
_ROLES = {spelling: role for role, spellings in _SPELLINGS.items() for spelling in spellings}
_CONTENTS = ("content", "value", "text", "parts", "refusal")
_CALLS = ("tool_calls", "function_call")
# The kinds of a message's parts, in lower case and without punctuation.
_TEXTS = ("text", "inputtext", "outputtext", "refusal", "json")
_IMAGES = ("imageurl", "inputimage", "image", "inlinedata")
_CALL_PARTS = ("tooluse", "toolcall", "functioncall")
_RESULT_PARTS = ("toolresult", "functionresponse", "functioncalloutput", "toolcallresponse")
_UNSAID = ("thinking", "redactedthinking", "reasoning", "reasoningcontent", "thoughtsignature", "cachepoint")
_AS_GIVEN = ("file", "inputaudio")
_KINDS = (*_TEXTS, *_IMAGES, *_CALL_PARTS, *_RESULT_PARTS, *_UNSAID)
_IMAGE_URL = re.compile(r"data:image/[\w.+-]+;base64,.|https?://.")


def is_chat(value: Any) -> bool:
    """Whether `value` is meant as a conversation, or as one message of it. `messages_in` may still refuse it."""
    if not isinstance(value, list | tuple | Mapping):
        return False
    roles = [_role_of(item) for item in _items_in(value) if item.keys() & {*_CONTENTS, *_CALLS}]
    return "user" in roles or "assistant" in roles


def messages_in(value: Any) -> list[ChatMessage]:
    """Convert a conversation. Each tool call has an id, and a message keeps any keys that a log has added to it."""
    chat = _Chat()
    for item in _items_in(value):
        chat.add(item)
    return chat.messages


def tools_in(definitions: Any) -> list[ChatMessage]:
    """Convert tools' definitions to those of Chat Completions."""
    if not (isinstance(definitions, list) and all(isinstance(each, Mapping) for each in definitions)):
        raise InputError(f"Tools are a list of definitions; got {_shown(definitions)}.")
    return [dict(each) if "function" in each or "name" not in each else _tool(each) for each in definitions]


def image_url(part: Mapping[str, Any]) -> str:
    """Return an image's web address or data URL. Refuse any other, such as a file's. hmaw fetches none."""
    image = _first(part, "image_url", "image", "inline_data", "inlineData") or part
    if isinstance(image, Mapping):
        source = image["source"] if isinstance(image.get("source"), Mapping) else image
        kind = _first(source, "media_type", "mime_type", "mimeType") or f"image/{image.get('format')}"
        data = _first(source, "data", "bytes", "base64")
        is_bare = isinstance(data, str) and not data.startswith("data:")
        image = f"data:{kind};base64,{data}" if is_bare else data or source.get("url")
    if not (isinstance(image, str) and _IMAGE_URL.match(image)):
        raise InputError("An image's url must be an http(s) address, or data:image/...;base64.")
    return image


class _Chat:
    """Collects messages, and pairs each tool's result that has no id with the first call that awaits one."""

    def __init__(self) -> None:
        self.messages: list[ChatMessage] = []
        self._awaited: list[str] = []
        self._calls = 0

    def add(self, item: ChatMessage) -> None:
        role, content = _role_of(item), _first(item, *_CONTENTS)
        if role == _CALL:
            return self._add_calls(item if "name" in item else _decoded(content))
        if role is None and _kind_of(item) in _RESULT_PARTS:
            return self._add_result(item)
        if role is None and _kind_of(item) in _UNSAID:
            return None
        if role is None:
            raise InputError(_why_unknown(item))
        holds_results = isinstance(content, list) and any(_kind_of(part) in _RESULT_PARTS for part in content)
        if role == "tool" and not holds_results:
            return self._add_result(item)
        return self._add_message(item, role, content)

    def _add_message(self, item: ChatMessage, role: str, content: Any) -> None:
        given = content if isinstance(content, list) else [content] if _is_part(content) else None
        parts, calls, results = _sorted_parts(given or [])
        for result in results:
            self._add_result(result)
        if results and not parts:
            return
        said = (parts or None) if given is not None else None if content is None else to_text(content)
        extras = {key: value for key, value in item.items() if key not in (*_CONTENTS, *_CALLS)}
        self.messages.append(extras | {"role": role, "content": said})
        # LangChain keeps a provider's own record of the calls beside its own.
        kept = item["additional_kwargs"] if isinstance(item.get("additional_kwargs"), Mapping) else {}
        if called := item.get("tool_calls") or item.get("function_call") or calls or _first(kept, *_CALLS):
            self._add_calls(_decoded(called))

    def _add_calls(self, given: Any) -> None:
        if not self.messages or self.messages[-1]["role"] != "assistant":
            self.messages.append({"role": "assistant", "content": None})
        calls = [self._call(each) for each in (given if isinstance(given, list) else [given])]
        earlier = self.messages[-1].get("tool_calls", [])
        self.messages[-1]["tool_calls"] = [*earlier, *calls]
        self._awaited = [call["id"] for call in (*earlier, *calls)]

    def _call(self, given: Any) -> ChatMessage:
        self._calls += 1
        is_nested = isinstance(given, Mapping) and isinstance(given.get("function"), Mapping)
        function = given["function"] if is_nested else given
        if not (isinstance(function, Mapping) and isinstance(name := _first(function, "name", "toolName"), str)):
            raise InputError(f"A tool call is an object with a name and arguments; got {_shown(given)}.")
        arguments = _first(function, "arguments", "args", "input", "parameters") or {}
        return (dict(given) if is_nested else {}) | {
            "id": str(_first(given, "call_id", "toolUseId", "toolCallId", "id") or f"call_{self._calls}"),
            "type": "function",
            "function": (dict(function) if is_nested else {}) | {"name": name, "arguments": to_text(arguments)},
        }

    def _add_result(self, given: Mapping[str, Any]) -> None:
        said = _first(given, *_CONTENTS, "output", "response", "result")
        is_parts = isinstance(said, list) and all(map(_is_part, said))
        content = _sorted_parts(said)[0] if is_parts and said else "" if said is None else to_text(said)
        key = _first(given, "tool_call_id", "tool_use_id", "call_id", "toolUseId", "toolCallId")
        key = key or next(iter(self._awaited), None)
        if key in self._awaited:
            self._awaited.remove(key)
        self.messages.append({"role": "tool", "content": content} | ({"tool_call_id": str(key)} if key else {}))


def _items_in(value: Any) -> list[ChatMessage]:
    """List the conversation's items as dictionaries. Anything that is no message goes under the key `item`."""
    if isinstance(value, Mapping):
        value = value["messages"] if isinstance(value.get("messages"), list) else [value]
    return [item for given in (value if isinstance(value, list | tuple) else [value]) for item in _unwrapped(given)]


def _unwrapped(given: Any) -> list[ChatMessage]:
    given = given.model_dump() if hasattr(given, "model_dump") and not isinstance(given, type) else given
    if isinstance(given, list | tuple) and len(given) == 2 and str(given[0]) in _ROLES:  # ("human", "Hi.")
        return [{"role": given[0], "content": given[1]}]
    if not isinstance(given, Mapping):
        return [{"item": given}]
    item = {str(key).lower(): value for key, value in given.items() if value is not None or key == "content"}
    if (
        isinstance(item.get("kwargs"), Mapping) and isinstance(item.get("id"), list) and item["id"]
    ):  # LangChain's dumps.
        return [{"type": item["id"][-1], **item["kwargs"]}]
    if isinstance(item.get("data"), Mapping) and "type" in item:  # Its messages_to_dict.
        return [{"type": item["type"], **item["data"]}]
    if len(item) == 2 and sorted(_ROLES.get(key, key) for key in item) == ["assistant", "user"]:  # An exchange.
        return [{"role": key, "content": item[key]} for key in sorted(item, key=lambda key: _ROLES[key] != "user")]
    return [item]


def _role_of(item: ChatMessage) -> str | None:
    named = _first(item, "role", "from")
    if named is None and (item.keys() & {"content", "arguments"}):  # LangChain's, or a call of Responses.
        named = re.sub("Message(Chunk)?$", "", str(item.get("type")))
    return _ROLES.get(str(named).strip().lower())


def _why_unknown(item: ChatMessage) -> str:
    if (named := _first(item, "role", "from", "type")) is None:
        return f"A message is an object with a role and content; got {_shown(item.get('item', item))}."
    return f"hmaw does not know the role or type {_shown(named)}. A message is from system, user, assistant or tool."


def _sorted_parts(given: list[Any]) -> tuple[list[ChatMessage], list[Any], list[Any]]:
    """Sort a message's parts into content, tool calls and tool results."""
    said, calls, results = list[ChatMessage](), list[Any](), list[Any]()
    for part in given:
        kind = _kind_of(part)
        if not isinstance(part, Mapping):
            said.append({"type": "text", "text": to_text(part)})
        elif kind in _UNSAID or part.get("thought") is True:
            continue
        elif kind in _CALL_PARTS or kind in _RESULT_PARTS:
            inner = next((value for key, value in part.items() if _plain(key) == kind), part)
            (calls if kind in _CALL_PARTS else results).append(inner)
        elif kind in _IMAGES:
            settings = part["image_url"] if isinstance(part.get("image_url"), Mapping) else {}
            said.append({"type": "image_url", "image_url": {**settings, "url": image_url(part)}})
        elif kind in _AS_GIVEN:
            said.append(dict(part))
        elif kind in _TEXTS or isinstance(part.get("text"), str):
            said.append({"type": "text", "text": to_text(_first(part, "text", "refusal", "content", "json") or "")})
        else:
            name = part.get("type") or ", ".join(map(str, part))
            raise InputError(f"hmaw cannot send a message's part of the type {_shown(name)}. Take it out.")
    return said, calls, results


def _kind_of(part: Any) -> str | None:
    """Return a part's `type`, or else the key that holds its content, as in Gemini's and Bedrock's forms."""
    if not isinstance(part, Mapping):
        return None
    keys = {_plain(key) for key, value in part.items() if value is not None}
    return _plain(part["type"]) if part.get("type") else next((kind for kind in _KINDS if kind in keys), None)


def _is_part(value: Any) -> bool:
    """Whether it is a part of a message, and not data that happens to have a key such as `text`."""
    return _kind_of(value) in _KINDS and ("type" in value or len(value) == 1)


def _tool(given: Mapping[str, Any]) -> ChatMessage:
    parameters = _first(given, "parameters", "input_schema") or {"type": "object", "properties": {}}
    described = {"description": given["description"]} if given.get("description") else {}
    return {"type": "function", "function": {"name": given["name"], **described, "parameters": parameters}}


def _decoded(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def _first(given: Mapping[str, Any], *keys: str) -> Any:
    return next((given[key] for key in keys if given.get(key) is not None), None)


def _plain(name: Any) -> str:
    return re.sub("[-_]", "", str(name).lower())


def _shown(value: Any) -> str:
    return repr(clip(to_text(value), 60))
