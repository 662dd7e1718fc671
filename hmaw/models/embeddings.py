"""Texts as vectors, from a provider or from a small model in this process."""

import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

from hmaw.errors import InputError, RunError
from hmaw.models import cache as replies
from hmaw.models import encoders
from hmaw.models.interception import intercepted

if TYPE_CHECKING:
    from numpy.typing import NDArray

Embedder: TypeAlias = str | Callable[[list[str]], Any]

BATCH = 64

_one_at_a_time = threading.Lock()  # Rows run side by side, and would each embed the same pool.


def check_embedder(embedder: object) -> None:
    if not (callable(embedder) or (isinstance(embedder, str) and embedder.strip())):
        raise InputError(
            f"embedder must be 'local', 'local/multilingual', 'provider/model' or "
            f"a function of texts; got {embedder!r}."
        )


def nearest(text: str, among: Sequence[str], embedder: Embedder = "local") -> list[int]:
    """The places in `among`, most similar to `text` first."""
    with _one_at_a_time:
        candidates = _matrix(tuple(among), embedder)
    return (-(candidates @ embed([text], embedder)[0])).argsort(kind="stable").tolist()


def embed(texts: Sequence[str], embedder: Embedder = "local") -> "NDArray[Any]":
    """A unit vector for each text. Those of a named model are cached on disk; a function looks after its own."""
    import numpy as np

    name = encoders.REPOS.get(embedder, embedder) if isinstance(embedder, str) else None
    source = [name, replies.provider_address(name)] if name and replies.is_allowed() else None
    vectors = {text: source and replies.read({"embedder": source, "text": text}) for text in texts}
    missing = [text for text, vector in vectors.items() if vector is None]
    for start in range(0, len(missing), BATCH):
        intercepted(None)
        batch = missing[start : start + BATCH]
        made = np.asarray(_compute(batch, embedder), dtype=np.float32)
        if made.ndim != 2 or len(made) != len(batch):
            raise RunError(f"The embedder must return a vector for each of {len(batch)} texts; got {made.shape}.")
        for text, vector in zip(batch, made.tolist(), strict=True):
            vectors[text] = vector
            if source:
                replies.store().put({"embedder": source, "text": text}, vector)
    matrix = np.array([vectors[text] for text in texts], dtype=np.float32)
    return matrix / np.maximum(np.linalg.norm(matrix, axis=-1, keepdims=True), 1e-12)


@lru_cache(maxsize=8)
def _matrix(texts: tuple[str, ...], embedder: Embedder) -> "NDArray[Any]":
    return embed(texts, embedder)


def _compute(texts: list[str], embedder: Embedder) -> Any:
    if callable(embedder):
        return embedder(texts)
    if embedder in encoders.REPOS:
        return encoders.encode(embedder, texts)

    import litellm

    try:
        reply = litellm.embedding(model=embedder, input=texts)
    except Exception as error:
        raise RunError(
            f"The embedder {embedder} failed with {type(error).__name__}. Check its name, its key and the network."
        ) from error
    return [item["embedding"] for item in sorted(reply.data, key=lambda item: item["index"])]
