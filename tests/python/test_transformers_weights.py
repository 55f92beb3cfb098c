"""Nothing of a model is lost or goes stale, and quantised weights refuse what they cannot do."""

import copy
import gc
import io
import math
import weakref

import pytest
import torch
from dropin import DEVICES
from tiny_models import CONFIGS, assert_same_logits, assert_same_tokens, pair, prompts, tiny, why
from transformers import AutoModelForCausalLM

import opdock
from opdock.transformers import accelerate, report, restore

on_devices = pytest.mark.parametrize("device", DEVICES)


def assert_same_bits(left, right):
    torch.testing.assert_close(left.state_dict(), right.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("name", ["llama tied", "qwen2", "mixtral"])
def test_the_weights_stay_the_models_own_and_save_as_ever(name, tmp_path):
    plain = tiny(name, dtype=torch.bfloat16)
    model = copy.deepcopy(plain)
    before = {key: each.data_ptr() for key, each in model.state_dict().items()}
    assert accelerate(accelerate(model)) is model and isinstance(model, type(plain))
    model.generate(**prompts(5), max_new_tokens=3)
    assert {key: each.data_ptr() for key, each in model.state_dict().items()} == before
    for each, folder in ((plain, "plain"), (model, "fast")):
        each.save_pretrained(tmp_path / folder)
    for file in (tmp_path / "plain").iterdir():
        assert file.read_bytes() == (tmp_path / "fast" / file.name).read_bytes()
    assert_same_bits(AutoModelForCausalLM.from_pretrained(tmp_path / "fast"), plain)
    assert restore(model) is model
    assert [type(each) for each in model.modules()] == [type(each) for each in plain.modules()]
    assert_same_bits(model, plain)
    assert_same_logits(plain, model, prompts(9), tolerance=0)


def change_in_place(model):
    model.model.layers[0].self_attn.k_proj.weight.data.mul_(-1)
    model.model.layers[1].self_attn.q_proj.bias.data.add_(1)


def replace_data(model):
    weight = model.model.layers[0].self_attn.v_proj.weight
    weight.data = weight.data.flip(0)


def load_others(model, **options):
    model.load_state_dict({key: -each for key, each in model.state_dict().items()}, **options)


CHANGES = {
    "in place": change_in_place,
    "data": replace_data,
    "loaded": load_others,
    "assigned": lambda model: load_others(model, assign=True),
    "resized": lambda model: model.resize_token_embeddings(900, mean_resizing=False),
    "frequencies": lambda model: model.model.rotary_emb.inv_freq.mul_(7),
    "scale": lambda model: setattr(model.model.layers[0].self_attn, "scaling", -1.0),
}


@on_devices
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_after_a_call_is_the_one_used(change, device):
    plain, fast = pair("qwen2", device)
    inputs = prompts(9, device=device)
    before = assert_same_tokens(plain, fast, inputs)
    for model in (plain, fast):
        torch.manual_seed(0)
        CHANGES[change](model)
    assert not torch.equal(assert_same_tokens(plain, fast, inputs), before)
    assert_same_logits(plain, fast, inputs)


@on_devices
def test_a_model_may_move_and_change_its_dtype(device):
    plain, fast = pair()
    assert_same_tokens(plain, fast, prompts(9))
    assert_same_tokens(plain.to(device), fast.to(device), prompts(9, device=device))
    assert_same_tokens(plain.double(), fast.double(), prompts(9, device=device))


class Adapter(torch.nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base, self.weight = base, base.weight

    def forward(self, x):
        return self.base(x) + 2 * x


def negate(module, inputs, output):
    return -output


def adapt(model):
    attention = model.model.layers[1].self_attn
    attention.q_proj = Adapter(attention.q_proj)


EDITS = {
    "Adapter": adapt,
    "Linear has a hook": lambda m: m.model.layers[0].mlp.up_proj.register_forward_hook(negate),
    "Layer has a hook": lambda m: m.model.layers[0].register_forward_hook(negate),
    "Embedding has a hook": lambda m: m.model.embed_tokens.register_forward_hook(negate),
    "RotaryEmbedding has": lambda m: m.model.rotary_emb.register_forward_hook(
        lambda *a: a[2][::-1]
    ),
    "method replaced": lambda m: setattr(m.model.layers[0].mlp, "forward", torch.neg),
    "norm is a": lambda m: setattr(m.model, "norm", torch.nn.Tanh()),
}


@pytest.mark.parametrize("because", EDITS)
def test_hooks_and_adapters_act(because):
    plain, fast = pair()
    before = assert_same_tokens(plain, fast, prompts(9))
    for model in (plain, fast):
        EDITS[because](model)
    assert not torch.equal(assert_same_tokens(plain, fast, prompts(9), because), before)


def gradients(model, inputs):
    model(**inputs, labels=inputs["input_ids"]).loss.backward()
    return [each.grad for each in model.parameters()]


@pytest.mark.parametrize("name", ["llama", "gemma2", "mixtral"])
def test_gradients_are_transformers_own(name):
    plain, fast = pair(name)
    torch.testing.assert_close(*(gradients(each, prompts(9)) for each in (fast, plain)))
    assert "needs gradients" in why(fast, "layers")


def test_frozen_layers_pass_a_gradient_on_only_where_one_comes_in():
    models = pair()
    for model in models:
        model.requires_grad_(False).model.layers[1].input_layernorm.requires_grad_()
    results = [gradients(each, prompts(9)) for each in models]
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_dropout_autocast_and_compiling_give_what_they_did():
    plain, fast = pair(attention_dropout=0.5)
    assert_same_tokens(plain.train(), fast.train(), prompts(9), because="dropout")
    with torch.autocast("cpu"):
        assert_same_tokens(plain.eval(), fast.eval(), prompts(9), because="autocast")
    assert_same_logits(plain, torch.compile(fast, backend="eager", fullgraph=True), prompts(9))
    assert report(torch.compile(fast, backend="eager"))["model"] == "LlamaForCausalLM"


def test_router_logits_are_recorded():
    with torch.no_grad():
        right, got = (each(**prompts(9), output_router_logits=True) for each in pair("mixtral"))
    torch.testing.assert_close(got.router_logits, right.router_logits, atol=1e-4, rtol=1e-4)


def test_a_copy_or_a_pickle_has_weights_of_its_own():
    plain, fast = pair()
    assert_same_tokens(plain, fast, prompts(9))
    torch.save(fast, file := io.BytesIO())
    copies = copy.deepcopy(fast), torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    load_others(fast)
    for each in copies:
        assert_same_tokens(plain, each, prompts(9))


@pytest.mark.parametrize("weights", [None, "int8"])
def test_deleting_a_model_frees_its_weights_at_once(weights):
    model = tiny()
    originals = [weakref.ref(each) for each in model.parameters() if each.ndim == 2]
    gc.collect()
    gc.disable()
    try:
        accelerate(model, weights).generate(**prompts(9), max_new_tokens=3)
        assert sum(each() is not None for each in originals) == (1 if weights else 16)
        last = weakref.ref(model.model.norm.weight)
        del model
        assert last() is None and all(each() is None for each in originals)
    finally:
        gc.enable()


def rounded(model, kind):
    """A plain model that has the values which quantising gives."""
    model = copy.deepcopy(model)
    tied = model.config.tie_word_embeddings
    for name, weight in model.named_parameters():
        if weight.ndim > 1 and ".gate." not in name and (tied or "embed" not in name):
            group = math.gcd(weight.shape[-1], 128)
            how = {"dtype": "f8e4m3"} if kind == "fp8" else {"bits": int(kind[3:])}
            q, scale, offset = opdock.quantize(weight.data, group=group, **how)
            scale, offset = (each.float().repeat_interleave(group, -1) for each in (scale, offset))
            weight.data = (q.float() * scale + offset).to(weight.dtype)
    return model


@on_devices
@pytest.mark.parametrize("kind", ["int8", "int4", "fp8"])
@pytest.mark.parametrize("name", CONFIGS)
def test_a_quantised_model_computes_with_the_rounded_weights(name, kind, device):
    model, inputs = tiny(name, device), prompts(20, 20, device=device)
    plain, fast = rounded(model, kind), accelerate(model, weights=kind)
    tokens = fast.generate(**inputs, max_new_tokens=16)
    assert why(fast, "generate") is None
    right = plain(tokens).logits
    fused = fast(tokens).logits
    assert why(fast, "layers") is None
    for layer in fast.model.layers:
        layer.mlp.register_forward_hook(lambda *_: None)
    for got in (fused, fast(tokens).logits):  # which may round x to 8 bits
        assert (got - right).abs().median() < 0.03 * right.std()
    loss = right[:, 19:-1].amax(-1) - right[:, 19:-1].gather(-1, tokens[:, 20:, None])[..., 0]
    assert loss.mean() < 0.03 * right.std()


@pytest.mark.parametrize("name", ["qwen2", "mixtral"])
def test_a_gradient_passes_through_quantised_weights(name):
    model, results = tiny(name), []
    for each in (rounded(model, "int4"), accelerate(model, weights="int4")):
        x = torch.linspace(-1, 1, 5 * 64).view(1, 5, 64).requires_grad_()
        each(inputs_embeds=x).logits.square().mean().backward()
        results.append(x.grad)
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_a_quantised_model_refuses_to_lose_anything(tmp_path):
    model = tiny("llama tied", dtype=torch.bfloat16, hidden_size=256, intermediate_size=512)
    stored, size = {key: each + 1 for key, each in model.state_dict().items()}, report(model)
    accelerate(model, weights="int4")
    assert report(model)["weight_bytes"] < 0.28 * size["weight_bytes"]
    before = model(**prompts(9)).logits
    for refused in (
        model.state_dict,
        model.model.layers[0].state_dict,
        model.float,
        lambda: model.to("meta"),
        lambda: model.save_pretrained(tmp_path),
        lambda: model.load_state_dict(stored),
        lambda: setattr(model.lm_head, "weight", torch.nn.Parameter(stored["lm_head.weight"])),
        lambda: restore(model),
        lambda: accelerate(model),
        lambda: accelerate(model, weights="int8"),
    ):
        with pytest.raises(RuntimeError, match="opdock has quantised the weights"):
            refused()
    with pytest.raises(AttributeError, match="opdock has quantised it"):
        model.lm_head.weight.zero_()
    with pytest.raises(RuntimeError, match="outside the vocabulary"):
        model(torch.tensor([[-1]]))
    accelerate(model.to("cpu", torch.bfloat16), weights="int4")
    assert not list(tmp_path.iterdir()) and torch.equal(model(**prompts(9)).logits, before)


def test_running_out_of_memory_while_quantising_changes_nothing(monkeypatch):
    plain, model, pack, room = tiny(), tiny(), opdock.pack, iter(range(8))

    def failing(*args, **options):
        if next(room, None) is None:
            raise torch.OutOfMemoryError
        return pack(*args, **options)

    monkeypatch.setattr(opdock, "pack", failing)
    with pytest.raises(torch.OutOfMemoryError):
        accelerate(model, weights="int8", kv_cache="fp8")
    assert_same_bits(model, plain)
    assert_same_tokens(plain, model, prompts(9), because="accelerate has not been called")


@on_devices
@pytest.mark.parametrize("name", ["llama", "gemma3"])
def test_an_fp8_cache_rounds_alike_in_both_loops(name, device):
    plain, fast = pair(name, device)
    accelerate(fast, kv_cache="fp8")
    inputs, options = prompts(30, 9, device=device), {"return_dict_in_generate": True}
    own = fast.generate(**inputs, max_new_tokens=8, **options)
    assert why(fast, "generate") is None
    other = fast.generate(**inputs, max_new_tokens=8, output_logits=True, **options)
    assert torch.equal(own.sequences, other.sequences)
    keys = own.past_key_values.layers[1].keys
    assert keys.any() and torch.equal(keys.to(torch.float8_e4m3fn).float(), keys)
    with torch.no_grad():
        error = (other.logits[0] - plain(**prompts(30, 9, device=device)).logits[:, -1]).abs()
    assert 1e-3 < error.mean() < 0.3
    assert_same_tokens(plain, accelerate(fast), inputs)
