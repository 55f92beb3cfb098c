"""Each library's arrays go in with no copy, and come out as its own."""

import array
import ctypes
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from arrays import Managed

import opdock

SEEN_SCRATCH = 3
TESTS = Path(__file__).parents[1]


class Bare:
    """An array of an unknown library, from before DLPack 1."""

    def __init__(self, inner):
        self.inner = inner

    def __dlpack_device__(self):
        return self.inner.__dlpack_device__()

    def __dlpack__(self, stream=None):
        return self.inner.__dlpack__(stream=stream)


def peak_of(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_results_are_plain_contiguous_arrays_of_the_callers_library(backend):
    a = backend.send(np.arange(6, dtype="f4").reshape(2, 3))
    mask = opdock.lt(2, a.T)
    assert type(mask) is type(a)
    assert mask.device == a.device
    assert mask.is_contiguous() if backend.library == "torch" else mask.flags.c_contiguous
    assert mask.tolist() == [[False, True], [False, True], [False, True]]


def test_numpy_views_are_not_copied():
    a = np.ones((1000, 1000))
    out = np.empty((500, 1000), bool)
    assert peak_of(lambda: opdock.lt(a[::-2], a.T[::2], out=out)) < 100_000


def test_dtypes_that_are_equal_but_not_the_same_object():
    for a in (pickle.loads(pickle.dumps(np.arange(3))), np.arange(3, dtype=np.longlong)):
        assert opdock.eq(a, 1).tolist() == [False, True, False]


def test_read_only_and_rank_64_inputs():
    a = np.broadcast_to(np.arange(2.0).reshape((2,) + (1,) * 63), (2,) + (1,) * 62 + (3,))
    np.testing.assert_array_equal(opdock.gt(a, 0), a > 0, strict=True)


def test_out_decides_the_type_and_else_the_first_array_does():
    a, t = np.arange(3.0), torch.ones(3)
    assert type(opdock.lt(a, t)) is np.ndarray
    assert type(opdock.lt(t, a)) is torch.Tensor
    assert type(opdock.lt(np.float32(1), torch.tensor(2))) is torch.Tensor
    assert opdock.lt(a, a[::-1], out=torch.empty(3, dtype=torch.bool)).tolist() == [1, 0, 0]


def test_a_torch_result_is_like_any_other_tensor():
    result = opdock.lerp(torch.zeros(3), torch.ones(3), 0.25)
    assert result.resize_(100)[:3].tolist() == [0.25] * 3
    assert not result.is_inference()
    with torch.inference_mode():
        assert opdock.lt(torch.zeros(3), 1).is_inference()


def test_autograd_learns_of_a_write_to_a_saved_tensor():
    saved = torch.ones(3)
    loss = (torch.ones(3, requires_grad=True) * saved).sum()
    opdock.lerp(saved, torch.zeros(3), 0.5, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_parameters_are_taken_under_no_grad():
    average = torch.nn.Parameter(torch.zeros(3))
    with torch.no_grad():
        opdock.lerp(average, torch.nn.Parameter(torch.ones(3)), 0.25, out=average)
    assert average.tolist() == [0.25] * 3


def test_a_subclass_of_tensor():
    class Tagged(torch.Tensor):
        pass

    assert opdock.lt(torch.arange(3).as_subclass(Tagged)[1:], 2).tolist() == [True, False]


def test_this_pytorch_has_the_fast_path():
    from opdock import _torch

    assert None not in _torch.PLAIN.exchange, "calls on tensors are right, but much slower"
    assert _torch._find_stable_getters() or torch.__version__ < "2.16"


@pytest.mark.parametrize(
    "removed",
    [
        "torch.Tensor.__dlpack_c_exchange_api__",
        "torch._C._parse_dispatch_key",
        "torch._C._dynamo.guards._empty_strided_cpu",
    ],
)
def test_pytorchs_internals_are_optional(removed):
    program = f"""
import torch, opdock
del {removed}
for _ in range(2):
    print(opdock.lt(torch.arange(6).view(2, 3).T[1:], 3).tolist())
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed == "[[True, False], [True, False]]\n" * 2


def test_scratch_comes_from_pytorchs_allocator(toy):
    toy.call("toy.probe", torch.ones(1))
    with torch.profiler.profile(profile_memory=True) as profile:
        seen, _ = toy.call("toy.probe", torch.ones(1), scratch=1 << 20)
    changes = [event.cpu_memory_usage for event in profile.events()]
    assert max(changes) >= 1 << 20
    assert min(changes) == -max(changes)
    assert seen[SEEN_SCRATCH] % 256 == 0


def test_an_allocators_exception_reaches_the_caller(toy):
    with pytest.raises(MemoryError):
        toy.call("toy.probe", np.ones(1 << 15), scratch=1 << 60)


def test_jax_arrays():
    jax = pytest.importorskip("jax")
    for device in {jax.devices()[0], jax.devices("cpu")[0]}:
        start = jax.device_put(jax.numpy.arange(4, dtype="bfloat16"), device)
        result = opdock.lerp(start, start + 2, np.float32(0.5))
        assert isinstance(result, jax.Array)
        assert (result.devices(), result.dtype) == ({device}, start.dtype)
        assert result.tolist() == [1, 2, 3, 4]
        assert opdock.lt(start, 2).tolist() == [True, True, False, False]
        assert opdock.lt(start[:0], 2).shape == (0,)


def test_jax_shares_memory_both_ways():
    jax = pytest.importorskip("jax")
    theirs = jax.device_put(np.arange(64, dtype="f4"), jax.devices("cpu")[0])
    assert opdock.asarray(theirs).numpy().ctypes.data == theirs.unsafe_buffer_pointer()
    ours = opdock.copy(opdock.asarray(theirs))
    assert jax.numpy.from_dlpack(ours).unsafe_buffer_pointer() == ours.numpy().ctypes.data


def test_a_jax_result_is_on_its_inputs_cpu_device():
    pytest.importorskip("jax")
    program = """
import jax, opdock
jax.config.update("jax_num_cpu_devices", 3)
x = jax.device_put(jax.numpy.float32([5, 7, 6]), jax.devices("cpu")[2])
print([(result.device.id, result.tolist()) for result in opdock.topk(x, 2)])
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed == "[(2, [7.0, 6.0]), (2, [1, 2])]\n"


def test_managed_memory_is_on_the_gpu_that_the_driver_names(monkeypatch, tmp_path):
    """The toy plugin stands in for cuda, with its two devices."""
    source = (TESTS / "fakes" / "toy.c").read_text().replace('"toy"', '"cuda"')
    source = source.replace('"toy.probe"', '"cuda.probe"')
    includes = [f"-I{TESTS / 'fakes'}", f"-I{TESTS.parent / 'core' / 'include'}"]
    words = ["cc", "-shared", "-fPIC", *includes, "-xc", "-", "-o", tmp_path / "cuda.so"]
    subprocess.run(words, input=source, text=True, check=True, umask=0o022)
    manifest = 'manifest: 1\nname: cuda\nversion: 1.0.0\nabi: "1.0"\nlibrary: cuda.so\n'
    (tmp_path / "cuda.yaml").write_text(f"{manifest}devices: cuda\nprovides: [cuda, cpu]")
    (tmp_path / "cuda.yaml").chmod(0o644)
    monkeypatch.setenv("OPDOCK_PLUGIN_PATH", str(tmp_path))
    context, a = opdock.Context(), np.ones(3)

    class Driver:
        def cuPointerGetAttribute(self, ordinal, attribute, address):
            ctypes.cast(ordinal, ctypes.POINTER(ctypes.c_int))[0] = 1
            return (attribute, address.value) != (9, a.ctypes.data)

    monkeypatch.setattr(ctypes, "CDLL", lambda name: Driver())
    assert context.asarray(Managed(a)).device == "cuda:1"
    with pytest.raises(ValueError, match="lt: a claims to be in managed memory"):
        context.lt(Managed(a.copy()), 1)


def test_any_other_array_with_dlpack():
    a = np.arange(4.0)
    assert opdock.lt(Bare(a[::2]), 1).numpy().tolist() == [True, False]
    opdock.lerp(a, np.zeros(4), 0.5, out=Bare(a))
    assert a.tolist() == [0, 0.5, 1, 1.5]


@pytest.mark.parametrize("code", "bBhHiIlLqQfd")
def test_any_other_array_with_a_buffer(code):
    assert opdock.lt(memoryview(array.array(code, [1, 2, 3]))[::-2], 2).numpy().tolist() == [0, 1]


def test_a_ctypes_array_may_be_written():
    out = (ctypes.c_bool * 2)()
    opdock.lt((ctypes.c_int16 * 2)(-1, 1), 0, out=out)
    assert list(out) == [True, False]


def test_no_array_library_is_needed_or_imported():
    program = """
import array, sys, opdock
out = memoryview(bytearray(2)).cast("?")
opdock.lt(array.array("f", [0, 2]), 1, out=out)
print(out.tolist(), {"numpy", "torch", "jax"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program]) == b"[True, False] set()\n"


@pytest.mark.parametrize("in_parent", ["pass", "import opdock; opdock.lt(a, 1)"])
def test_a_child_forked_after_pytorch_used_its_threads_does_not_hang(in_parent):
    program = f"""
import os, signal, sys, torch
torch.set_num_threads(2)
a = torch.zeros(1 << 20).add_(2).numpy()
{in_parent}
if os.fork() == 0:
    signal.alarm(30)
    import opdock
    os._exit(int(opdock.lt(a, 1).any()))
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    subprocess.run([sys.executable, "-c", program], check=True)
