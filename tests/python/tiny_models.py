"""Tiny random models for opdock.transformers, and how their results are compared."""

import copy

import torch
from transformers import AutoConfig, AutoModelForCausalLM

import opdock

VOCABULARY = 203
_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.15,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}
_MIXED = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 5}
_GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 20, **_MIXED}
_YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0}
CONFIGS = {
    "llama": ("llama", {}),
    "llama with biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama tied": ("llama", {"tie_word_embeddings": True, "rope_parameters": _YARN}),
    "mistral": ("mistral", {"sliding_window": 7}),
    "qwen2": ("qwen2", {"use_sliding_window": True, **_MIXED}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "gemma2": ("gemma2", {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0, **_GEMMA}),
    "gemma3": ("gemma3_text", _GEMMA),
    "mixtral": ("mixtral", {"num_local_experts": 4, "sliding_window": 7}),
    "qwen3_moe": (
        "qwen3_moe",
        {
            "num_experts": 8,
            "num_experts_per_tok": 3,
            "moe_intermediate_size": 32,
            "mlp_only_layers": [0],
        },
    ),
}


def randomised(config, device="cpu", dtype=torch.float32, attention="eager"):
    """Norms and biases get values too, so that none can be left out unnoticed."""
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter += torch.randn_like(parameter) / 4
    return model.to(device, dtype).eval()


def text_config(name, **changes):
    kind, options = CONFIGS[name]
    return AutoConfig.for_model(kind, **copy.deepcopy(_SIZES | options | changes))


def tiny(name="llama", device="cpu", dtype=torch.float32, attention="eager", **changes):
    return randomised(text_config(name, **changes), device, dtype, attention)


def pair(*args, **options):
    """A model, and an accelerated copy."""
    plain = tiny(*args, **options)
    return plain, opdock.transformers.accelerate(copy.deepcopy(plain))


def prompts(*lengths, device="cpu"):
    """Padded on the left."""
    seeded = torch.Generator().manual_seed(sum(lengths))
    tokens = torch.randint(2, VOCABULARY, (len(lengths), max(lengths)), generator=seeded)
    mask = (torch.arange(max(lengths), 0, -1) <= torch.tensor(lengths)[:, None]).long()
    return {"input_ids": (tokens * mask).to(device), "attention_mask": mask.to(device)}


def why(model, part):
    return opdock.transformers.report(model)[part]["why"]


def cache_of(output):
    return output["cache" if "cache" in output else "past_key_values"]


def assert_same_tokens(plain, fast, inputs, because=None, **options):
    """opdock's loop must have run, unless the report is to give that reason."""
    options = {"max_new_tokens": 12, "do_sample": False} | options
    results = []
    for model in (plain, fast):
        torch.manual_seed(1)
        results.append(model.generate(**inputs, **options))
    assert results[0].tolist() == results[1].tolist()
    reason = why(fast, "generate")
    assert because in reason if because else reason is None, reason
    return results[1]


@torch.no_grad()
def assert_same_logits(plain, fast, inputs, tolerance=2e-4):
    seen = inputs["attention_mask"].bool()
    right, got = (model(**inputs).logits[seen] for model in (plain, fast))
    torch.testing.assert_close(got, right, atol=tolerance, rtol=tolerance)
