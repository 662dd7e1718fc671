"""Convert a SmolLM2 or SmolLM3 model from safetensors to the GGUF that llama.cpp reads, with numpy alone."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import track

from hmaw.models.embedded.convert_bert import convert_bert
from hmaw.models.embedded.gguf_file import gguf_file

# By `model_type`: llama.cpp's names for the architecture, and for the rule that splits text before merging.
FAMILIES = {"llama": (gguf.MODEL_ARCH.LLAMA, "smollm"), "smollm3": (gguf.MODEL_ARCH.SMOLLM3, "llama-bpe")}


def convert(source: Path, target: Path, quantisation: str) -> None:
    """Write the model in the folder `source` to `target`, quantised as "Q4_0" or "Q8_0"."""
    config = json.loads((source / "config.json").read_bytes())
    if config["model_type"] == "bert":
        convert_bert(source, target)
        return
    architecture, pre_tokenizer = FAMILIES[config["model_type"]]
    with gguf_file(target, architecture, config) as writer:
        _add_attention(writer, config)
        _add_tokenizer(writer, config, json.loads((source / "tokenizer.json").read_bytes()), pre_tokenizer)
        writer.add_chat_template(_chat_template(source))
        _add_tensors(writer, config, source, quantisation)


def _add_tensors(writer: gguf.GGUFWriter, config: dict[str, Any], source: Path, quantisation: str) -> None:
    architecture, _ = FAMILIES[config["model_type"]]
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    rotary_heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, weights in chain.from_iterable(map(_read_tensors, sorted(source.glob("model*.safetensors")))):
        layer = name.split(".")[-2]
        if layer in rotary_heads:
            weights = _interleave(weights, rotary_heads[layer])
        # Embeddings double as the output layer, where four bits cost too much accuracy.
        kind = gguf.GGMLQuantizationType[
            "F32" if weights.ndim == 1 else "Q8_0" if layer == "embed_tokens" else quantisation
        ]
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), gguf.quantize(weights, kind), raw_dtype=kind)


def _add_attention(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _add_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any], pre: str) -> None:
    ids, kinds = dict(tokenizer["model"]["vocab"]), {}
    for added in tokenizer["added_tokens"]:
        ids[added["content"]] = added["id"]
        kinds[added["content"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
    tokens = sorted(ids, key=ids.__getitem__)
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["model"]["merges"]]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre)
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_token_merges(merges)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _chat_template(source: Path) -> str:
    """The model's template. SmolLM3's is changed so that it does not think, and is the same on every day."""
    if not (file := source / "chat_template.jinja").exists():
        return json.loads((source / "tokenizer_config.json").read_bytes())["chat_template"]
    template = file.read_text(encoding="utf-8")
    template = re.sub(r"{%-? (end)?generation -?%}", "", template)  # Only Transformers knows these tags.
    template = re.sub(r".*(strftime_now|Today Date).*\n", "", template)
    return "{%- set enable_thinking = false -%}" + template


def _read_tensors(path: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """Read bfloat16 tensors, which `safetensors.numpy` cannot: each number is the upper half of a float32."""
    content = np.memmap(path, np.uint8, "r")
    start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    index = json.loads(content[8:start].tobytes())
    index.pop("__metadata__", None)
    console = Console(stderr=True, force_jupyter=False)  # A notebook's own bar would need ipywidgets.
    for name, tensor in track(index.items(), "Converting the model", console=console):
        if tensor["dtype"] != "BF16":
            raise ValueError(f"{name} is {tensor['dtype']}, and only BF16 weights can be converted")
        first, last = (start + offset for offset in tensor["data_offsets"])
        halves = np.asarray(content[first:last]).view("<u2")
        yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(tensor["shape"])


def _interleave(weights: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """Transformers rotates the two halves of each head against each other; llama.cpp rotates adjacent rows."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
