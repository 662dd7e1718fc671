"""What every GGUF file that hmaw writes has in common."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import gguf


@contextmanager
def gguf_file(target: Path, architecture: gguf.MODEL_ARCH, config: dict[str, Any]) -> Iterator[gguf.GGUFWriter]:
    """Yield a writer that has the shape of the transformer in `config`, and write `target` when the block ends."""
    with closing(gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[architecture])) as writer:
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_head_count(config["num_attention_heads"])
        yield writer
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
