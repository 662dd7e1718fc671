"""The small embedding models that llama.cpp runs in this process. A text's vector is the mean of its tokens'."""

import threading
from functools import cache
from typing import Any

from hmaw.errors import RunError
from hmaw.models.embedded.llama_cpp import start_server
from hmaw.models.embedded.weights import HubModel, converted, download

ENGLISH, MULTILINGUAL = "local", "local/multilingual"
REPOS = {
    ENGLISH: "sentence-transformers/all-MiniLM-L6-v2",
    MULTILINGUAL: "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}
DOWNLOADS = {ENGLISH: "90 MB", MULTILINGUAL: "480 MB"}
TOKENS = {ENGLISH: 256, MULTILINGUAL: 128}  # What each was trained on. The rest of a text is not read.
TEXTS_AT_ONCE = 8

_loading = threading.Lock()


def encode(name: str, texts: list[str]) -> list[list[float]]:
    with _loading:
        tokenizer, server = _load(name)
    reply = server.handle_embeddings({"input": [tokenizer.encode(text).ids for text in texts]})
    if "data" not in reply:
        raise RunError(f"The embedder {name} failed: {reply}")
    return [item["embedding"] for item in sorted(reply["data"], key=lambda item: item["index"])]


@cache
def _load(name: str) -> tuple[Any, Any]:
    from tokenizers import Tokenizer

    path = converted(HubModel(REPOS[name], "F32", DOWNLOADS[name], ("model.safetensors",)))
    tokenizer = Tokenizer.from_file(str(download(REPOS[name], "tokenizer.json")))
    tokenizer.no_padding()
    tokenizer.enable_truncation(TOKENS[name])
    context = TEXTS_AT_ONCE * TOKENS[name]
    server, _ = start_server(path, embedding=True, n_parallel=TEXTS_AT_ONCE, n_ctx=2 * context, cache_ram_mib=0)
    return tokenizer, server
