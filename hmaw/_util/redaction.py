"""Keep keys out of messages and files."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

_SECRET = re.compile(r"(^|_)(api_?key|access_key|secret|token|headers|credentials?|password)$", re.IGNORECASE)
_SHORTEST = 6  # A shorter value is a placeholder, and would be found in ordinary words.


def is_secret(name: str) -> bool:
    """Whether a setting or a variable of this name holds a key."""
    return bool(_SECRET.search(name))


def without_secrets(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value for name, value in settings.items() if not (is_secret(name) and isinstance(value, str | Mapping))
    }


def redact(text: str, settings: Iterable[tuple[str, Any]] = ()) -> str:
    """Remove from `text` the keys in the environment and in `settings`. Some servers quote a key that they reject."""
    keys = [(f"${name}", value) for name, value in os.environ.items() if name.endswith("_KEY") or is_secret(name)]
    for name, value in settings:
        values = value.values() if isinstance(value, Mapping) else [value]
        keys += [(f"[{name}]", each) for each in values if is_secret(name) and isinstance(each, str)]
    for label, value in keys:
        for part in value.split():
            text = text.replace(part, label) if len(part) >= _SHORTEST and part != "Bearer" else text
    return text
