"""The cpu device in a program's threads: how many it starts, and what it does without any."""

import subprocess
import sys
import threading

import numpy as np
import pytest
from conftest import BUILD

import opdock


def printed_by(program):
    return subprocess.check_output([sys.executable, "-c", program], text=True, timeout=300)


def test_torchs_count_of_threads_applies_on_every_thread():
    program = """
import concurrent.futures, numpy, opdock
a = numpy.zeros((64, 1 << 14), "f")
opdock.lt(a[0, :9], 1)
import torch
def tasks(x):
    return opdock.explain("topk", x, 5)["plan"].rpartition(" ")[2]
for count in 1, 3:
    torch.set_num_threads(count)
    for x in a, torch.from_numpy(a):
        print(concurrent.futures.ThreadPoolExecutor().submit(tasks, x).result(), end=" ")
"""
    assert printed_by(program) == "1 1 3 3 "


@pytest.mark.parametrize("imports", ["pass", "import torch"])
def test_a_call_is_right_with_no_room_for_a_thread(imports):
    program = f"""
import numpy as np, opdock, resource
{imports}
x = np.arange(1 << 18); out = np.zeros(x.shape, bool)
with opdock.flags({{"cpu.threads": 2}}):
    opdock.lt(x[:4], 1)
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 20),) * 2)
    print(np.count_nonzero(opdock.lt(x, 200000, out=out)))
"""
    assert printed_by(program) == "200000\n"


def test_a_child_may_use_pytorch_after_its_parent_used_only_opdock():
    program = """
import numpy, opdock, os, signal, torch
torch.set_num_threads(2)
for _ in range(50):
    opdock.argsort(numpy.random.rand(30000))
if os.fork() == 0:
    signal.alarm(60)
    os._exit(int(torch.ones(1 << 20).add(1).sum()) >> 20)
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert printed_by(program) == "2\n"


@pytest.mark.skipif("sanitize" in BUILD.name, reason="sanitizers enlarge every frame")
def test_ops_run_on_a_stack_of_64_kib():
    x = np.random.default_rng(1).random((1 << 10, 1 << 9), np.float32)
    q = x.reshape(1, 8, -1, 128)[:, :, :100]

    def run_all(context):
        return [
            context.partition(x.ravel(), 1000),
            context.argsort(x.ravel()),
            context.topk(x.ravel(), 50)[1],
            context.copy(x.T),
            context.lerp(x.T, x.T.astype(np.float16), 0.5),
            context.moe_route(x, 4)[1],
            context.attention(q, q, q, causal=True),
        ]

    got = []
    usual = threading.stack_size(64 << 10)
    try:
        thread = threading.Thread(target=lambda: got.extend(run_all(opdock.Context())))
        thread.start()
    finally:
        threading.stack_size(usual)
    thread.join()
    for small, right in zip(got, run_all(opdock), strict=True):
        np.testing.assert_array_equal(small, right)
