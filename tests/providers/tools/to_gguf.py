"""python to_gguf.py MODEL REVISION FILE

Downloads a SmolLM2 model from the Hugging Face hub, and writes it as GGUF with its weights unchanged. llama.cpp's own
converter would need PyTorch. This runs in the environment of conversion.txt.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import gguf
import ml_dtypes
import numpy as np
from huggingface_hub import snapshot_download
from safetensors import safe_open

FILES = ["config.json", "tokenizer.json", "model.safetensors"]


def add_shape(writer, config):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_vocabulary(writer, config, tokenizer):
    ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in tokens])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def add_weights(writer, config, weights):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head = config["hidden_size"] // config["num_attention_heads"]
    for name in weights.keys():  # noqa: SIM118
        tensor, new_name = weights.get_tensor(name), names.get_name(name, try_suffixes=[".weight"])
        assert tensor.dtype == ml_dtypes.bfloat16
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # Rotary embedding pairs the two halves of a head in Transformers, and neighbouring rows in llama.cpp.
            order = np.arange(len(tensor)).reshape(-1, 2, head // 2).transpose(0, 2, 1).ravel()
            tensor = tensor[order]
        if tensor.ndim == 1:
            writer.add_tensor(new_name, tensor.astype(np.float32))
        else:
            writer.add_tensor(new_name, tensor.view(np.uint8), raw_dtype=gguf.GGMLQuantizationType.BF16)


def main(model, revision, target):
    with TemporaryDirectory(dir=Path(target).parent) as scratch:
        folder = Path(snapshot_download(model, revision=revision, allow_patterns=FILES, cache_dir=scratch, token=False))
        config, tokenizer = (json.loads((folder / name).read_text("utf-8")) for name in FILES[:2])
        writer = gguf.GGUFWriter(target, "llama")
        add_shape(writer, config)
        add_vocabulary(writer, config, tokenizer)
        with safe_open(folder / "model.safetensors", "numpy") as weights:
            add_weights(writer, config, weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
