"""Downloads SmolLM2-135M-Instruct and writes it as a GGUF file for llama.cpp to serve in tests."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def download(name: str) -> bytes:
    return Path(hf_hub_download(MODEL, name)).read_bytes()


def weights() -> Iterator[tuple[str, NDArray[np.float32]]]:
    """NumPy has no bfloat16, which is the upper half of a float32."""
    file = download("model.safetensors")
    data_start = 8 + int.from_bytes(file[:8], "little")
    for name, entry in json.loads(file[8:data_start]).items():
        if name != "__metadata__":
            start, end = (data_start + offset for offset in entry["data_offsets"])
            upper_halves = np.frombuffer(file[start:end], np.uint16).astype(np.uint32)
            yield name, (upper_halves << 16).view(np.float32).reshape(entry["shape"])


def interleave_rotary_halves(matrix: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """llama.cpp rotates neighbouring rows of a head; Transformers pairs its two halves."""
    return matrix.reshape(heads, 2, -1, matrix.shape[1]).transpose(0, 2, 1, 3).reshape(matrix.shape)


def describe_network(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def describe_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    tokenizer = json.loads(download("tokenizer.json"))
    tokens = [
        token for token, _ in sorted(tokenizer["model"]["vocab"].items(), key=lambda pair: pair[1])
    ]
    controls = {added["content"] for added in tokenizer["added_tokens"]}
    kinds = [
        gguf.TokenType.CONTROL if token in controls else gguf.TokenType.NORMAL for token in tokens
    ]
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_merges(
        [merge if isinstance(merge, str) else " ".join(merge) for merge in merges]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_chat_template(json.loads(download("tokenizer_config.json"))["chat_template"])


def main(output: str) -> None:
    config = json.loads(download("config.json"))
    writer = gguf.GGUFWriter(output, "llama")
    describe_network(writer, config)
    describe_tokenizer(writer, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotary_heads = {
        "q_proj": config["num_attention_heads"],
        "k_proj": config["num_key_value_heads"],
    }
    for name, tensor in weights():
        layer = name.removesuffix(".weight")
        heads = rotary_heads.get(layer.rpartition(".")[2])
        arranged = interleave_rotary_halves(tensor, heads) if heads else tensor
        writer.add_tensor(
            f"{names[layer]}.weight", arranged.astype(np.float16) if tensor.ndim > 1 else arranged
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(sys.argv[1])
