"""The descriptions of API-Bank's APIs.

The true ones are in the APIs' classes, which a copy of the data may lack. Recorded searches repeat some of them.
The table `all_apis.csv` has the rest, but from a draft whose parameters often differ from those that are called.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from hmaw._util.files import read_bytes
from hmaw._util.text import to_text
from hmaw.evals.data.readers import SIZE_LIMIT, Record, read_records

SEARCH = "ToolSearcher"
_SEARCH = {"name": SEARCH, "description": "Find the API for a job.", "input_parameters": {"keywords": {"type": "str"}}}


def describe_apis(root: Path, calls: Iterable[Record]) -> dict[str, str]:
    """One line of JSON for each API that `calls` name, from the best source there is under `root`."""
    known = {SEARCH: _SEARCH}
    for table in root.glob("data/all_apis.csv"):
        known |= {row["类名"]: _attributes(row["api_info"]) for row in read_records(table)}
    used: dict[str, dict[str, None]] = defaultdict(dict, {SEARCH: {}})
    for call in calls:
        used[call["api_name"]] |= dict.fromkeys(call["input"])
        known |= {api["name"]: api for api in found_by(call)}
    known |= dict(_classes(root))
    return {name: _line(name, known.get(name, {}), list(parameters)) for name, parameters in used.items()}


def found_by(call: Record) -> list[Record]:
    """The APIs that a recorded call found, if it was a search. The last is the one that was sought."""
    output = call["output"] if call["api_name"] == SEARCH else []
    found = output if isinstance(output, list) else [output]
    return [api for api in found if isinstance(api, dict) and "name" in api]


def _line(name: str, api: Record, used: list[str]) -> str:
    description, parameters = api.get("description", ""), api.get("input_parameters", {})
    if not set(used) <= set(parameters):  # A draft. Only the names that calls use can be relied on.
        description, parameters = "", {key: parameters.get(key, {}) for key in used}
    return to_text({"name": name, "description": description, "parameters": parameters})


def _classes(root: Path) -> Iterator[tuple[str, Record]]:
    for path in sorted(root.glob("apis/*.py")):
        for node in _statements(read_bytes(path, SIZE_LIMIT)):
            if isinstance(node, ast.ClassDef):
                yield node.name, _attributes(node.body)


def _attributes(code: str | list[ast.stmt]) -> Record:
    """The literal values that some Python assigns to names. It is read, not run."""
    values: dict[str, Any] = {}
    for node in _statements(code) if isinstance(code, str) else code:
        if isinstance(node, ast.Assign):
            with suppress(TypeError, ValueError):
                values[ast.unparse(node.targets[0])] = ast.literal_eval(node.value)
    return values


def _statements(code: str | bytes) -> list[ast.stmt]:
    try:
        return ast.parse(code).body
    except (SyntaxError, ValueError):
        return []
