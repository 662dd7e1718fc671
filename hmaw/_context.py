"""Values that hmaw passes down a call without arguments. Each key is declared by the file that owns it.

The values live in DSPy's settings rather than in context variables, because only those follow work into
`dspy.Parallel`'s threads.
"""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import dspy

T = TypeVar("T")


@dataclass(frozen=True)
class Key(Generic[T]):
    """One typed value in DSPy's settings."""

    name: str
    default: T

    def get(self) -> T:
        return dspy.settings.get(self.name, self.default)

    def set(self, value: T, **settings: Any) -> AbstractContextManager[None]:
        """Hold `value`, and any of DSPy's own `settings`, for the length of a `with` block."""
        return dspy.context(**{self.name: value}, **settings)
