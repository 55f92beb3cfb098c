"""Each family of models, and models of no family, against transformers."""

import copy

import pytest
import torch
from dropin import DEVICES
from tiny_models import (
    CONFIGS,
    assert_same_logits,
    assert_same_tokens,
    cache_of,
    pair,
    prompts,
    randomised,
    text_config,
    tiny,
    why,
)
from transformers import AutoConfig, AutoModel

import opdock
from opdock.transformers import accelerate, report, restore

on_devices = pytest.mark.parametrize("device", DEVICES)
each_family = pytest.mark.parametrize("name", CONFIGS)


@on_devices
@each_family
def test_forward_gives_the_same_logits(name, device):
    plain, fast = pair(name, device)
    assert_same_logits(plain, fast, prompts(19, 4, 11, device=device))
    assert why(fast, "layers") is why(fast, "attention") is None


@on_devices
@pytest.mark.parametrize("name", ["llama", "mistral", "gemma3"])
@pytest.mark.parametrize("lengths", [(13,), (13, 6)], ids=["no mask", "padded"])
def test_forward_takes_the_masks_of_sdpa(name, lengths, device):
    plain, fast = pair(name, device, attention="sdpa")
    assert_same_logits(plain, fast, prompts(*lengths, device=device))
    assert why(fast, "layers") is why(fast, "attention") is None


@on_devices
@each_family
def test_generate_gives_the_same_tokens(name, device):
    plain, fast = pair(name, device)
    assert_same_tokens(plain, fast, prompts(9, device=device))
    assert_same_tokens(plain, fast, prompts(70, 1, 60, device=device))


@on_devices
@each_family
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "f16"])
def test_half_precision_errs_no_more_than_transformers(name, dtype, device):
    plain, fast = pair(name, device, dtype)
    exact, inputs = copy.deepcopy(plain).float(), prompts(20, 20, device=device)
    with torch.no_grad():
        right = exact(**inputs).logits
        theirs, ours = ((each(**inputs).logits - right).abs().median() for each in (plain, fast))
        assert ours <= 1.25 * theirs
        # Rounding may change which token is the best, but only for one that is nearly as good.
        tokens = fast.generate(**inputs, max_new_tokens=16, do_sample=False)
        logits = exact(tokens).logits[:, 19:-1]
    loss = logits.amax(-1) - logits.gather(-1, tokens[:, 20:, None])[..., 0]
    assert why(fast, "generate") is None and loss.mean() < theirs


@on_devices
@each_family
def test_a_chat_goes_on_from_the_cache_of_its_last_turn(name, device):
    turns = []
    for model in pair(name, device):
        inputs, cache, turns = prompts(11, 6, device=device), None, [*turns, []]
        for _ in range(3):
            options = {"max_new_tokens": 5, "return_dict_in_generate": True}
            output = model.generate(**inputs, past_key_values=cache, **options)
            cache, more = cache_of(output), prompts(3, 3, device=device)["input_ids"]
            tokens = torch.cat([output.sequences, more], 1)
            mask = torch.nn.functional.pad(inputs["attention_mask"], (0, 8), value=1)
            inputs = {"input_ids": tokens, "attention_mask": mask}
            turns[-1].append((output.sequences.tolist(), cache.get_seq_length()))
        turns[-1].append([layer.values[0] for layer in cache.layers])
    torch.testing.assert_close(turns[1].pop(), turns[0].pop(), atol=2e-4, rtol=2e-4)
    assert turns[0] == turns[1] and why(model, "generate") is None


def test_gemma_3_with_a_vision_tower_runs_its_text_on_opdock():
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    vision |= {"num_hidden_layers": 1, "image_size": 8, "patch_size": 4}
    text = text_config("gemma3").to_dict()
    tokens = {"mm_tokens_per_image": 4, "image_token_index": 1}
    plain = randomised(
        AutoConfig.for_model("gemma3", text_config=text, vision_config=vision, **tokens)
    )
    torch.nn.init.normal_(plain.model.multi_modal_projector.mm_input_projection_weight)
    fast, inputs = accelerate(copy.deepcopy(plain)), prompts(12)
    inputs["token_type_ids"] = torch.zeros_like(inputs["input_ids"])
    assert_same_tokens(plain, fast, inputs)
    inputs["input_ids"][0, 3:7] = inputs["token_type_ids"][0, 3:7] = 1
    inputs["pixel_values"] = torch.randn(1, 3, 8, 8)
    assert_same_tokens(plain, fast, inputs, because="the model is given")
    assert why(fast, "layers") is None


@pytest.mark.parametrize("kind", ["dynamic", "longrope"])
def test_a_rope_that_changes_with_the_length_is_followed(kind):
    rope = {"rope_type": kind, "rope_theta": 1e4, "factor": 4.0}
    if kind == "longrope":
        rope |= {"short_factor": [1.0] * 8, "long_factor": [5.0] * 8}
        rope["original_max_position_embeddings"] = 12
    plain, fast = pair(
        rope_parameters=rope, max_position_embeddings=12 if kind == "dynamic" else 48
    )
    assert_same_tokens(plain, fast, prompts(8), because="change with the length")
    assert why(fast, "layers") is None


def attention_calls():
    return sum(each["calls"] for each in opdock.counts()["routes"] if each["op"] == "attention")


_SMALL = {"vocab_size": 203, "hidden_size": 64, "num_attention_heads": 4, "num_hidden_layers": 2}
_SMALL |= {"intermediate_size": 64, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_OSS = {"num_local_experts": 4, "num_key_value_heads": 2, "sliding_window": 5}


@on_devices
@pytest.mark.parametrize(
    ("kind", "attention", "options"),
    [("gpt2", "sdpa", {}), ("phi3", "eager", {}), ("gpt_oss", "eager", _OSS)],
)
def test_another_model_gets_attention(kind, attention, options, device):
    plain = randomised(AutoConfig.for_model(kind, **_SMALL, **options), device, attention=attention)
    fast, before = accelerate(copy.deepcopy(plain)), attention_calls()
    assert_same_logits(plain, fast, prompts(12, 5, device=device))
    assert attention_calls() == before + 2
    assert_same_tokens(plain, fast, prompts(12, device=device), because="known family")
    assert report(fast)["attention"] == {"runs_on": "opdock", "why": None}
    assert restore(fast).config._attn_implementation == attention


@pytest.mark.parametrize("lengths", [(9,), (9, 4)])
def test_an_encoder_attends_both_ways(lengths):
    plain = AutoModel.from_config(AutoConfig.for_model("bert", **_SMALL)).eval()
    fast, inputs = accelerate(copy.deepcopy(plain)), prompts(*lengths)
    with torch.no_grad():
        torch.testing.assert_close(fast(**inputs)[0], plain(**inputs)[0], atol=1e-4, rtol=1e-4)
    assert why(fast, "attention") is None


def test_a_model_that_takes_nothing_is_left_working_with_the_reason():
    plain = randomised(AutoConfig.for_model("bloom", vocab_size=203, hidden_size=32))
    fast = accelerate(copy.deepcopy(plain))
    assert_same_tokens(plain, fast, prompts(5), because="BloomForCausalLM is not")
    assert why(fast, "attention") == "its attention cannot be replaced"
    for options in ({"weights": "int8"}, {"kv_cache": "fp8"}):
        with pytest.raises(ValueError, match=r"cannot take .*BloomForCausalLM is not"):
            accelerate(fast, **options)
    assert_same_logits(plain, fast, prompts(5), tolerance=0)


def test_an_activation_that_opdock_lacks_is_left_to_transformers():
    plain, fast = pair(hidden_act="mish")
    assert_same_tokens(plain, fast, prompts(5), because="lacks the activation")


def test_wrong_arguments_change_nothing():
    model = tiny()
    with pytest.raises(TypeError, match="transformers model is needed, not str"):
        accelerate("llama")
    for options in ({"weights": "int3"}, {"weights": [8]}, {"kv_cache": "int8"}):
        with pytest.raises(ValueError, match="must be None"):
            accelerate(model, **options)
    assert why(restore(model), "layers") == "accelerate has not been called"
