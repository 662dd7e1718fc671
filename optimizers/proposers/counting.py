"""What counting shows of labelled rows, with no request: the phrases that mark a label, and how answers are written."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from math import sqrt
from statistics import fmean
from typing import Any

from hmaw.optimizers.search.screening import COMMON

MOST_PHRASES = 8  # For each label.
MOST_VALUES = 6  # For each key.
LONGEST_VALUE = 60  # Characters.
MOST_SHAPES = 6
CHARACTERS_READ = 3000  # Of each text.
PRECISION = 0.7  # The least share of the rows with a phrase that must have the label that it marks.
NEARLY_ALL = 0.95
FEWEST_ANSWERS = 10  # To show a convention.

COPY_VALUES = "Copy each value from the input word for word. Do not reword it, and do not turn words into digits."
OMIT_KEYS = "Give a key only if the input states its value, and leave out every other key. An answer has about {count}."
SHAPES = "Answers look like {shapes}."

# Each Chinese or Japanese character counts as a word.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+(?:['\u2019][^\W\u3040-\u9fff]+)?")


class Phrases:
    """The words and pairs of words in some texts.

    Args:
        groups: Each text's. A phrase counts only if `COMMON` groups have it, since a rarer one may be private.
    """

    def __init__(self, texts: Sequence[str], groups: Sequence[object]) -> None:
        import numpy as np

        # Most phrases are rare, and would take much memory. So they are first counted by their hashes.
        hashes = np.fromiter((hash(phrase) for text in texts for phrase in _phrases_in(text)), np.int64)
        distinct, counts = np.unique(hashes, return_counts=True)
        common = set(distinct[counts >= COMMON].tolist())
        places: dict[str, set[int]] = defaultdict(set)
        for place, text in enumerate(texts):
            for phrase in _phrases_in(text):
                if hash(phrase) in common:
                    places[phrase].add(place)
        self._texts = len(texts)
        self._places = {
            phrase: own for phrase, own in places.items() if len({groups[place] for place in own}) >= COMMON
        }

    def marking(self, labelled: set[int]) -> list[str]:
        """A few phrases that mark the texts at these places. Each is in a text that has none of those before it."""
        marks = self._marks(labelled)
        chosen: list[str] = []
        unmarked = set(labelled)

        def merit(phrase: str) -> tuple[float, int]:
            precision = len(marks[phrase]) / len(self._places[phrase])
            return precision * len(marks[phrase] & unmarked), -len(phrase)

        while marks and len(chosen) < MOST_PHRASES:
            best = max(marks, key=merit)
            if marks[best].isdisjoint(unmarked):
                break
            chosen.append(best)
            unmarked -= marks.pop(best)
        return chosen

    def _marks(self, labelled: set[int]) -> dict[str, set[int]]:
        """The phrases that go with a label, and its texts that have them. Chance would let about one through."""
        from scipy.stats import hypergeom

        hits = {phrase: places & labelled for phrase, places in self._places.items()}
        precise = [phrase for phrase, own in hits.items() if len(own) >= PRECISION * len(self._places[phrase])]
        found, drawn = ([len(side[phrase]) for phrase in precise] for side in (hits, self._places))
        chances = hypergeom.sf([count - 1 for count in found], self._texts, len(labelled), drawn)
        level = min(0.01, 1 / max(1, len(self._places)))
        return {phrase: hits[phrase] for phrase, chance in zip(precise, chances, strict=True) if chance <= level}


def _phrases_in(text: str) -> Iterator[str]:
    """Yield a text's words, and the pairs of words with no punctuation between them."""
    text = text[:CHARACTERS_READ].lower()
    words = list(_WORD.finditer(text))
    yield from (word[0] for word in words)
    for first, second in pairwise(words):
        if text[first.end() : second.start()] in ("", " "):
            yield text[first.start() : second.end()]


def common_values(values: Sequence[object], groups: Sequence[object]) -> list[object]:
    """The commonest of a key's short values. One counts only if `COMMON` groups have it: a rarer one may be private."""
    holders: dict[object, set[object]] = defaultdict(set)
    for value, group in zip(values, groups, strict=True):
        if isinstance(value, str | int | float) and 0 < len(str(value)) <= LONGEST_VALUE:
            holders[value].add(group)
    common = [value for value, own in holders.items() if len(own) >= COMMON]
    return sorted(common, key=lambda value: -len(holders[value]))[:MOST_VALUES]


def conventions(answers: Sequence[tuple[str, Mapping[str, Any]]]) -> list[str]:
    """The rules that nearly all of these dictionaries keep, each given after the text that it answers."""
    pairs = [(value, text) for text, answer in answers for value in answer.values()]
    if len(answers) < FEWEST_ANSWERS or not pairs:
        return []
    rules = []
    if fmean(isinstance(value, str) and bool(value) and value in text for value, text in pairs) >= NEARLY_ALL:
        rules.append(COPY_VALUES)
    keys = {key for _, answer in answers for key in answer}
    is_sparse = len(pairs) < NEARLY_ALL * len(keys) * len(answers)
    if is_sparse and all(value not in (None, "") for value, _ in pairs):
        rules.append(OMIT_KEYS.format(count=max(1, round(len(pairs) / len(answers)))))
    return rules


def shapes(answers: Sequence[Mapping[str, Any]], keys: Collection[str]) -> list[str]:
    """A line that shows a few answers without their values, where answers differ in which of the `keys` they have.

    A small model that is only told to leave keys out still fills them all. The answers are chosen to show every key.
    """
    counts = Counter(tuple(answer) for answer in answers if answer and set(answer) <= set(keys))
    if counts.total() < FEWEST_ANSWERS or fmean(map(len, counts.elements())) >= NEARLY_ALL * len(keys):
        return []
    unshown = {key for shape in counts for key in shape}
    chosen: list[tuple[str, ...]] = []
    while unshown and len(chosen) < MOST_SHAPES:
        best = max(counts, key=lambda shape: (len(unshown.intersection(shape)) / sqrt(len(shape)), counts[shape]))
        chosen.append(best)
        unshown -= set(best)
    return [SHAPES.format(shapes=" or ".join(_outline(answers, shape) for shape in chosen))]


def _outline(answers: Sequence[Mapping[str, Any]], shape: tuple[str, ...]) -> str:
    """An answer with these keys, and dots for its values."""
    answer = next(each for each in answers if tuple(each) == shape)
    dots = {key: '"..."' if isinstance(value, str) else "..." for key, value in answer.items()}
    return "{" + ", ".join(f"{json.dumps(key, ensure_ascii=False)}: {each}" for key, each in dots.items()) + "}"
