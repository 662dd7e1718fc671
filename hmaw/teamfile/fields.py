"""Signatures and their values as data.

DSPy's own parser imports the modules that a signature names, so files do not use it."""

import ast
import datetime
import decimal
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, Union, get_args, get_origin

import dspy
from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from hmaw._dspy import PYDANTIC_CONSTRAINT_MAP
from hmaw._util.text import to_json
from hmaw.chat.conversation import Conversation
from hmaw.errors import InputError
from hmaw.signatures import Signature, as_signature, description_of, extras_of, instructions_of
from hmaw.teamfile.schema import FieldRecord, SignatureRecord

_CONTAINERS: dict[str, Any] = {kind.__name__: kind for kind in (dict, frozenset, list, set, tuple)}
_PLAIN: dict[str, Any] = {
    **_CONTAINERS,
    **{kind.__name__: kind for kind in (bool, float, int, str, datetime.date, datetime.datetime, decimal.Decimal)},
    **{f"dspy.{name}": getattr(dspy, name) for name in ("Audio", "Code", "File", "History", "Image", "Reasoning")},
    "hmaw.Conversation": Conversation,
    "None": type(None),
    "Any": Any,
    "...": ...,
}
_CONSTRAINTS = (*PYDANTIC_CONSTRAINT_MAP, "pattern")


def write_signature(signature: Signature, name_class: Callable[[type], str]) -> SignatureRecord:
    inputs, outputs = (
        {name: _write_field(name, field, name_class) for name, field in fields.items()}
        for fields in (signature.input_fields, signature.output_fields)
    )
    return SignatureRecord(task=instructions_of(signature) or None, inputs=inputs, outputs=outputs)


def read_signature(record: SignatureRecord, find_class: Callable[[str], type]) -> Signature:
    fields = {}
    for make, records in ((dspy.InputField, record.inputs), (dspy.OutputField, record.outputs)):
        for name, field in records.items():
            options = {key: value for key, value in (field.options or {}).items() if key in ("default", *_CONSTRAINTS)}
            described = {"desc": field.description} if field.description else {}
            if not name.isidentifier() or name.startswith("_"):
                raise ValueError(f"{name!r} is not a field's name")
            fields[name] = (_read_type(field.type, find_class), make(**described, **options))
    return dspy.Signature(fields, record.task)


def parse_signature(text: str, classes: Mapping[str, type]) -> Signature:
    """Parse a signature that a person wrote, after checking that it names no module."""
    types = {name: kind for name, kind in _PLAIN.items() if name.isidentifier()} | dict(classes)
    try:
        inputs, outputs = (ast.parse(f"def f({side}): pass") for side in text.split("->"))
    except (RecursionError, SyntaxError, ValueError):
        raise InputError(f"{text!r} is not a signature. Write one like 'question -> answer: int'.") from None
    for node in (*ast.walk(inputs), *ast.walk(outputs)):
        name = ast.unparse(node) if isinstance(node, ast.Name | ast.Attribute | ast.Call) else None
        if name not in (None, *_PLAIN, *types, "dspy", "Literal", "Optional", "Union"):
            raise InputError(
                f"the type {name} is not known. Use str, int, float, bool, list, dict or Literal['a', 'b']."
            )
    return as_signature(dspy.Signature(text, custom_types={"dspy": dspy, **types}))


def write_value(value: Any) -> Any:
    """Convert a demonstration's value to JSON. An image or a file is kept as its fields, not as prompt markup."""
    if isinstance(value, list | tuple):
        return [write_value(item) for item in value]
    return to_json(vars(value) if isinstance(value, dspy.Type) else value)


def read_value(value: Any, field: FieldInfo) -> Any:
    """Convert a demonstration's value to its field's type, unless that would change how it is written."""
    try:
        typed = TypeAdapter(field.annotation or str).validate_python(value)
    except ValidationError:
        return value
    return typed if repr(write_value(typed)) == repr(value) else value


def write_demos(demos: Iterable[dspy.Example], fields: Mapping[str, FieldInfo]) -> list[dict[str, Any]]:
    return [{name: write_value(demo[name]) for name in fields if name in demo} for demo in demos]


def read_demos(records: Iterable[Mapping[str, Any]], fields: Mapping[str, FieldInfo]) -> list[dspy.Example]:
    return [dspy.Example({name: read_value(value, fields[name]) for name, value in demo.items()}) for demo in records]


def _write_field(name: str, field: FieldInfo, name_class: Callable[[type], str]) -> FieldRecord:
    options = {key: getattr(rule, key) for rule in field.metadata for key in _CONSTRAINTS if hasattr(rule, key)}
    # DSPy words constraints in the order in which they were given, so that order is part of the prompt.
    wording = extras_of(field).get("constraints", "")
    options = dict(sorted(options.items(), key=lambda option: wording.find(PYDANTIC_CONSTRAINT_MAP.get(option[0], ""))))
    if not field.is_required():
        options["default"] = field.get_default(call_default_factory=True)
    return FieldRecord(
        type=_write_type(field.annotation, name_class),
        description=description_of(name, field) or None,
        options=to_json(options) or None,
    )


def _write_type(kind: Any, name_class: Callable[[type], str]) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if plain := [name for name, known in _PLAIN.items() if known is kind]:
        return plain[0]
    if origin is Literal and all(type(value) in (bool, float, int, str, type(None)) for value in arguments):
        return {"literal": list(arguments)}
    if origin in (Union, types.UnionType):
        return {"union": [_write_type(argument, name_class) for argument in arguments]}
    if origin in _CONTAINERS.values():
        return {origin.__name__: [_write_type(argument, name_class) for argument in arguments]}
    if origin is None and isinstance(kind, type):
        return {"class": name_class(kind)}
    raise InputError(f"A team file cannot hold the type {kind}. Put it inside a Pydantic model.")


def _read_type(record: Any, find_class: Callable[[str], type]) -> Any:
    if isinstance(record, str):
        return _PLAIN[record]
    ((form, content),) = record.items()
    if form == "class":
        return find_class(content)
    if form == "literal":
        return Literal[tuple(content)]
    arguments = tuple(_read_type(argument, find_class) for argument in content)
    return Union[arguments] if form == "union" else _CONTAINERS[form][arguments]  # noqa: UP007
