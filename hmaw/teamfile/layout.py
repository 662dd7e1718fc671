"""Lay out a team file's text for `git diff`: each line of a prompt is a line of the file, and bulk comes last."""

import json
from typing import Any

from hmaw.teamfile.schema import TEXT_KEYS

_POOL_BULK = ("examples", "sources", "vectors")
# For the sections that people do not read: how many levels of nesting get lines of their own.
_LEVELS = {"origin": 1, "code": 1, "additions": 1, "rows": 2, "pools": 2}


def laid_out(document: dict[str, Any]) -> str:
    """Return the text of a `TeamFile`'s data. This modifies `document`."""
    pools = {}
    for name, record in _prompts_in(document):
        for key in TEXT_KEYS:
            if key in record and (key == "instructions" or "\n" in record[key]):
                # With an empty last item, adding or deleting a last line moves no comma.
                record[key] = [*record[key].split("\n"), ""] if record[key] else [""]
        if "pool" in record:
            pools[name] = {key: record["pool"].pop(key) for key in _POOL_BULK}
    sections = document | ({"pools": pools} if pools else {})
    lines = [f'  "{key}": {_section(key, value)}' for key, value in sections.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def gathered(document: dict[str, Any]) -> dict[str, Any]:
    """Undo `laid_out`, in place. Whatever has another shape is left for the schema to judge."""
    pools = document.pop("pools", None)
    for name, record in _prompts_in(document):
        for key in TEXT_KEYS:
            lines = record.get(key)
            if isinstance(lines, list) and all(isinstance(line, str) for line in lines):
                record[key] = "\n".join(lines).removesuffix("\n")
        if isinstance(record.get("pool"), dict) and isinstance(pools, dict) and isinstance(pools.get(name), dict):
            record["pool"] |= pools[name]
    return document


def _prompts_in(document: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    sections = [each for key in ("agents", "predictors") if isinstance(each := document.get(key), dict)]
    return [(name, record) for section in sections for name, record in section.items() if isinstance(record, dict)]


def _section(key: str, value: Any) -> str:
    if key not in _LEVELS:
        return json.dumps(value, indent=2, ensure_ascii=False).replace("\n", "\n  ")
    return _compact(value, _LEVELS[key], "  ")


def _compact(value: Any, levels: int, margin: str) -> str:
    inner = f"{margin}  "
    if levels and value and isinstance(value, dict):
        pairs = [(json.dumps(key, ensure_ascii=False), item) for key, item in value.items()]
        lines = [f"{inner}{key}: {_compact(item, levels - 1, inner)}" for key, item in pairs]
        return "{\n" + ",\n".join(lines) + f"\n{margin}}}"
    if levels and value and isinstance(value, list):
        lines = [inner + json.dumps(item, ensure_ascii=False) for item in value]
        return "[\n" + ",\n".join(lines) + f"\n{margin}]"
    return json.dumps(value, ensure_ascii=False)
