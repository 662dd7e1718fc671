"""Find the vectors that are most like another."""

from typing import TYPE_CHECKING, Any

from hmaw.errors import RunError

if TYPE_CHECKING:
    from numpy.typing import NDArray

EXACT_UP_TO = 10_000_000  # Numbers in all the vectors together.
SIFTED = 2000


class Index:
    """By cosine similarity. A large one first sifts by the vectors' signs, and compares exactly only those left."""

    def __init__(self, vectors: "NDArray[Any]") -> None:
        import numpy as np

        self._lengths = np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float32)), 1e-12)
        self._is_large = vectors.size > EXACT_UP_TO
        self._vectors = vectors if self._is_large else vectors.astype(np.float32)
        if self._is_large:
            self._centre = (vectors[:SIFTED] / self._lengths[:SIFTED, None]).mean(axis=0)
            blocks = (slice(start, start + SIFTED) for start in range(0, len(vectors), SIFTED))
            signs = [self._signs(vectors[block] / self._lengths[block, None]) for block in blocks]
            self._sign_words = np.ascontiguousarray(np.concatenate(signs).T)

    def nearest(self, vector: "NDArray[Any]", count: int) -> list[int]:
        """The places of `count` vectors, the most similar to the unit `vector` first."""
        import numpy as np

        if len(vector) != self._vectors.shape[1]:
            raise RunError("The embedder's vectors are not as long as the stored ones. Make the pool again with it.")
        if not self._is_large or count + SIFTED >= len(self._vectors):
            return (-(self._vectors @ vector) / self._lengths).argsort(kind="stable")[:count].tolist()
        distances = np.bitwise_count(self._sign_words ^ self._signs(vector[None]).T).sum(axis=0, dtype=np.int32)
        places = np.sort(distances.argpartition(count + SIFTED)[: count + SIFTED])
        similarities = self._vectors[places].astype(np.float32) @ vector / self._lengths[places]
        return places[(-similarities).argsort(kind="stable")[:count]].tolist()

    def _signs(self, units: "NDArray[Any]") -> "NDArray[Any]":
        """One bit for each number, in words of 64."""
        import numpy as np

        bits = np.pad(units > self._centre, ((0, 0), (0, -units.shape[1] % 64)))
        return np.packbits(bits, axis=1).view(np.uint64)
