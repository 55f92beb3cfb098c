"""Runs PyTorch's own samples of each replaced op with opdock on, and prints what ran as JSON.

Importing them changes PyTorch's global settings, so this is a program: opinfo.py DEVICE."""

import json
import sys
from collections import Counter
from functools import partial

import torch
from dropin import assert_alike, enabled, outcome, runs
from torch.testing._internal.common_methods_invocations import op_db

ATTENTION = "nn.functional.scaled_dot_product_attention"
REPLACED = {
    name: name for name in ["lt", "le", "gt", "ge", "eq", "ne", "lerp", "topk", "sort", "argsort"]
}
REPLACED |= {"msort": "sort", "clone": "copy", "contiguous": "copy", ATTENTION: "attention"}
REPLACED |= {"multinomial": "multinomial"}
LAYERS = {"softmax": "softmax", "nn.functional.linear": "linear"}
LAYERS |= {"nn.functional.layer_norm": "layernorm", "nn.functional.rms_norm": "rmsnorm"}
REPLACED |= LAYERS


def assert_orders_alike(name, sample, got, expected):
    """PyTorch leaves open the order of ties, and that of an unsorted topk."""
    names = ("k", "dim", "largest", "sorted") if name == "topk" else ("dim", "descending")
    given = dict(zip(names, sample.args, strict=False)) | sample.kwargs
    if given.get("stable") or not sample.input.ndim:
        return assert_alike(got, expected)
    dim = given.get("dim", -1)
    ours, theirs = (each if name == "argsort" else each.indices for each in (got, expected))
    assert (ours.dtype, ours.stride()) == (theirs.dtype, theirs.stride())
    assert ours.sort(dim).values.diff(dim=dim).all()
    picked, wanted = (sample.input.gather(dim, each) for each in (ours, theirs))
    if name != "argsort":
        assert got.values.stride() == expected.values.stride()
        assert_alike(got.values.contiguous(), picked)
    if not given.get("sorted", True):
        picked, wanted = picked.sort(dim).values, wanted.sort(dim).values
    assert_alike(picked, wanted)


def tolerances(name, sample):
    """Both round their sums, whose terms may be much larger than the result."""
    tensors = [x for x in (sample.input, *sample.args) if isinstance(x, torch.Tensor) and x.numel()]
    if name not in ("lerp", ATTENTION, *LAYERS) or not tensors:
        return {}
    if not tensors[0].is_floating_point():
        return {"exact": False} if name in LAYERS else {}
    epsilon, largest = torch.finfo(tensors[0].dtype).eps, max(x.abs().max() for x in tensors)
    steps = 4 if name == "lerp" or epsilon > 1e-4 else 256
    return {"exact": False, "rtol": steps * epsilon, "atol": steps * epsilon * float(largest)}


def check_sample(op, sample):
    call = partial(op, sample.input, *sample.args, **sample.kwargs)
    got, stats = enabled(call)
    expected = outcome(call)
    if op.name in ("topk", "sort", "argsort") and not isinstance(expected, Exception):
        assert_orders_alike(op.name, sample, got, expected)
    else:
        assert_alike(got, expected, **tolerances(op.name, sample))
    return runs(stats).get(REPLACED[op.name], 0)


def gradients(op, sample):
    inputs = [x for x in (sample.input, *sample.args) if getattr(x, "requires_grad", False)]
    result = op(sample.input, *sample.args, **sample.kwargs)
    result = result[0] if isinstance(result, tuple) else result
    return torch.autograd.grad(result.square().sum(), inputs, allow_unused=True)


def check_op(op, device):
    counts = Counter()
    supported = op.supported_dtypes(device)
    for dtype in sorted(supported, key=str):
        for sample in op.reference_inputs(device, dtype):
            try:
                counts["opdock"] += bool(check_sample(op, sample))
            except AssertionError as error:
                raise AssertionError(f"{op.name} {dtype} {sample.summary()}: {error}") from error
            counts["samples"] += 1
    for bad in op.error_inputs(device) if op.error_inputs_func else ():
        sample = bad.sample_input
        call = partial(op, sample.input, *sample.args, **sample.kwargs)
        got, _ = enabled(call)
        assert isinstance(got, bad.error_type), (op.name, got)
        assert_alike(got, outcome(call))
        counts["errors"] += 1
    if op.supports_autograd:
        for sample in op.sample_inputs(device, torch.float64, requires_grad=True):
            call = partial(gradients, op, sample)
            assert_alike(enabled(call)[0], outcome(call), exact=False)
            counts["gradients"] += 1
    return counts


if __name__ == "__main__":
    torch.manual_seed(0)
    chosen = [op for op in op_db if op.name in REPLACED and op.variant_test_name != "with_dtype"]
    print(json.dumps({op.name: check_op(op, sys.argv[1]) for op in chosen}))
