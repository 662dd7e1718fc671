"""Show a multiple-choice question's options in another order, and map the answer back."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

from hmaw._util.text import normalise, to_text
from hmaw.answers import letter_of

_INPUTS = ("options", "choices")
_LINE = re.compile(r"^([ \t]*\(?([A-Z])[).:][ \t]+)(\S.*)$", re.MULTILINE)
_LEADING = re.compile(r"\(?([A-Za-z])[).:]\s+(.+)", re.DOTALL)
# An option such as "all of the above" means something else once it is moved.
_POSITIONAL = re.compile(r"(?i:\b(?:of the|the) above\b)|^(?i:both )?\(?[A-E]\)? (?:and|or) \(?[A-E]\)?\.?$")


@dataclass(frozen=True)
class Choices:
    """A query's options.

    Attributes:
        labels: What the options are called, in order.
        texts: The options, in order.
        query_with: The query, with other texts under the same labels.
    """

    labels: Sequence[str]
    texts: Sequence[Any]
    query_with: Callable[[Sequence[Any]], dict[str, Any]]

    @classmethod
    def find(cls, query: dict[str, Any]) -> "Choices | None":
        """Find movable options: in an input named options or choices, or in lines that begin "A.", "B." and so on."""
        found = [cls._in(query, name) for name in sorted(query, key=lambda name: name not in _INPUTS)]
        choices = next(filter(None, found), None)
        if choices is None or len(choices.texts) < 2 or any(_POSITIONAL.search(to_text(t)) for t in choices.texts):
            return None
        return choices

    @classmethod
    def _in(cls, query: dict[str, Any], name: str) -> "Choices | None":
        value = query[name]
        if name in _INPUTS and isinstance(value, Mapping):
            labels = list(value)
            return cls(
                labels, list(value.values()), lambda texts: query | {name: dict(zip(labels, texts, strict=True))}
            )
        if name in _INPUTS and isinstance(value, list | tuple) and len(value) <= len(ascii_uppercase):
            return cls(ascii_uppercase[: len(value)], value, lambda texts: query | {name: list(texts)})
        lines = _LINE.findall(value) if isinstance(value, str) else []
        if not lines or "".join(letter for _, letter, _ in lines) != ascii_uppercase[: len(lines)]:
            return None

        def rewritten(texts: Sequence[str]) -> dict[str, Any]:
            return query | {name: _LINE.sub(lambda line: line[1] + texts[ascii_uppercase.index(line[2])], value)}

        return cls(ascii_uppercase[: len(lines)], [text for *_, text in lines], rewritten)

    def shown(self, order: Sequence[int]) -> dict[str, Any]:
        return self.query_with([self.texts[place] for place in order])

    def original(self, answer: Any, order: Sequence[int]) -> Any:
        """Map an answer to `shown(order)` back to the query's own order. An option's text needs no change."""
        labels = [normalise(label) for label in self.labels]
        leading = _LEADING.fullmatch(answer.strip()) if isinstance(answer, str) else None
        is_text = normalise(answer) in map(normalise, self.texts) and normalise(answer) not in labels
        label = normalise(letter_of(answer) or (leading[1] if leading else answer))
        if is_text or label not in labels:
            return answer
        restored = self.labels[order[labels.index(label)]]
        return restored if isinstance(answer, str) else type(answer)(restored)

    def __str__(self) -> str:
        return "; ".join(f"{label}: {to_text(text)}" for label, text in zip(self.labels, self.texts, strict=True))
