"""`pack`, `unpack` and `quantize`, on the encodings of real checkpoints, and the fp8 casts."""

import ml_dtypes
import numpy as np
import pytest
from arrays import BF16, bits
from devices import assert_all_equal

import opdock

F16, F32 = np.dtype("f2"), np.dtype("f4")
FP8 = pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
# The dtype and bits of a value, the group, and the dtypes of scale and offset. Integer ones have
# f16 super-scales.
ENCODINGS = {
    "Q4_0": ("i1", 4, 32, F16, None),
    "Q5_0": ("i1", 5, 32, F16, None),
    "Q8_0": ("i1", 8, 32, F16, None),
    "Q4_K": ("u1", 4, 32, "u1", "u1"),
    "Q5_K": ("u1", 5, 32, "u1", "u1"),
    "Q6_K": ("i1", 6, 16, "i1", None),
    "GPTQ": ("u1", 4, 128, F16, F16),
    "GPTQ 8": ("u1", 8, 128, BF16, BF16),
}


def random_integers(rng, dtype, width, shape):
    low = -(1 << width - 1) if dtype == "i1" else 0
    return rng.integers(low, low + (1 << width), shape).astype(dtype)


def encoded(encoding, rows, depth):
    """The arguments of `pack`. Factors have few bits, so that all that follows is exact in f32."""
    dtype, width, group, *factor_dtypes = ENCODINGS[encoding]
    rng = np.random.default_rng(0)
    parts = {"weight": random_integers(rng, dtype, width, (rows, depth)), "bits": width}
    for name, kind in zip(("scale", "offset"), factor_dtypes, strict=True):
        if isinstance(kind, str):
            parts[name] = random_integers(
                rng, kind, 6 if kind == "u1" else 8, (rows, depth // group)
            )
            name, group_of_floats, kind = f"super_{name}", 256, F16
        else:
            group_of_floats = group
        if kind is not None:
            parts[name] = (rng.integers(-15, 16, (rows, depth // group_of_floats)) / 256).astype(
                kind
            )
    return parts


def decoded(parts):
    depth = parts["weight"].shape[-1]

    def spread(name, default):
        part = parts.get(name)
        return default if part is None else part.astype("f8").repeat(depth // part.shape[-1], -1)

    scale, offset = spread("scale", 1) * spread("super_scale", 1), spread("offset", 0)
    return parts["weight"] * scale + offset * spread("super_offset", 1)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_an_encoding_is_held_exactly(target, encoding):
    parts = encoded(encoding, 37, 512)
    values = decoded(parts)
    columns = np.arange(70) * 73 % 512
    for packed in target.packed(**parts):
        assert packed.shape == (37, 512)
        assert_all_equal(target.results("unpack", packed), values)
        for picked in columns[:1], columns:
            x = np.eye(512, dtype=F32)[picked]
            assert_all_equal(target.products(x, [packed]), values.T[picked])


def test_a_stack_packs(target):
    parts = {
        n: x.reshape(3, 7, -1) if n != "bits" else x for n, x in encoded("GPTQ", 21, 256).items()
    }
    for packed in target.packed(**parts):
        assert packed.shape == (3, 7, 256)
        assert_all_equal(target.results("unpack", packed), decoded(parts))


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("shape", [(4096, 14336), (128256, 2048), (512, 2048)], ids=str)
def test_a_packed_weight_takes_little_more_than_its_bits(target, encoding, shape):
    """The size follows from the shapes, so this asks for it and packs nothing."""
    op = opdock._context.default_context()._find("pack")[0]
    parts = encoded(encoding, 1, shape[1])
    width = parts.pop("bits")
    least = shape[0] * (sum(x.nbytes for x in parts.values()) - shape[1] * (8 - width) // 8)
    for name, part in parts.items():
        dtype = opdock.asarray(part).dtype
        parts[name] = op.engine.placeholder(dtype, (shape[0], part.shape[1]), target.kind)
    for tokens in 1, 512:
        ((_, _, (nbytes,), layout),), _ = op.plan(**parts, bits=width, tokens=tokens)
        assert nbytes <= 1.03 * least, layout


@pytest.mark.parametrize("width", [4, 8])
def test_quantize_rounds_to_nearest(target, width):
    weight = np.random.default_rng(1).normal(0, 0.1, (9, 256)).astype(F32)
    for name, (q, scale, offset) in target.results("quantize", weight, width, 64).items():
        assert (q.dtype, q.max(), scale.shape) == (np.uint8, 2**width - 1, (9, 4)), name
        error = abs(decoded({"weight": q, "scale": scale, "offset": offset}) - weight)
        assert (error <= 0.501 * scale.repeat(64, -1)).all(), name


@FP8
def test_quantize_to_fp8_packs(target, dtype):
    weight = np.random.default_rng(1).normal(0, 0.1, (9, 256)).astype(F32)
    for name, parts in target.results("quantize", weight, dtype=dtype).items():
        assert parts[0].dtype == dtype
        values = opdock.unpack(target.packed(*parts)[0]).numpy()
        relative = float(ml_dtypes.finfo(dtype).eps) / 2
        np.testing.assert_allclose(values, weight, relative, 1e-5, err_msg=name)


@pytest.mark.parametrize(("dtype", "value"), [("u1", 16), ("i1", 8), ("i1", -9)])
def test_a_value_past_its_bits_is_refused(target, dtype, value):
    weight = np.zeros((40, 256), dtype)
    weight[33, 201] = value
    with pytest.raises(ValueError, match=r"pack.*does not fit 4"):
        target.packed(weight, bits=4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda w: opdock.quantize(w.astype(F32), 4, 64),
            ValueError,
            "64 does not divide K, which is 96",
        ),
        (
            lambda w: opdock.pack(w, np.ones((4, 5), F32)),
            ValueError,
            "do not divide K, which is 96",
        ),
        (lambda w: opdock.pack(w, np.ones((4, 2), F32)), ValueError, "a group has .*, not 48"),
        (lambda w: opdock.pack(w, np.ones((3, 4), F32)), ValueError, r"must be \[N,K/G\], not f32"),
        (lambda w: opdock.pack(w, w[:, :3], w[:, :6]), ValueError, r"offset must be u8\[4,3\]"),
        (lambda w: opdock.pack(w, bits=3), ValueError, "bits must be 4, 5, 6 or 8"),
        (lambda w: opdock.pack(w.astype(F32), bits=4), TypeError, "quantize makes one"),
        (lambda w: opdock.unpack(w), TypeError, "packed must be an opdock.Packed, not an array"),
    ],
)
def test_bad_parts_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(np.zeros((4, 96), "u1"))


# ---- fp8 ----


def assert_same_numbers(results, expected):
    """A NaN may have any bits."""
    nans = np.isnan(expected.astype(F32))
    for name, result in results.items():
        np.testing.assert_array_equal(np.isnan(result.astype(F32)), nans, name)
        np.testing.assert_array_equal(bits(result)[~nans], bits(expected)[~nans], name)


@FP8
@pytest.mark.parametrize("wide", [F16, BF16, F32], ids=str)
def test_every_fp8_pattern_widens_exactly(target, dtype, wide):
    patterns = np.tile(np.arange(256, dtype="u1"), 17).view(dtype)
    assert_same_numbers(target.results("copy", patterns, dtype=wide), patterns.astype(wide))


@FP8
@pytest.mark.parametrize("wide", [F16, BF16, F32], ids=str)
def test_a_cast_to_fp8_rounds_once_and_saturates(target, dtype, wide):
    """Every half value is tried. In f32, so are their neighbours, which lie just off each tie."""
    halves = np.arange(1 << 16, dtype="u2").view(BF16 if wide == F32 else wide)
    values = halves.astype(wide)
    if wide == F32:
        values = np.concatenate([bits(values) - 1, bits(values), bits(values) + 1]).view(F32)
    largest = float(ml_dtypes.finfo(dtype).max)
    with np.errstate(invalid="ignore"):
        exact = values.astype(F32)
        kept = np.isinf(exact) & (dtype == ml_dtypes.float8_e5m2)
        expected = np.where(kept, exact, exact.clip(-largest, largest)).astype(dtype)
    assert_same_numbers(target.results("copy", values, dtype=dtype), expected)


@FP8
def test_every_fp8_pattern_is_a_weight(target, dtype):
    weight = np.arange(256, dtype="u1").view(dtype)[:, None].repeat(64, 1)
    x = np.full((1, 64), 1 / 64, F32)
    results = target.products(x, [weight, *target.packed(weight)])
    assert_all_equal(results, weight.astype("f8").T[:1])
