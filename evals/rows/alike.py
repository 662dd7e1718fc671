"""Find near-duplicate texts, which are copies or light paraphrases, in about linear time.

A word weighs more the rarer it is in the data, so a template, a signature or "Fwd:" counts for little.
"""

import re
import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Sized
from itertools import chain
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Array = Any  # NumPy's, which is imported only once it is needed.

LIKENESS = (0.55, 0.7, 0.85)  # Cosines. A set that is too large or too loose at one is divided at the next.
FEW = 6  # A set of up to so many texts is never divided.
TIGHT = 0.65  # In a larger set, the least cosine between a text and the set's mean.
TEMPLATE_SHARE = 1 / 20  # A text that is more of the data than this is a template, which a team may fairly learn.
# Words that only one text has are often names or typos. At most MOST_LONE of them count towards its length, each at
# LONE_WEIGHT times its IDF.
MOST_LONE, LONE_WEIGHT = 3, 0.5
MESSAGE_WORDS = 3
ROUNDS = 16  # Of MinHash.

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, Japanese and Chinese.
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+")
_DIGIT = re.compile(r"\d")


def alike_sets(texts: Sequence[str], answers: Sequence[str]) -> list[list[int]]:
    """Return the indices in each set of two or more near-duplicate texts that have the same answer."""
    import numpy as np

    words = list(map(_distinct_words, texts))
    numbers = {answer: number for number, answer in enumerate(sorted(set(answers)))}
    answer_ids = np.array([numbers[answer] for answer in answers])

    def sets_among(places: Array, vectors: "csr_array", level: int) -> Iterator[list[int]]:
        for members in _components(vectors, answer_ids[places], LIKENESS[level]):
            is_tight = len(members) <= FEW or _is_tight(vectors[members])
            if is_tight and len(members) <= _largest_set(texts):
                yield places[members].tolist()
            elif level + 1 < len(LIKENESS):
                # Within a template, only the words that fill it tell its texts apart.
                inner = _vectors([words[place] for place in places[members]]) if is_tight else vectors[members]
                yield from sets_among(places[members], inner, level + 1)

    sets = list(sets_among(np.arange(len(texts)), _vectors(words), 0)) if texts else []
    # Where most rows are one template with one of a few keywords, those are the kinds of input that the team will meet.
    is_templated = sum(len(members) for members in sets if len(members) > FEW) > len(texts) / 2
    if not is_templated:
        return sets
    texts_with = Counter(chain.from_iterable(words))

    def share_a_message(members: list[int]) -> bool:
        """Whether most of them share several words that are rare elsewhere, and not just a keyword."""
        within = Counter(word for place in members for word in words[place])
        shared = [word for word, count in within.items() if count > len(members) / 2]
        return sum(texts_with[word] < len(texts) / 4 for word in shared) >= MESSAGE_WORDS

    return [members for members in sets if len(members) <= FEW or share_a_message(members)]


def _distinct_words(text: str) -> tuple[str, ...]:
    """Return a text's words once each. A tuple of interned strings takes far less memory than a set."""
    return tuple(map(sys.intern, set(_WORD.findall(unicodedata.normalize("NFKC", text).casefold()))))


def _vectors(texts: Sequence[tuple[str, ...]]) -> "csr_array":
    """Return unit vectors of the texts' words, weighted by rarity (IDF), without words that only one text has.

    Common words that always stand together, as a signature's do, count as one. A number that only one text has is
    taken for a reference, and weighs nothing.
    """
    import numpy as np
    from scipy.sparse import csr_array

    texts_with = defaultdict(list)
    for place, text in enumerate(texts):
        for word in text:
            texts_with[word].append(place)
    shared = [tuple(places) for _, places in sorted(texts_with.items()) if 1 < len(places) < len(texts)]
    common = dict.fromkeys(places for places in shared if len(places) > _largest_set(texts))
    columns = [*common, *(places for places in shared if len(places) <= _largest_set(texts))]
    counts = np.array([len(places) for places in columns], int)
    rows = np.fromiter(chain.from_iterable(columns), np.int32)
    cells = (
        np.repeat(np.log(len(texts) / counts), counts),
        (rows, np.repeat(np.arange(len(columns), dtype=np.int32), counts)),
    )
    vectors = csr_array(cells, shape=(len(texts), max(1, len(columns))))
    lone = np.array([sum(len(texts_with[word]) == 1 and not _DIGIT.search(word) for word in text) for text in texts])
    lone_weight = LONE_WEIGHT * np.log(len(texts))
    lengths = np.sqrt(vectors.power(2).sum(axis=1) + np.minimum(lone, MOST_LONE) * lone_weight**2)
    vectors.data /= np.repeat(lengths, np.diff(vectors.indptr))
    return vectors


def _largest_set(texts: Sized) -> float:
    """Return the largest size at which a set counts as near-duplicates, and not as a template."""
    return max(FEW, TEMPLATE_SHARE * len(texts))


def _components(vectors: "csr_array", answer_ids: Array, likeness: float) -> list[Array]:
    """Return the connected components, where an edge joins two texts with one answer and at least this cosine."""
    import numpy as np
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = [np.empty((2, 0), int)]
    for pairs in _close_pairs(vectors, answer_ids):
        cosines = vectors[pairs[0]].multiply(vectors[pairs[1]]).sum(axis=1)
        links.append(pairs[:, cosines >= likeness])
    firsts, seconds = np.concatenate(links, axis=1)
    graph = coo_array((np.ones(len(firsts)), (firsts, seconds)), shape=(len(answer_ids), len(answer_ids)))
    _, labels = connected_components(graph, directed=False)
    sets = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
    return [members for members in sets if len(members) > 1]


def _close_pairs(vectors: "csr_array", answer_ids: Array) -> Iterator[Array]:
    """Yield pairs that are worth comparing: the neighbours in each of several orders by weighted MinHash."""
    import numpy as np

    filled = np.flatnonzero(np.diff(vectors.indptr))
    if len(filled) < 2:
        return
    rng = np.random.default_rng(0)
    hashes, squares = [], vectors.data**2
    for _ in range(ROUNDS):
        draws = rng.exponential(size=vectors.shape[1])[vectors.indices]
        race = draws / squares
        winning = np.repeat(np.minimum.reduceat(race, vectors.indptr[filled]), np.diff(vectors.indptr)[filled])
        hashes.append(np.maximum.reduceat(np.where(race == winning, vectors.indices, -1), vectors.indptr[filled]))
    for number in range(ROUNDS):
        order = np.lexsort([hashes[number - 2], hashes[number - 1], hashes[number], answer_ids[filled]])
        is_close = (np.diff(answer_ids[filled][order]) == 0) & (np.diff(hashes[number][order]) == 0)
        yield filled[np.stack([order[:-1], order[1:]])[:, is_close]]


def _is_tight(vectors: "csr_array") -> bool:
    import numpy as np

    mean = vectors.sum(axis=0)
    return bool((vectors @ mean).min() >= TIGHT * np.linalg.norm(mean))
