"""Writes a Llama from Hugging Face as the GGUF files that llama.cpp reads."""

import ctypes
import json
import os
from pathlib import Path

import gguf
import llama_cpp
import ml_dtypes  # noqa: F401  (safetensors then finds bfloat16)
import numpy as np
from safetensors.numpy import load_file


def write_float32(folder, path):
    config = json.loads(Path(folder, "config.json").read_bytes())
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)

    vocabulary = json.loads(Path(folder, "tokenizer.json").read_bytes())["model"]["vocab"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in load_file(f"{folder}/model.safetensors").items():
        if count := {"q_proj": heads, "k_proj": kv_heads}.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring features, where these weights pair each with one in the other half.
            weight = weight.reshape(count, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize(source, path, kind):
    """`kind` is llama.cpp's name, such as "Q8_0"."""
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = gguf.LlamaFileType[f"MOSTLY_{kind}"]
    if llama_cpp.llama_model_quantize(os.fsencode(source), os.fsencode(path), ctypes.byref(options)):
        raise SystemExit(f"llama.cpp could not write {kind}")
