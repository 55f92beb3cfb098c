"""An op's error may be twice that of PyTorch's steps, plus epsilon times the largest result."""

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as functional
from arrays import BF16, Backend

F16, F32 = np.dtype("f2"), np.dtype("f4")
DTYPES = pytest.mark.parametrize("dtype", [F32, BF16, F16], ids=str)
TORCH = Backend("torch", "cpu")


def normal(seed, shape, dtype, spread=1.0):
    return np.random.default_rng(seed).normal(0, spread, shape).astype(dtype)


def assert_within_bound(results, steps, *arrays):
    exact = steps(*(torch.from_numpy(x.astype("f8")) for x in arrays)).numpy()
    theirs = steps(*map(TORCH.send, arrays)).double().numpy()
    bound = 2 * abs(theirs - exact).max() + ml_dtypes.finfo(arrays[0].dtype).eps * abs(exact).max()
    for name, result in results.items():
        assert result.dtype == arrays[0].dtype
        assert abs(result.astype("f8") - exact).max() <= bound, name


def product_on(target):
    """PyTorch's product. In f32 its CPU kernels keep many partial sums, while on cuda it has cuBLAS
    add a result's terms in order. So there, that is how the product is taken here."""

    def in_order(x, weight, bias=None):
        if x.dtype != torch.float32:
            return functional.linear(x, weight, bias)
        sums = torch.from_numpy((x[:, None] * weight).numpy().cumsum(-1)[..., -1])
        return sums if bias is None else sums + bias

    return in_order if target.kind == "cuda" else functional.linear


def normed(x, weight, offset=0.0):
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    unit = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)
    return (unit * (weight.to(wide.dtype) + offset)).to(x.dtype)
