"""The drop-in among other libraries, in forks, and at the start and end of a process."""

import subprocess
from pathlib import Path

import pytest
import torch
from dropin import in_a_process

either_way = pytest.mark.parametrize("shim", [True, False])

EXTENSION = """
#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/rand.h>
extern "C" void work() {
    const at::Tensor x = at::rand({4, 256, 256});
    at::parallel_for(0, 4, 1, [&](int64_t first, int64_t end) {
        for (; first < end; first++)
            x[first].t().contiguous().lt(0.5), x[first].topk(2), x[first].argsort();
    });
}
"""


def test_an_extension_may_hold_the_gil_while_its_workers_run_ops(tmp_path):
    root, library = Path(torch.__file__).parent, tmp_path / "extension.so"
    command = ["c++", "-std=c++20", "-fopenmp", "-shared", "-fPIC", "-isystem", root / "include"]
    command += ["-xc++", "-", "-L", root / "lib", "-lc10", "-ltorch_cpu", "-o", library]
    subprocess.run(command, input=EXTENSION, text=True, check=True)
    program = """
import ctypes, sys, torch, opdock
torch.set_num_threads(2)
for options in {"shim": False}, {}, {"always": True}:
    with opdock.torch.enable(**options), opdock.flags({"cpu.threads": 2}):
        opdock.torch.stats(reset=True)
        ctypes.PyDLL(sys.argv[1]).work()
print(opdock.torch.stats()["topk"]["opdock"])
"""
    assert in_a_process(program, library).stdout == "4\n"


@pytest.mark.parametrize("options", ["only=()", "", "always=True", "shim=False"])
def test_a_program_that_forks_safely_still_does(options):
    """PyTorch runs these with no threads, and its child would hang if OpenMP had any."""
    program = f"""
import os, signal, numpy, torch, opdock
torch.set_num_threads(2)
opdock.torch.enable({options})
x = torch.from_numpy(numpy.random.default_rng(0).random(32768))
x.argsort(), x.sort(), x.topk(9), x < 0.5
if not os.fork():
    signal.alarm(30)
    with opdock.torch.enable({options}):
        os._exit(int(torch.ones(1 << 20).add(1).topk(1).values))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert in_a_process(program).stdout == "2\n"


@either_way
def test_ops_work_until_the_very_end_and_nothing_is_printed(shim):
    program = f"""
import atexit
atexit.register(lambda: last.work())
import torch, opdock.torch
class Last:
    x, sort = torch.arange(6.0).view(2, 3), torch.ops.opdock.sort.default
    def work(self, print=print):
        x = self.x.T.contiguous()
        print(x.topk(1, 0).values.tolist(), self.sort(-x).tolist()[0])
    __del__ = work
last = Last()
opdock.torch.enable(always=True, shim={shim})
with opdock.flags({{"cpu.threads": 1}}):
    last.work()
"""
    ended = in_a_process(program)
    assert (ended.stdout, ended.stderr) == ("[[2.0, 5.0]] [-3.0, -0.0]\n" * 3, "")


def test_the_first_enable_may_come_while_threads_run_ops():
    program = """
import threading, torch, opdock
x, done = torch.randn(1, 2, 40, 32), threading.Event()
def work():
    attended = torch.nn.functional.scaled_dot_product_attention(x, x, x)
    return x.topk(2).values, x.argsort(), x.mT.contiguous(), x < 0, x.double(), attended
right, wrong = work(), []
def loop():
    while not done.is_set():
        torch.testing.assert_close(work(), right)
threading.excepthook = wrong.append
threads = [threading.Thread(target=loop) for _ in range(3)]
threads += [threading.Thread(target=opdock.torch.enable) for _ in range(3)]
[each.start() for each in threads], [each.join() for each in threads[3:]]
work(), done.set(), [each.join() for each in threads]
print(wrong, "topk" in opdock.torch.stats())
"""
    assert in_a_process(program).stdout == "[] True\n"


def test_another_librarys_overrides_come_and_go_in_any_order():
    program = """
import torch, opdock
def override(mark):
    library = torch.library.Library("aten", "IMPL")
    library.impl("lt.Scalar", lambda x, y: torch.full_like(x, mark), "CPU")
    library.impl("lerp_.Scalar", lambda x, y, weight: x.fill_(mark), "CPU")
    library.impl("argsort", lambda x, *_: torch.full_like(x, mark), "CompositeImplicitAutograd")
    return library
def show():
    x = torch.zeros(1)
    print(int(x < 1), int(x.argsort()), int(x.lerp_(x + 4, 0.5)))
earlier = override(7)
with opdock.torch.enable(always=True):
    show()
show()
earlier._destroy(), show()
opdock.torch.enable(always=True)
later = override(8)
show(), later._destroy(), show()
print(opdock.torch.stats()["lt"]["opdock"])
"""
    right = "1 0 2"
    assert in_a_process(program).stdout.splitlines() == [right, "7 7 7", right, "8 8 8", right, "2"]
