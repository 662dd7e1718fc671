"""Reading, building and describing DSPy signatures."""

import copy
import enum
import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal, TypeAlias, get_args, get_origin

import dspy
from pydantic import TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_core import PydanticUndefined

from hmaw._dspy import default_instructions
from hmaw.errors import InputError

Signature: TypeAlias = type[dspy.Signature]

# These names are taken: the first by an agent's own arguments, and the second by a result's attributes.
RESERVED_INPUTS = ("briefing", "config", "demos", "lm", "reads", "self", "signature", "writes")
RESERVED_OUTPUTS = ("mean_ranks", "tally", "transcript", "usage")
_GENERIC_OUTPUTS = ("answer", "output", "reply", "response")
_TYPE_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "", dspy.Reasoning: ""}


def as_signature(signature: str | Signature) -> Signature:
    """Parse and check a user's signature."""
    try:
        parsed = dspy.ensure_signature(signature)
        usable = issubclass(parsed, dspy.Signature) and parsed.input_fields and parsed.output_fields
    except (NameError, SyntaxError, TypeError, ValueError) as error:
        raise InputError(
            f"{signature!r} is not a signature: {error}\nWrite one like 'question -> answer' or 'text -> stars: int'."
        ) from error
    if not usable:
        raise InputError(f"A signature needs an input and an output, as 'question -> answer' has; got {signature!r}.")
    for fields, reserved in ((parsed.input_fields, RESERVED_INPUTS), (parsed.output_fields, RESERVED_OUTPUTS)):
        if taken := [name for name in fields if name in reserved]:
            raise InputError(f"The field name {taken[0]!r} is reserved. Give that field another name.")
    return parsed


def build(fields: Mapping[str, FieldInfo], instructions: str = "") -> Signature:
    """Make a signature from copies of `fields`."""
    copies = {name: (field.annotation, _copy_of(field)) for name, field in fields.items()}
    return dspy.Signature(copies, instructions or None)


def _copy_of(field: FieldInfo) -> FieldInfo:
    """Copy a field without Pydantic's link to the one that it was made from. That chain would grow with each edit."""
    earlier = getattr(field, "_original_assignment", None)
    left_out: dict[int, Any] = {id(earlier): PydanticUndefined} if isinstance(earlier, FieldInfo) else {}
    return copy.deepcopy(field, left_out)


def instructions_of(signature: Signature) -> str:
    """Return a signature's instructions, or "" if they are only DSPy's default."""
    return "" if signature.instructions == default_instructions(signature) else signature.instructions


@lru_cache(maxsize=1024)
def composed(signature: Signature, *paragraphs: str) -> Signature:
    """Give `signature` these paragraphs as instructions. It is cached, as making a signature takes milliseconds."""
    return build(signature.fields, "\n\n".join(filter(None, paragraphs)))


@lru_cache(maxsize=1024)
def for_turn(signature: Signature, writes: tuple[str, ...] | None, briefed: bool) -> Signature:
    """Keep only the outputs that a turn `writes`, and add a last input for its briefing if it has one."""
    if writes is None and not briefed:
        return signature
    inputs = signature.input_fields | ({"briefing": dspy.InputField()} if briefed else {})
    outputs = signature.output_fields
    return build(inputs | {name: outputs[name] for name in outputs if name in (*(writes or outputs), "reasoning")})


def unused_name(name: str, *signatures: Signature) -> str:
    """Name a field that a team adds, so that it clashes with none of the user's."""
    while any(name in signature.fields for signature in signatures):
        name = f"team_{name}"
    return name


def typed(kind: Any, field: FieldInfo) -> FieldInfo:
    """Give `field` a type that is known only at run time."""
    field.annotation = kind
    return field


def bind(signature: Signature, values: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
    """Match a call's arguments to the signature's inputs."""
    fields = signature.input_fields
    inputs = dict(zip(fields, values, strict=False)) | named
    missing = [name for name, field in fields.items() if name not in inputs and is_required(field)]
    if missing or inputs.keys() - fields.keys() or len(inputs) != len(values) + len(named):
        given = ", ".join([*(["a value"] * len(values)), *named]) or "none"
        raise InputError(f"Expected the inputs {', '.join(fields)}; got {given}.")
    return inputs


def is_required(field: FieldInfo) -> bool:
    return field.is_required() and type(None) not in get_args(field.annotation)


def choices_of(field: FieldInfo) -> tuple[Any, ...]:
    """Return the values that a Literal or Enum field allows, and none for any other field."""
    if get_origin(field.annotation) is Literal:
        return get_args(field.annotation)
    if isinstance(field.annotation, enum.EnumMeta):
        return tuple(member.value for member in field.annotation.__members__.values())
    return ()


def extras_of(field: FieldInfo) -> dict[str, Any]:
    """Return what DSPy notes on a field, such as its description."""
    return field.json_schema_extra if isinstance(field.json_schema_extra, dict) else {}


def description_of(name: str, field: FieldInfo) -> str:
    """Return a field's description, or "" if it is only DSPy's default."""
    description = extras_of(field).get("desc", "")
    return "" if description == f"${{{name}}}" else description


def describe(name: str, field: FieldInfo) -> str:
    """Describe an output field for a model: "stars (a whole number): How good the film is"."""
    if choices := choices_of(field):
        kind = f"one of: {', '.join(map(str, choices))}"
    elif field.annotation in _TYPE_WORDS:
        kind = _TYPE_WORDS[field.annotation]
    else:
        kind = f"JSON schema: {json.dumps(TypeAdapter(field.annotation or str).json_schema(), ensure_ascii=False)}"
    kind = "; ".join(filter(None, [kind, extras_of(field).get("constraints")]))
    description = description_of(name, field)
    return name + (f" ({kind})" if kind else "") + (f": {description}" if description else "")


def describe_outputs(signature: Signature) -> str:
    """Describe a signature's outputs for a model. Return "" for a lone generic one, such as `answer`."""
    wanted = "; ".join(describe(name, field) for name, field in signature.output_fields.items())
    return "" if wanted in _GENERIC_OUTPUTS else wanted
