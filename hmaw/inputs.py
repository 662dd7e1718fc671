"""A team's inputs from outside Python: as one text, or as JSON data to check."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

import pydantic
from pydantic.fields import FieldInfo

from hmaw.errors import InputError
from hmaw.signatures import Signature, description_of, is_required


def from_text(query: str, fields: Mapping[str, FieldInfo]) -> dict[str, Any]:
    """Read a team's inputs from one text. It must be a JSON object if several inputs are required."""
    required = [name for name, field in fields.items() if is_required(field)]
    try:
        data = json.loads(query)
    except (ValueError, RecursionError):
        data = query
    if len(fields) > 1 and isinstance(data, dict) and (len(required) > 1 or required[:1] == [] or required[0] in data):
        return data
    if len(required) > 1:
        example = json.dumps(dict.fromkeys(fields, "..."))
        raise InputError(f"This team has several inputs, so the query must be a JSON object: {example}")
    name = [*required, *fields][0]
    try:
        return {name: pydantic.TypeAdapter(fields[name].annotation or str).validate_python(query)}
    except pydantic.ValidationError:
        return {name: data}


def model_of(name: str, fields: Mapping[str, FieldInfo]) -> type[pydantic.BaseModel]:
    """Make a Pydantic model of a signature's fields. It uses aliases, since a name may clash with Pydantic's."""
    columns: dict[str, Any] = {}
    for key, field in fields.items():
        kind = Annotated[(field.annotation, *field.metadata)] if field.metadata else field.annotation
        default = ... if is_required(field) else None
        about = description_of(key, field) or None
        columns[f"field_{key}"] = kind, pydantic.Field(default, alias=key, title=key, description=about)
    # A length, even 0, makes Pydantic refuse half of a character, which JSON can hold and no model takes.
    return pydantic.create_model(name, __config__=pydantic.ConfigDict(extra="forbid", str_min_length=0), **columns)


def values_in(inputs: pydantic.BaseModel) -> dict[str, Any]:
    """Return the values that were given to a model from `model_of`, by their fields' names."""
    return {name.removeprefix("field_"): value for name, value in inputs if name in inputs.model_fields_set}


class Inputs:
    """Checks data against a signature's inputs, and gives it their types."""

    def __init__(self, signature: Signature) -> None:
        self.model = model_of("Inputs", signature.input_fields)

    def checked(self, data: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return values_in(self.model.model_validate(data))
        except pydantic.ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(map(str, problem["loc"]))
            raise InputError(f"The input {place} is wrong: {problem['msg'].lower()}.") from None
