"""Fit an output's JSON schema to what a provider can decode against. The reply is validated in full all the same."""

import re
from collections.abc import Iterator
from typing import Any

from hmaw.models.apis.providers import SchemaRules
from hmaw.models.fitting.route import Route

Schema = dict[str, Any]

JSON_MODE = {"type": "json_object"}

_NAMED = ("properties", "$defs", "definitions", "patternProperties")
_NESTED = ("items", "prefixItems", "anyOf", "oneOf", "allOf", "additionalProperties")
_TYPED = ("type", "$ref", "anyOf", "oneOf", "allOf", "enum", "const")
_LOOKAROUND = re.compile(r"\(\?<?[=!]")  # Pydantic puts one in the pattern of every Decimal.


def fitted(response_format: dict[str, Any], route: Route) -> dict[str, Any] | None:
    """Fit `response_format` to the provider. Where no strict schema will do, return JSON mode or else None."""
    schema, rules = response_format.get("schema"), route.rules.schema_rules
    if schema is not None and rules:
        schema = _within(schema, rules, keeps_choices=_count_choices(schema) <= rules.most_choices)
    if schema is None or (response_format.get("strict") and not is_closed(schema)):
        return JSON_MODE if route.rules.has_json_mode else None
    return response_format | {"schema": schema}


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


def _count_choices(schema: Schema) -> int:
    return len(schema.get("enum", ())) + sum(map(_count_choices, _parts(schema)))


def _within(schema: Any, rules: SchemaRules, *, keeps_choices: bool) -> Any:
    """Loosen `schema` to what `rules` allow. The bounds that they refuse move into its descriptions."""
    if isinstance(schema, list):
        return [_within(part, rules, keeps_choices=keeps_choices) for part in schema]
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:  # Nothing may stand beside it. The prompt has the description.
        return {keyword: schema[keyword] for keyword in ("$ref", "$defs") if keyword in schema}
    bounds = {keyword: value for keyword, value in schema.items() if _is_refused(keyword, value, rules)}
    kept = {keyword: value for keyword, value in _in_plain_terms(schema).items() if keyword not in bounds}
    characters = "".join(map(str, [*kept.get("enum", ()), kept.get("const")]))
    if not keeps_choices or rules.refused_in_choices.intersection(characters):  # The prompt lists them.
        kept.pop("enum", None)
        kept.pop("const", None)
    for keyword, value in kept.items():
        if keyword in _NAMED:
            kept[keyword] = {name: _within(part, rules, keeps_choices=keeps_choices) for name, part in value.items()}
        elif keyword in _NESTED:
            kept[keyword] = _within(value, rules, keeps_choices=keeps_choices)
    if bounds:
        stated = ", ".join(f"{keyword}: {value}" for keyword, value in bounds.items())
        kept["description"] = f"{kept.get('description', '')} ({stated})".strip()
    return kept


def _is_refused(keyword: str, value: Any, rules: SchemaRules) -> bool:
    if keyword == "format":
        return value not in rules.formats
    if keyword == "pattern":
        return bool(_LOOKAROUND.search(value))
    return keyword in rules.refused_keywords


def _in_plain_terms(schema: Schema) -> Schema:
    """Write a tagged union as a plain one, and a tuple as a list of any of its types."""
    plain = {keyword: value for keyword, value in schema.items() if keyword != "discriminator"}
    if "oneOf" in plain:
        plain["anyOf"] = plain.pop("oneOf")
    if items := plain.pop("prefixItems", None):
        plain["items"] = items[0] if items.count(items[0]) == len(items) else {"anyOf": items}
    return plain
