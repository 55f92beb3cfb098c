"""A small decoder, dense or with experts, runs on opdock's ops alone: on each device, and on a fake
one that has only what the vendors' guide lists."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as functional
from bounds import F32, normal

import opdock

VOCABULARY, HIDDEN, INNER, LAYERS, SLOTS = 50, 32, 24, 2, 16
HEADS, KV_HEADS, FEATURES, EXPERTS, CHOSEN = 4, 2, 8, 6, 2
SPLITS = HEADS, HEADS + KV_HEADS
FREQUENCIES = (100.0 ** -np.linspace(0, 1, FEATURES // 2, endpoint=False)).astype(F32)
PROMPT, STEPS = [3, 1, 4, 1, 5], 4
MODELS = pytest.mark.parametrize("experts", [False, True], ids=["dense", "experts"])


def random_layer(seed, experts):
    stack = (EXPERTS,) * experts
    shapes = {
        "qkv": ((HEADS + 2 * KV_HEADS) * FEATURES, HIDDEN),
        "o": (HIDDEN, HEADS * FEATURES),
        "gate_up": (*stack, 2 * INNER, HIDDEN),
        "down": (*stack, HIDDEN, INNER),
        "norms": (2, HIDDEN),
        "head_norms": (2, FEATURES),
    } | ({"router": (EXPERTS, HIDDEN)} if experts else {})
    return {
        name: normal((seed, index), shape, F32, 0.2) + ("norms" in name)
        for index, (name, shape) in enumerate(shapes.items())
    }


EMBEDDING = normal(9, (VOCABULARY, HIDDEN), F32, 0.3)


class Decoder:
    def __init__(self, ops, device, layers):
        self.ops, self.send = ops, lambda x: ops.asarray(np.array(x), device)
        self.embedding, self.frequencies, self.length = *map(self.send, (EMBEDDING, FREQUENCIES)), 0
        cache = {"cache": np.zeros((2, SLOTS, KV_HEADS, FEATURES), F32)}
        self.layers = [{n: self.send(x) for n, x in (each | cache).items()} for each in layers]

    def attend(self, x, layer, positions):
        ops, tokens = self.ops, len(x)
        qkv = ops.linear(x, layer["qkv"], norm_weight=layer["norms"][0]).reshape(
            tokens, -1, FEATURES
        )
        q, k, v = qkv[:, : SPLITS[0]], qkv[:, SPLITS[0] : SPLITS[1]], qkv[:, SPLITS[1] :]
        norms = dict(zip(("q_weight", "k_weight"), layer["head_norms"], strict=True))
        cached = ops.rope_put(
            q, k, v, positions, self.frequencies, *layer["cache"], positions, **norms
        )
        k, v, q = (each.transpose(1, 0, 2)[None] for each in cached)
        mixed = ops.attention(q, k, v, causal="bottom_right", kv_len=self.send([self.length]))
        return ops.linear(ops.copy(mixed[0].transpose(1, 0, 2)).reshape(tokens, -1), layer["o"])

    def logits(self, ids):
        """Of the last token. The ids are on the device."""
        ops, positions = self.ops, self.send(np.arange(len(ids)) + self.length)
        self.length += len(ids)
        x = ops.take(self.embedding, ids)
        for layer in self.layers:
            normed, x = ops.add_rmsnorm(self.attend(x, layer, positions), x, layer["norms"][1])
            if "router" in layer:
                routes = ops.moe_route(ops.linear(normed, layer["router"]), CHOSEN)
                x = ops.add(x, ops.moe(normed, *routes, layer["gate_up"], layer["down"]))
            else:
                inner = ops.linear(normed, layer["gate_up"], activation="silu", gated=True)
                x = ops.linear(inner, layer["down"], residual=x)
        return ops.linear(ops.rmsnorm(x[-1:]), self.embedding)


def plain_logits(layers, ids):
    """The same model in PyTorch, in f64 and with no cache."""

    def norm(x, weight=None):
        return functional.rms_norm(x, x.shape[-1:], weight, 1e-6)

    def turn(x):
        angles = torch.arange(len(ids))[:, None] * torch.from_numpy(FREQUENCIES).double()
        turned = torch.complex(*x.chunk(2, -1)) * (1j * angles).exp()
        return torch.cat([turned.real, turned.imag], -1)

    embedding = torch.from_numpy(EMBEDDING).double()
    x = embedding[ids]
    for layer in ({n: torch.from_numpy(x).double() for n, x in each.items()} for each in layers):
        qkv = (norm(x, layer["norms"][0]) @ layer["qkv"].T).view(len(ids), -1, FEATURES)
        q, k, v = qkv.transpose(0, 1).tensor_split(SPLITS)
        q, k = map(turn, map(norm, (q, k), layer["head_norms"]))
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + mixed.transpose(0, 1).flatten(1) @ layer["o"].T
        normed = norm(x, layer["norms"][1])
        gate, up = (normed @ layer["gate_up"].mT).chunk(2, -1)
        y = (functional.silu(gate) * up) @ layer["down"].mT
        if "router" in layer:
            best, chosen = (normed @ layer["router"].T).topk(CHOSEN)
            y = (y[chosen, torch.arange(len(ids))[:, None]] * best.softmax(-1)[..., None]).sum(1)
        x = x + y
    return (norm(x[-1:]) @ embedding.T).numpy()


def assert_generates(ops, device, experts):
    layers = [random_layer(seed, experts) for seed in range(LAYERS)]
    decoder, text = Decoder(ops, device, layers), list(PROMPT)
    ids = decoder.send(text)
    for uniform in np.linspace(0.1, 0.9, STEPS, dtype=F32):
        logits, right = decoder.logits(ids), plain_logits(layers, text)
        np.testing.assert_allclose(logits.numpy(), right, atol=1e-4)
        ids = ops.sample(logits, decoder.send([uniform]))
        sums = np.exp(right[0]).cumsum()
        text.append(int(np.searchsorted(sums, uniform * sums[-1])))
        assert ids.numpy().tolist() == text[-1:]


@MODELS
def test_a_decoder_runs_on_each_device(target, experts):
    assert_generates(opdock, target.kind, experts)


@MODELS
def test_a_decoder_runs_on_a_device_that_has_the_least(with_fake, experts):
    context = with_fake("least", "devices: least")
    assert_generates(context, "least", experts)
    routes = context.counts()["routes"]
    own = {each["op"] for each in routes if each["impl"] == "least/plain"}
    composite = {each["op"] for each in routes if each["impl"] == "composite/steps"}
    assert composite == {"linear", "add_rmsnorm", "rope_put"} | ({"moe"} if experts else set())

    guide = (Path(__file__).parents[2] / "docs" / "vendors.md").read_text()
    table = guide.partition("## The least for a decoder")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (`.*?) \| (.*?) \|", table, re.MULTILINE)
    needed = [ops for ops, models in rows if experts or models == "all"]
    assert own == set(re.findall(r"`(\w+)`", " ".join(needed)))
