"""Draw rows so that each class gets its share."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import dspy

from hmaw._util.text import normalise, to_text
from hmaw.evals.rows.examples import labels_for

T = TypeVar("T")

MAX_CLASSES = 100


def sample(rows: list[T], limit: int | None, seed: int) -> list[T]:
    return rows if limit is None or limit >= len(rows) else random.Random(seed).sample(rows, limit)


def classes_of(labels: Sequence[Any]) -> list[str]:
    """Return the distinct labels, if they look like classes: few, short, and nearly all seen more than once.

    Each has its commonest spelling.
    """
    counts = Counter(map(normalise, labels))
    unique = sum(count == 1 for count in counts.values())
    closed = 2 <= len(counts) <= MAX_CLASSES and unique <= len(labels) / 10 and max(map(len, counts)) <= 80
    if not closed or any(isinstance(label, dict | list) for label in labels):
        return []
    spellings = Counter(to_text(label).strip() for label in labels).most_common()
    return sorted({normalise(spelling): spelling for spelling, _ in reversed(spellings)}.values())


def class_of(outputs: Sequence[str], example: dspy.Example) -> str:
    """Join an example's labels into one text, which names its class."""
    return " ".join(map(normalise, labels_for(outputs, example).values()))


def by_class(items: Sequence[T], key: Callable[[T], str], rng: random.Random) -> list[list[T]]:
    """Shuffle `items` and divide them by class. If their labels are not classes, they stay in one list."""
    items = rng.sample(items, len(items))
    labels = [key(item) for item in items]
    if not items or not classes_of(labels):
        return [items]
    classes = defaultdict(list)
    for label, item in zip(labels, items, strict=True):
        classes[label].append(item)
    return list(classes.values())


def stratified(outputs: Sequence[str], rows: list[dspy.Example], rng: random.Random) -> list[dspy.Example]:
    """Shuffle rows so that every stretch holds the classes in their overall proportions."""
    classes = by_class(rows, lambda row: class_of(outputs, row), rng)
    places = [((rank + rng.random()) / len(members), row) for members in classes for rank, row in enumerate(members)]
    return [row for _, row in sorted(places, key=lambda place: place[0])]
