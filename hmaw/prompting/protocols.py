"""The forms in which agents write to each other. A protocol never governs the team's answer."""

import json
import re
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import dspy
import pydantic
from pydantic.fields import FieldInfo

from hmaw._util.text import to_text
from hmaw.answers.json_text import unfenced
from hmaw.errors import InputError, check_choice
from hmaw.signatures import typed

PROTOCOLS = ("freeform", "semi-structured", "structured")
TYPES: dict[str, Any] = {"str": str, "int": int, "float": float, "bool": bool, "list[str]": list[str]}

_STANDARD: dict[str, tuple[Any, str]] = {
    "status": (Literal["done", "partial", "blocked"], "done, partial or blocked"),
    "summary": (str, "your main point"),
    "evidence": (str, "what supports it"),
    "confidence": (Annotated[float, pydantic.Field(ge=0, le=1)], "a number from 0 to 1"),
    "next_step": (str, "what should happen next"),
}


class Message(str):
    """What one agent wrote to others, as it was written.

    Attributes:
        protocol: The name of the protocol that it should follow.
        parts: Its validated, typed parts by name. None if it is freeform or malformed.
    """

    protocol = "freeform"
    parts: dict[str, Any] | None = None


class Protocol:
    """A form for messages. Teams also take a protocol by its name alone.

    Args:
        name: "freeform" is prose. "semi-structured" puts a status, a summary, evidence, a confidence and a next step
            between tags. "structured" holds the same in a JSON object.
        **fields: The task's own parts, each a description or a pair: `hops=(int, "the pages read")`. The type may be
            str, int, float, bool or list[str].
    """

    def __init__(self, name: str = "freeform", /, **fields: str | tuple[Any, str]) -> None:
        name = name.replace("_", "-") if isinstance(name, str) else name
        check_choice("protocol", name, PROTOCOLS)
        if fields and name == "freeform":
            raise InputError("A freeform message has no fields. Use the semi-structured or the structured protocol.")
        self.name = name
        self.fields = {key: _field(key, given) for key, given in fields.items()}

    @classmethod
    def of(cls, protocol: "str | Protocol") -> "Protocol":
        return protocol if isinstance(protocol, Protocol) else cls(protocol)

    @property
    def form(self) -> str:
        """The form, described for a model. It is empty for prose."""
        if self.name == "semi-structured":
            return "in these tags: " + " ".join(f"<{key}>{text}</{key}>" for key, (_, text) in self._parts.items())
        if self.name == "structured":
            keys = ", ".join(f"{key} ({text})" for key, (_, text) in self._parts.items())
            return f"as a JSON object with the keys {keys}"
        return ""

    def output(self) -> FieldInfo:
        """Make an output field for a message in this form."""
        return typed(str, dspy.OutputField(**({"desc": self.form} if self.form else {})))

    @cached_property
    def schema(self) -> dict[str, Any] | None:
        """A structured message's JSON schema."""
        return self._model.model_json_schema() | {"additionalProperties": False} if self.name == "structured" else None

    def read(self, text: str) -> Message:
        """Parse `text` as a message. A malformed one has no `parts`, and is passed on as plain text."""
        message = Message(text)
        message.protocol = self.name
        if self.name != "freeform":
            try:
                found = self._tags(text) if self.name == "semi-structured" else json.loads(unfenced(text))
                parts = {key: _tidied(key, found[key], kind) for key, (kind, _) in self._parts.items()}
                message.parts = self._model.model_validate(parts).model_dump(by_alias=True)
            except (LookupError, RecursionError, TypeError, ValueError):
                pass
        return message

    @property
    def _parts(self) -> dict[str, tuple[Any, str]]:
        return _STANDARD | {key: (TYPES[kind], text) for key, (kind, text) in self.fields.items()}

    @cached_property
    def _model(self) -> type[pydantic.BaseModel]:
        # By alias, because a part may be named like one of Pydantic's own attributes.
        parts: dict[str, Any] = {
            f"part_{key}": (kind, pydantic.Field(alias=key)) for key, (kind, _) in self._parts.items()
        }
        return pydantic.create_model("Message", **parts)

    def _tags(self, text: str) -> dict[str, str]:
        rests = {key: text.partition(f"<{key}>")[2].partition(f"</{key}>") for key in self._parts}
        return {key: content.strip() for key, (content, closed, _) in rests.items() if closed}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __repr__(self) -> str:
        return f"Protocol({self.name!r}{''.join(f', {key}={field!r}' for key, field in self.fields.items())})"


def _field(name: str, given: Any) -> tuple[str, str]:
    """Check a message field, and return the name of its type and its description."""
    kind, text = given if isinstance(given, list | tuple) and len(given) == 2 else (str, given)
    known = [label for label, allowed in TYPES.items() if kind in (label, allowed)]
    if not (known and isinstance(text, str)):
        raise InputError(f"The message field {name} must be a description, or one of {', '.join(TYPES)} and one.")
    if name in _STANDARD or not name.isidentifier():
        raise InputError(f"A message field cannot be named {name!r}. Use a word other than {', '.join(_STANDARD)}.")
    return known[0], text


def _tidied(key: str, value: Any, kind: Any) -> Any:
    """Allow for a status in capitals, evidence as a list, and a list written out between tags."""
    if kind == list[str] and isinstance(value, str):
        return json.loads(value) if value.startswith("[") else re.findall(r"[^,;\s][^,;\n]*", value)
    if kind is str and isinstance(value, list):
        return "; ".join(map(to_text, value))
    return value.lower() if key == "status" and isinstance(value, str) else value
