"""The small embedding models that run in this process, without torch. A text's vector is the mean of its tokens'."""

import json
from collections.abc import Callable
from functools import cache
from typing import Any

from hmaw.models.weights import download

ENGLISH, MULTILINGUAL = "local", "local/multilingual"
REPOS = {
    ENGLISH: "Xenova/all-MiniLM-L6-v2",
    MULTILINGUAL: "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}
TOKENS = {ENGLISH: 256, MULTILINGUAL: 128}  # What each was trained on. The rest of a text is not read.


def encode(name: str, text: str) -> Any:
    import numpy as np

    tokenizer, model = _load(name)
    return model(np.array(tokenizer.encode(text).ids, dtype=np.int64)).mean(axis=0)


@cache
def _load(name: str) -> tuple[Any, Callable[[Any], Any]]:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(download(REPOS[name], "tokenizer.json")))
    tokenizer.no_padding()
    tokenizer.enable_truncation(TOKENS[name])
    return tokenizer, (_from_onnx if name == ENGLISH else _Bert)(REPOS[name])


def _from_onnx(repo: str) -> Callable[[Any], Any]:
    import numpy as np
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # It shares the cores with the LM.
    path = str(download(repo, "onnx/model.onnx"))
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def run(ids: Any) -> Any:
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return session.run(None, {name: values[None] for name, values in inputs.items()})[0][0]

    return run


class _Bert:
    """A BERT encoder from its safetensors, in numpy."""

    def __init__(self, repo: str) -> None:
        from safetensors.numpy import load_file

        self._config = json.loads(download(repo, "config.json").read_bytes())
        self._weights = load_file(download(repo, "model.safetensors"))

    def __call__(self, ids: Any) -> Any:
        from scipy.special import ndtr

        words, places, kinds = (
            self._weights[f"embeddings.{name}_embeddings.weight"] for name in ("word", "position", "token_type")
        )
        states = self._norm("embeddings", words[ids] + places[: len(ids)] + kinds[0])
        for layer in (f"encoder.layer.{number}" for number in range(self._config["num_hidden_layers"])):
            states = self._added(f"{layer}.attention.output", self._attend(f"{layer}.attention.self", states), states)
            inner = self._dense(f"{layer}.intermediate.dense", states)
            states = self._added(f"{layer}.output", inner * ndtr(inner), states)  # GELU.
        return states

    def _attend(self, name: str, states: Any) -> Any:
        from scipy.special import softmax

        shape = len(states), self._config["num_attention_heads"], -1
        query, key, value = (
            self._dense(f"{name}.{part}", states).reshape(shape).swapaxes(0, 1) for part in ("query", "key", "value")
        )
        weights = softmax(query @ key.swapaxes(1, 2) / query.shape[-1] ** 0.5, axis=-1)
        return (weights @ value).swapaxes(0, 1).reshape(states.shape)

    def _added(self, name: str, change: Any, states: Any) -> Any:
        return self._norm(name, self._dense(f"{name}.dense", change) + states)

    def _dense(self, name: str, values: Any) -> Any:
        return values @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]

    def _norm(self, name: str, values: Any) -> Any:
        spread = (values.var(axis=-1, keepdims=True) + self._config["layer_norm_eps"]) ** 0.5
        scaled = (values - values.mean(axis=-1, keepdims=True)) / spread
        return scaled * self._weights[f"{name}.LayerNorm.weight"] + self._weights[f"{name}.LayerNorm.bias"]
