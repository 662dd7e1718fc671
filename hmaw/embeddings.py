"""Texts as vectors, from a provider or from a small model in this process."""

import threading
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

from hmaw.errors import InputError, RunError
from hmaw.models import cache as replies
from hmaw.models.weights import download

if TYPE_CHECKING:
    from numpy.typing import NDArray

Embedder: TypeAlias = str | Callable[[list[str]], Any]

LOCAL_REPO, LOCAL_FILE = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
LOCAL_TOKENS = 256  # What the model was trained on. The rest of a text is not read.
BATCH = 64

_one_at_a_time = threading.Lock()  # Rows run side by side, and would each embed the same pool.


def check_embedder(embedder: object) -> None:
    if not (callable(embedder) or (isinstance(embedder, str) and embedder.strip())):
        raise InputError(f"embedder must be 'local', 'provider/model' or a function of texts; got {embedder!r}.")


def nearest(text: str, among: Sequence[str], embedder: Embedder = "local") -> list[int]:
    """The places in `among`, most similar to `text` first."""
    with _one_at_a_time:
        candidates = _matrix(tuple(among), embedder)
    return (-(candidates @ embed([text], embedder)[0])).argsort(kind="stable").tolist()


def embed(texts: Sequence[str], embedder: Embedder = "local") -> "NDArray[Any]":
    """A unit vector for each text. Those of a named model are cached on disk; a function looks after its own."""
    import numpy as np

    name = (LOCAL_REPO if embedder == "local" else embedder) if isinstance(embedder, str) else None
    source = [name, replies.provider_address(name)] if name else None
    vectors = {text: source and replies.store().get({"embedder": source, "text": text}) for text in texts}
    missing = [text for text, vector in vectors.items() if vector is None]
    for start in range(0, len(missing), BATCH):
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
    if embedder == "local":
        return [_embed_locally(text) for text in texts]

    import litellm

    try:
        reply = litellm.embedding(model=embedder, input=texts)
    except Exception as error:
        raise RunError(
            f"The embedder {embedder} failed with {type(error).__name__}. Check its name, its key and the network."
        ) from error
    return [item["embedding"] for item in sorted(reply.data, key=lambda item: item["index"])]


def _embed_locally(text: str) -> Any:
    """The mean of the tokens' vectors."""
    import numpy as np

    tokenizer, session = _local_model()
    ids = np.array([tokenizer.encode(text).ids], dtype=np.int64)
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    return session.run(None, inputs)[0][0].mean(axis=0)


@cache
def _local_model() -> tuple[Any, Any]:
    import onnxruntime
    from tokenizers import Tokenizer

    onnxruntime.disable_telemetry_events()
    tokenizer = Tokenizer.from_file(str(download(LOCAL_REPO, "tokenizer.json")))
    tokenizer.no_padding()
    tokenizer.enable_truncation(LOCAL_TOKENS)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # It shares the cores with the LM.
    model = str(download(LOCAL_REPO, LOCAL_FILE))
    return tokenizer, onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
