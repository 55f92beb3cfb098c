"""Random views that exist twice: in NumPy, for the answer, and in the library under test."""

import ctypes
import functools
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import strategies as st

import opdock

BF16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [np.dtype("f2"), BF16, np.dtype("f4"), np.dtype("f8")]
DTYPES = [np.dtype(code) for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")] + FLOATS

_POWERS = [2**bits for bits in (7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64)]
EDGE_INTEGERS = [sign * (at + by) for at in [1, *_POWERS] for by in (-1, 0, 1) for sign in (1, -1)]
EDGE_FLOATS = [0.1, 0.3, 0.5, -0.5, 2.5, -0.0, 6e-8, 1e-40, 5e-324, 65504.0, 3.4e38, 1e300]
EDGE_FLOATS += [np.inf, -np.inf, np.nan]


def bits(array):
    return array.view(f"u{array.itemsize}")


def widened(array):
    """NumPy's rules leave bf16 out, and f32 holds it exactly."""
    return array.astype("f4") if array.dtype == BF16 else array


@functools.cache
def _edges(dtype):
    if dtype in FLOATS:
        with np.errstate(all="ignore"):
            return np.array([*map(float, EDGE_INTEGERS), *EDGE_FLOATS]).astype(dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.array([each for each in EDGE_INTEGERS if low <= each <= high], dtype)


def hard_values(rng, dtype, count):
    """Edge values that other dtypes share, mixed with random bits."""
    edges = rng.choice(_edges(dtype), count)
    if dtype.kind != "b":
        noise = rng.integers(0, 256, count * dtype.itemsize, dtype="u1").view(dtype)
        np.copyto(edges, noise, where=rng.random(count) < 0.3)
    return edges


def ordinary_values(rng, dtype, count):
    return rng.normal(0.3, 1, count).astype(dtype)


@dataclass(frozen=True)
class Backend:
    library: str
    device: str

    def __str__(self):
        return f"{self.library}-{self.device}"

    def require(self):
        if self.device == "cuda" and not torch.cuda.is_available():
            pytest.skip("no GPU")
        pytest.importorskip(self.library)

    def has(self, dtype):
        return not (self.library == "cupy" and dtype == BF16)

    def send(self, array):
        """A copy of a contiguous NumPy array."""
        if self.library == "torch":
            signed = torch.from_numpy(array.view(f"i{array.itemsize}").copy()).to(self.device)
            return signed.view(getattr(torch, array.dtype.name))
        return __import__(self.library).array(array)

    def fetch(self, array):
        if self.library != "torch":
            return array.get() if self.library == "cupy" else array
        signed = array.view(getattr(torch, f"int{8 * array.element_size()}"))
        return signed.cpu().numpy().view(str(array.dtype).removeprefix("torch."))

    def takers(self, op, *args, **kwargs):
        """Every implementation that accepts the call."""
        candidates = opdock.explain(op, *args, **kwargs)["candidates"]
        verdicts = ("chosen", "accepts") + ("on request",) * (self.device == "cpu")
        names = [each["name"] for each in candidates if each["verdict"] in verdicts]
        assert names
        return names


BACKENDS = [
    Backend("numpy", "cpu"),
    Backend("torch", "cpu"),
    Backend("torch", "cuda"),
    Backend("cupy", "cuda"),
]


@dataclass(frozen=True)
class View:
    """A way to cut `shape` out of a larger flat buffer."""

    shape: tuple
    order: tuple  # of the axes in memory, outermost first
    steps: tuple
    margin: int  # elements before the first, and after each row

    @property
    def stored_shape(self):
        lengths = [self.shape[axis] * abs(self.steps[axis]) for axis in self.order]
        return (*lengths[:-1], lengths[-1] + self.margin) if lengths else ()

    @property
    def size(self):
        return self.margin + int(np.prod(self.stored_shape))

    def cut(self, flat):
        stored = flat[self.margin :].reshape(self.stored_shape)
        axes = tuple(map(int, np.argsort(self.order)))
        turned = stored.permute(axes) if torch.is_tensor(flat) else stored.transpose(axes)
        pairs = list(zip(self.shape, self.steps, strict=True))
        picked = turned[(*(slice(0, n * abs(step), abs(step)) for n, step in pairs), ...)]
        return picked[(*(slice(None, None, -1 if step < 0 else 1) for step in self.steps), ...)]


def shapes():
    """Some short, and some long enough for vectors, packs and tiles."""
    short = st.lists(st.integers(0, 4), max_size=5)
    long = st.lists(st.sampled_from([1, 3, 8, 16, 40, 67]), min_size=1, max_size=2)
    return st.one_of(long, st.tuples(st.integers(60, 700)), short).map(tuple)


@st.composite
def views(draw, backend, shape, broadcast=False):
    if broadcast and draw(st.booleans()):
        kept = shape[draw(st.integers(0, len(shape))) :]
        shape = tuple(draw(st.sampled_from([length, 1])) for length in kept)
    order = tuple(draw(st.permutations(range(len(shape)))))
    if draw(st.booleans()):
        return View(shape, order, (1,) * len(shape), 0)
    step = st.sampled_from([1, 2] if backend.library == "torch" else [1, 2, -1, -3])
    return View(shape, order, tuple(draw(step) for _ in shape), draw(st.integers(0, 3)))


def twins(backend, view, dtype, rng, values=hard_values):
    """The view in NumPy, and with equal values in the backend."""
    flat = values(rng, dtype, view.size)
    return view.cut(flat), view.cut(backend.send(flat))


class Output:
    """A view to write to, in a buffer whose other elements must stay as they were."""

    def __init__(self, backend, view, dtype):
        self.backend, self.view = backend, view
        self.before = np.full(view.size * dtype.itemsize, 0x5A, "u1").view(dtype)
        self.flat = backend.send(self.before)
        self.array = view.cut(self.flat)

    def read(self):
        after = self.backend.fetch(self.flat)
        self.view.cut(bits(self.before))[...] = self.view.cut(bits(after))
        np.testing.assert_array_equal(bits(after), bits(self.before), "a stray write")
        return self.view.cut(after)


class Managed:
    """Says that an array is in CUDA's managed memory, whose device id is always 0."""

    def __init__(self, inner):
        self.inner = inner

    def __dlpack_device__(self):
        return 13, 0

    def __dlpack__(self, stream=None):
        capsule = self.inner.__dlpack__()
        pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        (ctypes.c_int32 * 2).from_address(tensor + 8)[:] = self.__dlpack_device__()
        return capsule
