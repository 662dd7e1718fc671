"""Convert a BERT encoder from safetensors to the GGUF that llama.cpp reads."""

import json
from pathlib import Path

import gguf
from safetensors.numpy import load_file

from hmaw.models.embedded.gguf_file import gguf_file

UNUSED = ("pooler.", "embeddings.position_ids")


def convert_bert(source: Path, target: Path) -> None:
    """Write the model in the folder `source` to `target`, at full precision, to return its tokens' mean.

    It is given token ids, which the model's own tokenizer makes, so its vocabulary is only a list of numbers.
    """
    config = json.loads((source / "config.json").read_bytes())
    with gguf_file(target, gguf.MODEL_ARCH.BERT, config) as writer:
        writer.add_layer_norm_eps(config["layer_norm_eps"])
        writer.add_causal_attention(False)
        writer.add_pooling_type(gguf.PoolingType.MEAN)
        writer.add_tokenizer_model("bert")
        writer.add_token_list([str(number) for number in range(config["vocab_size"])])
        writer.add_token_type_count(config["type_vocab_size"])

        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
        for name, weights in load_file(source / "model.safetensors").items():
            if not name.startswith(UNUSED):
                writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), weights)
