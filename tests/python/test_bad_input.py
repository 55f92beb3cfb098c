import collections
import ctypes

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import opdock

A = np.arange(4.0)
pytestmark = pytest.mark.filterwarnings("ignore")


class Liar:
    def __init__(self, answer):
        self.answer = answer

    def __dlpack_device__(self):
        return (1, 0)

    def __dlpack__(self, **options):
        return self.answer()


def used_capsule():
    capsule = torch.utils.dlpack.to_dlpack(torch.ones(4))
    torch.from_dlpack(capsule)
    return capsule


def freed_tensor():
    whole = torch.ones(100_000)
    part = whole[-4:]
    whole.untyped_storage().resize_(0)
    return part


def fake_tensor():
    with torch._subclasses.FakeTensorMode():
        return torch.ones(8)[4:]


def released_view():
    view = memoryview(bytearray(4))
    view.release()
    return view


BAD_ARRAYS = {
    "list": (lambda: [1, 2], TypeError, "lt: b is no array: list"),
    "str": (lambda: "0.5", TypeError, "lt: b is no array: str"),
    "bytes": (lambda: b"abcd", TypeError, "lt: b is no array: bytes"),
    "complex": (lambda: 1j, TypeError, "lt: b is no array: complex"),
    "class": (lambda: np.ndarray, TypeError, "lt: b is no array: type"),
    "none": (lambda: None, TypeError, "lt: b is missing"),
    "complex array": (lambda: A.astype("c8"), TypeError, "dtype complex64"),
    "object array": (lambda: A.astype(object), TypeError, "dtype object"),
    "dates": (lambda: A.astype("M8[s]"), TypeError, "dtype datetime64"),
    "long double": (lambda: A.astype(np.longdouble), TypeError, "which opdock lacks"),
    "swapped": (lambda: A.astype(">f8"), TypeError, "byte order"),
    "masked": (lambda: np.ma.array(A), TypeError, "masked"),
    "field": (lambda: np.zeros(4, "f4,u1")["f0"], ValueError, "not aligned"),
    "unaligned": (lambda: np.zeros(33, "u1")[1:].view("f8"), ValueError, "not aligned"),
    "shape": (lambda: np.ones(3), ValueError, r"f64\[4\] and f64\[3\] do not broadcast"),
    "gradient": (lambda: torch.ones(4, requires_grad=True), ValueError, "b requires a gradient"),
    "negated": (lambda: torch.ones(4, dtype=torch.cfloat).conj().imag, ValueError, "resolve_neg"),
    "sparse": (lambda: torch.ones(4).to_sparse(), TypeError, "no dense tensor"),
    "nested": (lambda: torch.nested.nested_tensor([torch.ones(4)]), TypeError, "nested"),
    "meta": (lambda: torch.ones(4, device="meta"), ValueError, "device meta"),
    "complex tensor": (lambda: torch.ones(4, dtype=torch.cfloat), TypeError, "dtype"),
    "float8": (lambda: torch.ones(4).to(torch.float8_e5m2fnuz), TypeError, "dtype"),
    "rank": (lambda: torch.ones((1,) * 65), ValueError, "rank 65"),
    "freed": (freed_tensor, ValueError, "no memory"),
    "fake": (fake_tensor, TypeError, "a must be a tensor, for PyTorch to trace"),
    "zero tensor": (lambda: torch._efficientzerotensor(4), ValueError, "no memory"),
    "no capsule": (lambda: Liar(lambda: 7), TypeError, "no unused capsule"),
    "used capsule": (lambda: Liar(used_capsule), TypeError, "no unused capsule"),
    "refusal": (lambda: Liar(A.astype("M8[s]").__dlpack__), ValueError, "does not lend"),
    "released": (released_view, ValueError, "released"),
    "characters": (lambda: ctypes.create_string_buffer(4), TypeError, "buffer format"),
    "swapped buffer": (lambda: memoryview(A.astype(">f8")), TypeError, "buffer format"),
}


@pytest.mark.parametrize("name", BAD_ARRAYS)
def test_a_bad_argument_is_named_and_out_is_untouched(name, capfd):
    make, error, message = BAD_ARRAYS[name]
    out = np.ones(4, bool)
    for _ in range(2):  # or what a first call learned of a type could let a second through
        opdock.lt(torch.ones(4), 2)
        with pytest.raises(error, match=message):
            opdock.lt(A, make(), out=out)
    assert out.all()
    assert not capfd.readouterr().err


def test_a_read_only_out():
    out = np.zeros(4, bool)
    out.flags.writeable = False
    for each in (out, memoryview(out), Liar(lambda: out.__dlpack__(max_version=(1, 0)))):
        with pytest.raises(ValueError, match="lt: out is read-only"):
            opdock.lt(A, 9, out=each)
    with pytest.raises(ValueError, match="lt: out is read-only"):
        opdock.lt(A[0], 9, out=np.False_)
    assert not out.any()


def test_what_jax_cannot_give():
    jax = pytest.importorskip("jax")
    a = jax.numpy.ones(4)
    with pytest.raises(ValueError, match="lerp: out is read-only"):
        opdock.lerp(a, a, 0.5, out=a)
    a.delete()
    with pytest.raises(ValueError, match="deleted"):
        opdock.lt(a, 1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: opdock.lt(1, 2), TypeError, "no argument is an array"),
        (lambda: opdock.lt(A), TypeError, "b is missing"),
        (lambda: opdock.lt(A, A, A), TypeError, "takes 2 positional arguments, and got 3"),
        (lambda: opdock.lt(A, A, a=A), TypeError, "a is given twice"),
        (lambda: opdock.lt(A, A, where=A), TypeError, "no parameter 'where'"),
        (lambda: opdock.lt(A, A, out=3), TypeError, "out must be a tensor"),
        (lambda: opdock.lt(A, A, out=()), TypeError, "one item for each"),
        (lambda: opdock.lt(A, A, out=A.copy()), TypeError, r"out must be bool\[4\]"),
        (lambda: opdock.lt(A, A, impl=2), TypeError, "impl must be a str"),
        (lambda: opdock.lt(A, A, impl="cpu\0"), ValueError, "NUL"),
        (lambda: opdock.lt(A, A, impl="cpu/portabel"), ValueError, 'mean "cpu/portable"'),
        (lambda: opdock.lerp(A, 1.0, 0.5), TypeError, "end must be a tensor"),
        (lambda: opdock.lerp(np.arange(4), A, 0.5), TypeError, "start must be f16"),
        (lambda: opdock.lerp(A[1:], A[1:], 0.5, out=A[:3]), ValueError, "overlaps"),
        (lambda: opdock.topk(A, torch.ones(2)), TypeError, "k must be an integer, not an array$"),
        (lambda: opdock.topk(A, A), TypeError, "^topk: k must be an integer, not an array$"),
        (lambda: opdock.topk(A, [2]), TypeError, "an integer, not an object of type list$"),
        (
            lambda: opdock.topk(A, 1, 0, "yes"),
            TypeError,
            "largest must be True or False, not 'yes'",
        ),
        (lambda: opdock.topk(A, 1, index_dtype=A), TypeError, "must be a name, not an array"),
        (
            lambda: opdock.moe_route(A, 1, scale=A),
            TypeError,
            "scale must be a number, not an array",
        ),
        (lambda: opdock.moe_route(A, 1, "max"), ValueError, "scoring must be one of .*, not 'max'"),
        (lambda: opdock.call("lerb", A), opdock.Error, 'mean "lerp"'),
        (lambda: opdock.call(opdock.lt, A), TypeError, "named by a str"),
        (lambda: opdock.asarray([1]), TypeError, "asarray: the argument is no array"),
        (lambda: opdock.asarray(A, device="tpu"), opdock.Error, "tpu"),
        (lambda: opdock.asarray(A, device=0), TypeError, "as a str"),
        (lambda: opdock.Array(), TypeError, "cannot create"),
        (lambda: opdock.Context(config="no-such.yaml"), opdock.Error, "no-such.yaml"),
        (lambda: opdock.Context(config={"config": 1}), TypeError, "PathLike"),
    ],
)
def test_a_bad_call(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_arrays_on_different_devices(toy):
    with pytest.raises(ValueError, match="a is on toy:1 and b is on cpu:0"):
        toy.lt(toy.asarray(A, device="toy:1"), A)


def test_a_result_too_large_for_memory():
    wide = np.broadcast_to(np.float32(0), (1 << 27, 1 << 27))
    with pytest.raises(MemoryError):
        opdock.lt(wide, 1)
    with pytest.raises(opdock.Error, match="cannot allocate"):
        opdock.lt(opdock.asarray(wide), 1)


ANYTHING = st.one_of(
    st.sampled_from([A, A[::-1], A[:0], A[0], A < 1, torch.ones(4), torch.ones(()), np.True_]),
    st.sampled_from(sorted(BAD_ARRAYS)).map(lambda name: BAD_ARRAYS[name][0]()),
    st.one_of(st.integers(), st.floats(), st.text(max_size=3), st.sampled_from(["fancy", "cpu"])),
)


def test_any_arguments_give_a_result_or_a_known_error(toy):
    outcomes = collections.Counter()

    @settings(max_examples=600)
    @given(
        op=st.sampled_from(["lt", "lerp", "copy", "toy.probe"]),
        args=st.lists(ANYTHING, min_size=1, max_size=3),
        kwargs=st.dictionaries(
            st.sampled_from(["impl", "weight", "style", "extra", "size", "\ud800"]),
            ANYTHING,
            max_size=1,
        ),
    )
    def attempt(op, args, kwargs):
        try:
            toy.call(op, *args[: 1 if op == "toy.probe" else None], **kwargs)
            outcomes["result"] += 1
        except (TypeError, ValueError, opdock.Error):
            outcomes["error"] += 1

    attempt()
    assert outcomes["result"]
    assert outcomes["error"]
