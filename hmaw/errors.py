"""hmaw's exceptions, and the argument checks that raise them.

A model's own failures stay DSPy's (`dspy.LMError`, `dspy.AdapterParseError`), because stock DSPy tools look for those.
"""

from collections.abc import Collection
from typing import Any


class HmawError(Exception):
    """The base of every error that hmaw raises."""


class InputError(HmawError, ValueError):
    """An argument or a file is wrong. The message names the cause and the remedy."""


class RunError(HmawError, RuntimeError):
    """A run began and could not finish."""


class BudgetExceeded(RunError):
    """The next request would pass `max_calls` or `max_cost`, so it was not sent."""


class OutOfTime(BudgetExceeded):
    """The time allowed has passed."""


class Overdue(RunError):
    """A tool, a metric or a reply passed its deadline, and is no longer waited for."""


class ToolsUnavailable(RunError):
    """No row can use its tools, because their server has gone or their calls cannot be recorded."""


def check_count(name: str, value: Any, least: int = 1, most: int | None = None) -> None:
    """Refuse anything but a whole number in range."""
    is_whole = isinstance(value, int) and not isinstance(value, bool)
    if not (is_whole and least <= value and (most is None or value <= most)):
        allowed = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise InputError(f"{name} must be a whole number {allowed}; got {value!r}.")


def check_positive(name: str, value: object) -> None:
    """Refuse anything but None or a number above 0."""
    if value is not None and (isinstance(value, bool) or not (isinstance(value, int | float) and value > 0)):
        raise InputError(f"{name} must be a number above 0; got {value!r}.")


def check_choice(name: str, value: object, allowed: Collection[str]) -> None:
    """Refuse anything but one of `allowed`."""
    if not isinstance(value, str) or value not in allowed:
        raise InputError(f"{name} must be one of {', '.join(allowed)}; got {value!r}.")
