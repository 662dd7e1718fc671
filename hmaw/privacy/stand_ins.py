"""Replace identifiers by made-up ones of the same form."""

import copy
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from typing import Any

import dspy
import pydantic

from hmaw._context import Key
from hmaw._util.text import to_json
from hmaw.chat.media import MEDIA
from hmaw.privacy.identifiers import CARD, EMAIL, IP, Span, find

_LEAD = "19"  # A stand-in's first digits. No card begins so, and unlike zeros they survive in an integer.
_DATA_URL = re.compile(r"data:[\w.+/-]+;base64,")

# What replaces customers' identifiers in the prompts of a search. None outside one, and where they are to be kept.
STAND_INS = Key["StandIns | None"]("hmaw_stand_ins", None)


class StandIns:
    """Gives each identifier one stand-in, wherever and however it is written.

    Stand-ins are numbered as they are needed, so nothing of an identifier can be worked out from its stand-in.

    Args:
        own: Text or data whose identifiers are the user's own, and stay.
    """

    def __init__(self, own: Any = ()) -> None:
        self._kept: set[str] = set()
        self._kinds: dict[str, str] = {}
        self._serials: dict[str, int] = {}
        self._last_serial = 0
        self._made: set[str] = set()
        self._spans: dict[tuple[str, str], list[Span]] = {}
        self.keep(own)

    @property
    def counts(self) -> dict[str, int]:
        """How many different identifiers of each kind have been replaced."""
        return dict(Counter(self._kinds[key] for key in self._serials))

    def keep(self, value: Any) -> None:
        """Never replace the identifiers in `value`."""
        self.keep_keys(span.key for span in self.spans_in(value))

    def keep_keys(self, keys: Iterable[str]) -> None:
        self._kept.update(keys)

    def learn(self, value: Any) -> None:
        """Note the identifiers in `value`, so that they are also known where they are written as bare digits."""
        for span in self.spans_in(value):
            if span.kind:
                self._kinds.setdefault(span.key, span.kind)

    def replace(self, value: Any) -> Any:
        """Return text or data with stand-ins. Any part that needs none is the same object as before."""
        self.learn(value)
        cards = [span.key for span in self.spans_in(value) if span.kind == CARD and self._is_private(span.key)]
        endings = {key[-4:]: key for key in cards} if isinstance(value, dspy.Example | Mapping) else {}
        return _map_texts(value, lambda text, field: self._replace_in(text, field, endings))

    def spans_in(self, value: Any) -> list[Span]:
        spans: list[Span] = []

        def collect(text: str, field: str) -> str:
            spans.extend(self._find(text, field))
            return text

        _map_texts(value, collect)
        return spans

    def _find(self, text: str, field: str) -> list[Span]:
        if (text, field) not in self._spans:
            self._spans[text, field] = [] if _DATA_URL.match(text) else find(text, field)
        return self._spans[text, field]

    def _is_private(self, key: str) -> bool:
        return key in self._kinds and key not in self._kept and key not in self._made

    def _replace_in(self, text: str, field: str, endings: Mapping[str, str]) -> str:
        """Replace the identifiers in `text`. `endings` maps the last four digits of its record's cards to keys."""
        if text in endings:
            return self._stand_in(endings[text], endings[text])[-4:]
        spans = [span for span in self._find(text, field) if span.key in self._kinds]
        parts, done = [], 0
        for span in _without_overlaps(spans):
            if self._is_private(span.key):
                parts += [text[done : span.start], self._stand_in(text[span.start : span.end], span.key)]
                done = span.end
        text = "".join([*parts, text[done:]])
        if endings:
            quoted = re.compile(r"(?:(?<=ending )|(?<=ending in )|(?<=ends in )|(?<=\*)|(?<=\* ))\d{4}\b")
            text = quoted.sub(
                lambda match: self._replace_in(match[0], "", endings if match[0] in endings else {}), text
            )
        return text

    def _stand_in(self, written: str, key: str) -> str:
        kind = self._kinds[key]
        if key not in self._serials:
            self._last_serial += 1
            while self._is_private(_made_up(kind, key, key, self._last_serial).casefold()):
                self._last_serial += 1
            self._serials[key] = self._last_serial
        stand_in = _made_up(kind, written, key, self._serials[key])
        self._made.add(_made_up(kind, key, key, self._serials[key]).casefold())
        self._made.update(span.key for span in find(stand_in)[:1])
        return stand_in


def pattern_for(text: str) -> re.Pattern[str]:
    """Make a pattern that matches `text`, with or without stand-ins for its identifiers."""
    parts, done = [], 0
    for span in _without_overlaps(span for span in find(text) if span.kind):
        stand_in = rf"(?>standin\d+@example\.com|192\.0\.2\.\d+|2001:db8::\w+|.{{{span.end - span.start}}})"
        parts += [re.escape(text[done : span.start]), stand_in]
        done = span.end
    return re.compile("".join([*parts, re.escape(text[done:])]))


def _made_up(kind: str, written: str, key: str, serial: int) -> str:
    """Make a stand-in. A number's keeps the spacing and the country of `written`."""
    if kind == EMAIL:
        return f"standin{serial}@example.com"
    if kind == IP:
        return f"2001:db8::{serial % 0xFFFF:x}" if ":" in written else f"192.0.2.{serial % 255}"
    count = sum(map(str.isdigit, key))
    digits = list((_LEAD + str(serial).zfill(count - len(_LEAD)))[-count:])
    country = 2 if re.match(r"[A-Za-z]{2}\d", written) else 0
    characters = list(written)
    for place in reversed(range(country, len(written))):
        if written[place].isalpha():
            characters[place] = "X"
        elif written[place].isdigit() and digits:
            characters[place] = digits.pop()
    return "".join(characters)


def _without_overlaps(spans: Iterable[Span]) -> list[Span]:
    """Keep the earlier in `spans` of any two that overlap, and sort them by position."""
    taken: set[int] = set()
    chosen = []
    for span in spans:
        if taken.isdisjoint(places := range(span.start, span.end)):
            taken.update(places)
            chosen.append(span)
    return sorted(chosen)


def _map_texts(value: Any, change: Callable[[str, str], str], field: str = "") -> Any:
    """Apply `change` to each text in `value`, with the name of its field. Copy only what changes."""
    if value is None or isinstance(value, (bool, bytes, Enum, *MEDIA)):
        return value
    if isinstance(value, str):
        text = change(value, field)
        return value if text == value else text
    if isinstance(value, int | float):
        if not (value >= 100_000 and value % 1 == 0):
            return value
        text = change(str(int(value)), field)
        return value if text == str(int(value)) else type(value)(text)
    if isinstance(value, list | tuple):
        items = [_map_texts(item, change, field) for item in value]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        if isinstance(value, tuple):
            return tuple(items)
        changed = copy.copy(value)  # A conversation keeps its class and its tools.
        changed[:] = items
        return changed
    if isinstance(value, Mapping | dspy.Example | pydantic.BaseModel):
        return _map_fields(value, change)
    plain = to_json(value)
    replaced = _map_texts(plain, change, field)
    return value if replaced is plain else replaced


def _map_fields(record: Any, change: Callable[[str, str], str]) -> Any:
    fields = vars(record) | (record.model_extra or {}) if isinstance(record, pydantic.BaseModel) else record
    pairs = list(fields.items())
    new = [(_map_texts(name, change), _map_texts(item, change, str(name))) for name, item in pairs]
    if all(after[0] is before[0] and after[1] is before[1] for after, before in zip(new, pairs, strict=True)):
        return record
    if isinstance(record, pydantic.BaseModel):
        return record.model_copy(update=dict(new))
    return record.copy(**dict(new)) if isinstance(record, dspy.Example) else dict(new)
