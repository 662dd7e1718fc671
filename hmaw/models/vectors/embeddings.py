"""Texts as vectors, from a provider or from a small model in this process."""

import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

from hmaw.errors import InputError, RunError
from hmaw.models.apis.addresses import provider_address
from hmaw.models.embedded import encoders
from hmaw.models.limits import gate
from hmaw.models.limits.interception import intercepted
from hmaw.models.stores import cache
from hmaw.models.vectors import embedding_requests
from hmaw.models.vectors.neighbours import Index

if TYPE_CHECKING:
    from numpy.typing import NDArray

Embedder: TypeAlias = str | Callable[[list[str]], Any]

BATCH = 64
FOREIGN_SHARE = 0.05

_one_at_a_time = threading.Lock()  # Rows run side by side, and would each embed the same pool.


def check_embedder(embedder: object) -> None:
    if not (callable(embedder) or (isinstance(embedder, str) and embedder.strip())):
        raise InputError(
            f"embedder must be 'local', 'local/multilingual', 'provider/model' or "
            f"a function of texts; got {embedder!r}."
        )


def embedder_for(texts: Sequence[str]) -> str:
    """Choose the local embedder for these texts: the English one, unless over 5% have letters that English lacks."""
    foreign = sum(not text.isascii() and any(char.isalpha() and not char.isascii() for char in text) for text in texts)
    return encoders.MULTILINGUAL if foreign > FOREIGN_SHARE * len(texts) else encoders.ENGLISH


def is_paid(embedder: Embedder) -> bool:
    """Whether the embedder is a provider's, so that its requests count in usage and limits."""
    return isinstance(embedder, str) and embedder not in (*encoders.REPOS, "auto")


def nearest(text: str, among: Sequence[str], embedder: Embedder = "local") -> list[int]:
    """Return the positions in `among`, ordered by similarity to `text`, the nearest first."""
    with _one_at_a_time:
        index = _index(tuple(among), embedder)
    return index.nearest(embed([text], embedder)[0], len(among))


def embed(texts: Sequence[str], embedder: Embedder = "local") -> "NDArray[Any]":
    """Return a unit vector for each text. A named model's vectors are cached on disk, and a function's are not."""
    import numpy as np

    matrix = np.concatenate([_batch(texts[start : start + BATCH], embedder) for start in range(0, len(texts), BATCH)])
    return matrix / np.maximum(np.linalg.norm(matrix, axis=-1, keepdims=True), 1e-12)


def _batch(texts: Sequence[str], embedder: Embedder) -> "NDArray[Any]":
    import numpy as np

    source = _source(embedder) if isinstance(embedder, str) and cache.MAY_CACHE.get() else None
    vectors = {text: source and cache.read({"embedder": source, "text": text}) for text in texts}
    if is_paid(embedder):
        gate.announce(repr((source, texts)) if source else None)
    if missing := [text for text, vector in vectors.items() if vector is None]:
        intercepted(None)
        made = np.asarray(_compute(missing, embedder), dtype=np.float32)
        if made.ndim != 2 or len(made) != len(missing):
            raise RunError(f"The embedder must return a vector for each of {len(missing)} texts; got {made.shape}.")
        for text, vector in zip(missing, made.tolist(), strict=True):
            vectors[text] = vector
            if source:
                cache.write({"embedder": source, "text": text}, vector)
    return np.array([vectors[text] for text in texts], dtype=np.float32)


def _source(embedder: str) -> list[Any]:
    """Identify an embedder's model and server, for the cache's key."""
    name = encoders.REPOS.get(embedder, embedder)
    address = embedding_requests.model_for(embedder).engine.address if is_paid(embedder) else None
    return [name, address or provider_address(name)]


@lru_cache(maxsize=8)
def _index(texts: tuple[str, ...], embedder: Embedder) -> Index:
    return Index(embed(texts, embedder))


def _compute(texts: list[str], embedder: Embedder) -> Any:
    if callable(embedder):
        return embedder(texts)
    if embedder in encoders.REPOS:
        return encoders.encode(embedder, texts)
    return embedding_requests.vectors_from(embedding_requests.model_for(embedder), texts)
