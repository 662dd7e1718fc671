"""Fit an output's JSON schema to what a provider can decode against. The reply is validated in full all the same."""

from collections.abc import Iterator
from typing import Any

from hmaw.models.route import Route

Schema = dict[str, Any]

JSON_MODE = {"type": "json_object"}

_NAMED = ("properties", "$defs", "definitions", "patternProperties")
_NESTED = ("items", "prefixItems", "anyOf", "oneOf", "allOf", "additionalProperties")
_TYPED = ("type", "$ref", "anyOf", "oneOf", "allOf", "enum", "const")


def fitted(response_format: dict[str, Any], route: Route) -> dict[str, Any] | None:
    """`response_format`, or JSON mode where a strict schema cannot express it, or nothing where there is neither."""
    schema = response_format.get("schema")
    if schema is None or (response_format.get("strict") and not is_closed(schema)):
        return JSON_MODE if route.rules.has_json_mode else None
    refused = route.rules.refused_keywords
    return response_format | {"schema": _without(schema, refused)} if refused else response_format


def is_closed(schema: Schema) -> bool:
    """Whether every value in it has a type, and every object a list of keys. A `dict` or an `Any` has not."""
    is_mapping = schema.get("type") == "object" and not schema.get("properties")
    is_any = not any(keyword in schema for keyword in _TYPED)
    return not (is_mapping or is_any or schema.get("additionalProperties")) and all(map(is_closed, _parts(schema)))


def _parts(schema: Schema) -> Iterator[Schema]:
    for keyword, value in schema.items():
        if keyword in _NAMED:
            yield from value.values()
        elif keyword in _NESTED:
            yield from (part for part in (value if isinstance(value, list) else [value]) if isinstance(part, dict))


def _without(schema: Any, refused: frozenset[str]) -> Any:
    """`schema` with the `refused` keywords moved into its descriptions, where the model can still read them."""
    if isinstance(schema, list):
        return [_without(part, refused) for part in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {keyword: value for keyword, value in schema.items() if keyword not in refused}
    for keyword, value in kept.items():
        if keyword in _NAMED:
            kept[keyword] = {name: _without(part, refused) for name, part in value.items()}
        elif keyword in _NESTED:
            kept[keyword] = _without(value, refused)
    if bounds := ", ".join(f"{keyword}: {value}" for keyword, value in schema.items() if keyword in refused):
        kept["description"] = f"{kept.get('description', '')} ({bounds})".strip()
    return kept
