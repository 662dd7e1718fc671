"""Find a vector's nearest neighbours."""

from typing import TYPE_CHECKING, Any

from hmaw.errors import RunError

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Index:
    """An exact search by cosine similarity."""

    def __init__(self, vectors: "NDArray[Any]") -> None:
        import numpy as np

        self._vectors = vectors.astype(np.float32)
        self._lengths = np.maximum(np.sqrt(np.einsum("ij,ij->i", self._vectors, self._vectors)), 1e-12)

    def nearest(self, vector: "NDArray[Any]", count: int) -> list[int]:
        """Return the positions of the `count` vectors most like the unit `vector`, the nearest first."""
        import numpy as np

        if len(vector) != self._vectors.shape[1]:
            raise RunError("The embedder's vectors are not as long as the stored ones. Make the pool again with it.")
        distances = np.nan_to_num(-(self._vectors @ vector) / self._lengths)
        last = min(count, len(distances)) - 1
        close = np.flatnonzero(distances <= np.partition(distances, last)[last])  # Sorting them all is far slower.
        return close[distances[close].argsort(kind="stable")[:count]].tolist()
