"""The options that name a job's automatic checkpoint."""

from collections.abc import Mapping
from typing import Any

# The first release lacked these. An option that is added later belongs here too.
_LATER_OPTIONS = ("auto", "guidance", "max_words", "locked", "objective", "guard", "keep_identifiers")


def as_first_released(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Spell an optimiser's settings as the first release did, so that a checkpoint of any release is found."""
    named = {name: value for name, value in settings.items() if value or name not in _LATER_OPTIONS}
    defaults = {"confirm_rows": 100 if "guidance" in settings else 400}  # For prompts, and for whole teams.
    if "max_labeled_demos" in settings:
        defaults |= {"patience": 4, "max_labeled_demos": 24}
        named.pop("embedder", None)
    if "minibatch" in settings:
        defaults |= {"minibatch": 3}
    if named.get("margin") is None:
        named.pop("margin", None)
    return named | {name: value for name, value in defaults.items() if named.get(name) is None}
