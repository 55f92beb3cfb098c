"""A million calls, of each way through the binding, leave no reference and no memory behind."""

import contextlib
import ctypes
import gc
import sys

import numpy as np
import pytest
import torch
from test_libraries import Bare

import opdock


class MallocInfo(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in [*"abcd", "mapped", *"ef", "used", *"gh"]]


def heap_bytes():
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallocInfo
    info = mallinfo()
    return info.used + info.mapped


def fails(function, *args, **kwargs):
    with contextlib.suppress(TypeError, ValueError):
        function(*args, **kwargs)
        pytest.fail("no error")


def with_flags(context, a):
    with context.flags({"cpu.threads": 1}):
        context.explain("lt", a, 2**70)


WAYS = {
    "numpy": (1_000_000, lambda c, a, t: c.lerp(a, a, 0.5)),
    "torch": (1_000_000, lambda c, a, t: c.lerp(t, t, c.lerp(t, a, 0.5, out=t))),
    "impl": (100_000, lambda c, a, t: c.lt(a, np.float32(1), impl="cpu/portable")),
    "scratch": (100_000, lambda c, a, t: c.call("toy.probe", t, 64, "fancy", out=(None, None))),
    "capsule": (50_000, lambda c, a, t: c.lt(Bare(a), memoryview(a))),
    "export": (20_000, lambda c, a, t: (np.from_dlpack(c.asarray(t)), c.asarray(a).__dlpack__())),
    "device": (20_000, lambda c, a, t: c.asarray(a[::2], device="toy").numpy()),
    "packed": (20_000, lambda c, a, t: c.linear(t, c.pack(a[None]))),
    "view": (20_000, lambda c, a, t: c.asarray(a).reshape(2, 4).T[1]),
    "flags": (20_000, lambda c, a, t: with_flags(c, a)),
    "bad type": (50_000, lambda c, a, t: fails(c.lerp, a, Bare(a), [])),
    "bad shape": (50_000, lambda c, a, t: fails(c.lt, t, a[:3], impl="cpu")),
    "bad choice": (50_000, lambda c, a, t: fails(c.call, "toy.probe", a, style="x")),
    "context": (300, lambda c, a, t: opdock.Context().lt(a, 1, impl="cpu")),
}


@pytest.mark.parametrize("way", WAYS)
def test_nothing_is_left_behind(toy, way):
    calls, work = WAYS[way]
    a, t = np.ones(8), torch.ones(8, dtype=torch.float64)
    watched = [a, t, a.dtype, t.dtype, toy._engine, None, True, False, np.ndarray, opdock.Array]

    def after(count):
        for _ in range(count):
            work(toy, a, t)
        gc.collect()
        return np.array(
            [heap_bytes() // 8, sys.getallocatedblocks(), *map(sys.getrefcount, watched)]
        )

    before = after(100)
    growth = after(calls) - before
    assert growth[0] < max(calls // 10, 2000), "words of the C heap"
    assert abs(growth[1:]).max() < max(calls // 100, 100), f"blocks, then references: {growth[1:]}"
