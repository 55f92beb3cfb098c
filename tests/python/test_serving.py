"""attention's pages, ragged batches, windows, sinks and lse, against simple ops in f64."""

import functools

import pytest
import torch
from arrays import Backend

import opdock
import opdock.torch

LENGTHS, OFFSETS = [40, 3, 0, 64], [0, 20, 25, 26, 27]
OPTIONS = {"window": 18, "softcap": 3, "k_scale": 0.5, "v_scale": 2}


def inputs(device="cpu", dtype=torch.float32, cache=torch.float32, queries=30):
    generator = torch.Generator().manual_seed(queries)
    normal = functools.partial(torch.randn, generator=generator)
    tensors = {
        "q": normal(1, 4, queries, 64).to(dtype),
        "k": normal(20, 16, 2, 64).to(cache).transpose(1, 2),
        "v": normal(20, 16, 2, 64).to(cache).transpose(1, 2),
        "kv_len": torch.tensor(LENGTHS).int(),
        "sinks": normal(4),
        "page_table": torch.randperm(20, generator=generator)[:16].view(4, 4).int(),
        "q_offsets": torch.tensor(OFFSETS).int(),
    }
    return {name: x.to(device) for name, x in tensors.items()}


def plainly(q, k, v, kv_len, sinks, page_table, q_offsets):
    q, k, v, sinks = (x.cpu().double() for x in (q, k, v, sinks))
    out, lse = torch.zeros_like(q), torch.full(q.shape[:-1], -torch.inf, dtype=q.dtype)
    for entry, length in enumerate(kv_len.tolist()):
        first, end = q_offsets[entry : entry + 2].tolist()
        keys, values = (
            x[page_table[entry].cpu()]
            .transpose(0, 1)
            .flatten(1, 2)[:, :length]
            .repeat_interleave(2, 0)
            for x in (k * OPTIONS["k_scale"], v * OPTIONS["v_scale"])
        )
        scores = (
            torch.tanh(q[0, :, first:end] @ keys.mT / 8 / OPTIONS["softcap"]) * OPTIONS["softcap"]
        )
        age = torch.arange(length - (end - first), length)[:, None] - torch.arange(length)
        scores = scores.masked_fill((age < 0) | (age >= OPTIONS["window"]), -torch.inf)
        logits = torch.cat([scores, sinks[:, None, None].expand(-1, end - first, 1)], -1)
        out[0, :, first:end] = logits.softmax(-1)[..., :-1] @ values
        lse[0, :, first:end] = logits.logsumexp(-1)
    return out, lse


def attend(given, **more):
    return opdock.attention(**given, **OPTIONS, causal="bottom_right", **more)


def assert_right(got, given, room=1e-5):
    got = tuple(x.cpu().double() for x in got)
    torch.testing.assert_close(got, plainly(**given), rtol=0, atol=room)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("dtype", "cache", "room"),
    [
        (torch.float32, torch.float32, 1e-5),
        (torch.float32, torch.float16, 1e-5),
        (torch.bfloat16, torch.float8_e4m3fn, 4e-2),
    ],
    ids=str,
)
def test_every_parameter_combines(device, dtype, cache, room):
    backend = Backend("torch", device)
    backend.require()
    given = inputs(device, dtype, cache)
    for impl in backend.takers("attention", **given, **OPTIONS, causal="bottom_right"):
        out, lse = attend(given, return_lse=True, impl=impl)
        assert (out.dtype, lse.dtype) == (dtype, torch.float32)
        assert_right((out, lse), given, room)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("cache", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
@pytest.mark.parametrize("power", [-110, 0, 40])
def test_an_fp8_cache_keeps_the_whole_range_of_bf16_queries(device, cache, power):
    backend = Backend("torch", device)
    backend.require()
    normal = functools.partial(torch.randn, generator=torch.Generator().manual_seed(0))
    q, k, v = normal(1, 4, 3, 64), normal(1, 1, 20000, 64), normal(1, 1, 20000, 64)
    q[..., 0], k[..., 0] = 2.0 ** torch.arange(0, 60, 5).view(4, 3), 0
    q, k, v = (q * 2.0**power).bfloat16(), k.to(cache), v.to(cache)
    scores = q.double() @ k.double().mT * 2.0**-power
    right = scores.softmax(-1) @ v.double(), scores.logsumexp(-1)
    given = {"q": q.to(device), "k": k.to(device), "v": v.to(device), "scale": 2.0**-power}
    for impl in backend.takers("attention", **given):
        got = opdock.attention(**given, return_lse=True, impl=impl)
        torch.testing.assert_close(tuple(x.cpu().double() for x in got), right, rtol=0, atol=3e-2)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("features", [64, 128, 192, 256])
def test_a_softcap_holds_for_scores_that_rise_fall_and_pass_it(device, dtype, features):
    backend = Backend("torch", device)
    backend.require()
    starts_and_rises = [(0, 25), (-12, 5), (0, 120), (-200, 210), (20, -100), (-200, 0), (-40, 20)]
    normal = functools.partial(torch.randn, generator=torch.Generator().manual_seed(0))
    q, k, v = (normal(1, len(starts_and_rises), count, features) for count in (150, 900, 900))
    q /= features**0.5
    q[..., :2] = torch.tensor(starts_and_rises)[:, None]
    k[..., 0], k[..., 1] = 1, torch.linspace(0, 1, 900)
    q, k, v = (x.to(dtype) for x in (q, k, v))
    scores = 50 * torch.tanh(q.double() @ k.double().mT / 50)
    scores = scores.masked_fill(torch.ones(150, 900).triu(751).bool(), -torch.inf)
    right = scores.softmax(-1) @ v.double(), scores.logsumexp(-1)
    given = {"q": q.to(device), "k": k.to(device), "v": v.to(device)}
    given |= {"scale": 1, "softcap": 50, "causal": "bottom_right"}
    for impl in backend.takers("attention", **given):
        got = opdock.attention(**given, return_lse=True, impl=impl)
        torch.testing.assert_close(tuple(x.cpu().double() for x in got), right, rtol=0, atol=1e-2)


def test_lse_is_returned_only_when_it_is_asked_for_or_given():
    given = inputs()
    out, lse = attend(given, return_lse=True)
    assert torch.equal(attend(given), out)
    into = torch.empty_like(out), torch.empty_like(lse)
    assert attend(given, out=into[0]) is into[0]
    assert attend(given, out=into)[1] is into[1]
    assert torch.equal(into[1], lse)
    with pytest.raises(TypeError, match="takes 7 positional arguments"):
        opdock.attention(out, out, out, None, True, None, None, 5)


def test_torch_ops_has_an_overload_for_lse():
    given = inputs()
    call = functools.partial(torch.ops.opdock.attention, causal=True, corner="bottom_right")
    out, lse = call(**given, **OPTIONS, return_lse=True)
    assert_right((out, lse), given)
    assert torch.equal(call(**given, **OPTIONS), out)
    assert call(**given, **OPTIONS, into_out=(into := torch.empty_like(out))) is None
    assert torch.equal(into, out)
    options = {"causal": True, "corner": "bottom_right", "return_lse": True}
    torch.library.opcheck(
        torch.ops.opdock.attention.lse,
        (),
        given | OPTIONS | options,
        test_utils=("test_schema", "test_faketensor"),
    )


def test_one_compiled_graph_serves_any_number_of_queries():
    def both(given):
        return attend(given, return_lse=True), attend(given, return_lse=False)

    compiled = torch.compile(both, fullgraph=True, dynamic=True, backend="aot_eager")
    for queries, stance in (30, "default"), (37, "fail_on_recompile"):
        given = inputs(queries=queries)
        with torch.compiler.set_stance(stance):
            pair, out = compiled(given)
        assert_right(pair, given)
        assert torch.equal(out, pair[0])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_one_cuda_graph_serves_changing_lengths_offsets_and_tables():
    given = inputs("cuda", torch.bfloat16, torch.bfloat16)
    attend(given, return_lse=True)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = attend(given, return_lse=True)
    for lengths, offsets in ([1, 64, 17, 30], [0, 1, 2, 3, 4]), ([0, 0, 50, 0], [0, 0, 0, 30, 30]):
        given["kv_len"].copy_(torch.tensor(lengths))
        given["q_offsets"].copy_(torch.tensor(offsets))
        given["page_table"].copy_(given["page_table"].flip(0))
        graph.replay()
        assert_right(results, given, 4e-2)


def as_jax(given):
    import jax

    return {name: jax.numpy.asarray(x.numpy()) for name, x in given.items()}


def test_jax_compiles_every_parameter():
    import jax

    given = inputs()
    got = jax.jit(functools.partial(attend, return_lse=True))(as_jax(given))
    assert_right([torch.tensor(x.tolist()) for x in got], given)


@pytest.mark.parametrize(
    "mapped", [("q", "kv_len", "page_table"), ("q", "k", "v", "kv_len"), ("q", "q_offsets")]
)
def test_jax_maps_over_paged_and_ragged_calls(mapped):
    import jax

    given = as_jax(inputs())
    if "q_offsets" not in mapped:
        given["q"] = given["q"][0, :, :8].reshape(4, 4, 2, 64)
        del given["q_offsets"]
    other = given | {name: given[name][::-1] for name in mapped if name != "q_offsets"}
    stacked = given | {name: jax.numpy.stack([given[name], other[name]]) for name in mapped}
    axes = {name: 0 if name in mapped else None for name in given}
    call = functools.partial(attend, return_lse=True)
    results = jax.vmap(call, (axes,))(stacked)
    for index, alone in enumerate((given, other)):
        for got, right in zip(results, call(alone), strict=True):
            assert jax.numpy.allclose(got[index], right, atol=1e-5)
