"""Writes GGUF files of decoders with random weights, and no tokenizer."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np

Config = Mapping[str, Any]  # with transformers' keys
# Takes a matrix's name and values, and gives its bytes and their type.
Encoder = Callable[[str, Any], tuple[Any, gguf.GGMLQuantizationType]]


def _layer(config: Config) -> Iterator[tuple[str, tuple[int, ...]]]:
    kind, hidden, features = config["model_type"], config["hidden_size"], config["head_dim"]
    queries = config["num_attention_heads"] * features
    keys = config["num_key_value_heads"] * features
    yield from (("attn_norm.weight", (hidden,)), ("ffn_norm.weight", (hidden,)))
    for name, rows in (("q", queries), ("k", keys), ("v", keys)):
        yield f"attn_{name}.weight", (rows, hidden)
        yield from [(f"attn_{name}.bias", (rows,))] * (kind == "qwen2")
    yield "attn_output.weight", (hidden, queries)
    if kind in ("qwen3_moe", "gemma3"):
        yield from ((f"attn_{name}_norm.weight", (features,)) for name in "qk")
    if kind == "gemma3":
        yield from ((f"post_{name}_norm.weight", (hidden,)) for name in ("attention", "ffw"))
    stack = (config["num_experts"],) if "num_experts" in config else ()
    inner = config["moe_intermediate_size" if stack else "intermediate_size"]
    yield from [("ffn_gate_inp.weight", (*stack, hidden))] * len(stack)
    for name, shape in (("gate", (inner, hidden)), ("up", (inner, hidden))):
        yield f"ffn_{name}{'_exps' * len(stack)}.weight", (*stack, *shape)
    yield f"ffn_down{'_exps' * len(stack)}.weight", (*stack, hidden, inner)


def _tensors(config: Config) -> Iterator[tuple[str, tuple[int, ...]]]:
    table = config["vocab_size"], config["hidden_size"]
    yield from (("token_embd.weight", table), ("output_norm.weight", table[1:]))
    yield from [("output.weight", table)] * (not config.get("tie_word_embeddings"))
    yield from [("rope_freqs.weight", (config["head_dim"] // 2,))] * (
        config["model_type"] == "llama"
    )
    for index in range(config["num_hidden_layers"]):
        yield from ((f"blk.{index}.{name}", shape) for name, shape in _layer(config))


def _describe(writer: gguf.GGUFWriter, config: Config) -> None:
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(8192)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config.get("intermediate_size", 0))
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    writer.add_layer_norm_rms_eps(1e-5)
    if "sliding_window" in config:
        writer.add_sliding_window(config["sliding_window"])
    if "num_experts" in config:
        writer.add_expert_count(config["num_experts"])
        writer.add_expert_used_count(config["num_experts_per_tok"])
        writer.add_expert_feed_forward_length(config["moe_intermediate_size"])


def in_bf16(name: str, values: Any) -> tuple[Any, gguf.GGMLQuantizationType]:
    upper_halves = values.view(np.uint16)[..., 1::2]
    return np.ascontiguousarray(upper_halves).view(np.uint8), gguf.GGMLQuantizationType.BF16


def write(path: Path, config: Config, encode: Encoder = in_bf16) -> None:
    rng = np.random.default_rng(0)
    writer = gguf.GGUFWriter(path, config["model_type"].replace("_", ""))
    _describe(writer, config)
    for name, shape in _tensors(config):
        values = rng.random(shape, np.float32) - np.float32(0.5)
        if len(shape) == 1:
            writer.add_tensor(name, values + name.endswith("weight"))
        elif "gate_inp" in name:  # routers are never quantised
            writer.add_tensor(name, values)
        else:
            data, kind = encode(name, values * np.float32((12 / shape[-1]) ** 0.5))
            writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
