"""Language models to time, and the call of `generate` that they are timed by."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

SMALL = "HuggingFaceTB/SmolLM2-135M"
_LLAMA = {"model_type": "llama", "vocab_size": 128256, "num_key_value_heads": 8}
# With random weights: the shapes of Llama 3.2 1B, Llama 3 8B, and a quarter of Qwen3-30B-A3B.
SHAPES: dict[str, dict[str, Any]] = {
    "1B": _LLAMA
    | {
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "tie_word_embeddings": True,
    },
    "8B": _LLAMA | {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32},
    "MoE": {
        "model_type": "qwen3_moe",
        "vocab_size": 151936,
        "num_key_value_heads": 4,
        "head_dim": 128,
        "hidden_size": 2048,
        "moe_intermediate_size": 768,
        "num_hidden_layers": 12,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "norm_topk_prob": True,
    },
}


def load(name: str, device: str, dtype: Any) -> Any:
    from transformers import AutoConfig, AutoModelForCausalLM

    if name not in SHAPES:
        return AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(device)
    config = AutoConfig.for_model(**SHAPES[name], num_attention_heads=32)
    torch.manual_seed(0)
    with torch.device(device):
        return AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def generation(model: Any, context: int, tokens: int, batch: int = 1) -> Callable[..., Any]:
    """Samples exactly so many tokens after a seeded prompt."""
    seeded = torch.Generator().manual_seed(0)
    prompt = torch.randint(model.config.vocab_size, (batch, context), generator=seeded)
    prompt = prompt.to(model.device)
    return partial(
        model.generate,
        prompt,
        attention_mask=torch.ones_like(prompt),
        min_new_tokens=tokens,
        max_new_tokens=tokens,
        do_sample=True,
        temperature=0.7,
        top_k=50,
        top_p=0.9,
        pad_token_id=0,
    )
