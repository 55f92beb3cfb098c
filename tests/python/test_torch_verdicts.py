"""The shim measures a kind of call once, and keeps its verdict.

So that none depends on who is faster, a test writes the verdicts, or makes PyTorch's kernel sleep.
"""

import json
import re
from functools import partial

import pytest
from dropin import DEVICES, cache_with_shim, in_a_process, needs_gpu

# PyTorch's topk becomes slow, and counts its calls.
PRELUDE = """
import json, sys, time, torch, opdock.torch
from opdock.torch import enable, stats
device = sys.argv[1]
calls = []
def slow(x, k, dim=-1, largest=True, sorted=True):
    calls.append(k)
    time.sleep(0.03)
    x.is_cuda and torch.cuda._sleep(1 << 22)
    out = x.new_empty(0), x.new_empty(0, dtype=torch.int64)
    return tuple(torch.topk(x, k, dim, largest, sorted, out=out))
library = torch.library.Library("aten", "IMPL")
library.impl("topk", slow, device.upper())
def who(*shape, k=2):
    stats(reset=True), calls.clear()
    torch.randn(shape, device=device).topk(k)
    counted = stats()["topk"]
    assert counted["opdock"] + counted["torch"] == 1
    return [*counted["why"], "opdock"][0], len(calls) > counted["torch"]
enable()
"""
MEASURED, TAKEN, LEFT = ["opdock", True], ["opdock", False], ["PyTorch is as fast on it", False]


@pytest.fixture
def run(tmp_path):
    """Gives the value of a program's last line."""
    cache = cache_with_shim(tmp_path)

    def value_of(program, device="cpu", **environment):
        *body, last = program.split("\n")
        whole = "\n".join([PRELUDE, *body, f"print(json.dumps({last}))"])
        return json.loads(in_a_process(whole, device, XDG_CACHE_HOME=cache, **environment).stdout)

    return value_of


@pytest.fixture
def stored(tmp_path):
    def file():
        (path,) = tmp_path.glob("opdock/torch-verdicts-*")
        return path

    return file


@pytest.mark.parametrize("device", DEVICES)
def test_a_call_is_measured_once_for_all_like_it_and_for_later_processes(run, stored, device):
    run = partial(run, device=device)
    calls = "[who(4, 1000), who(4, 1000), who(4, 1024), who(4, 1025), who(4, 1000, k=9)]"
    assert run(calls) == [MEASURED, TAKEN, TAKEN, MEASURED, MEASURED]
    assert re.fullmatch(r"([0-9a-f]{16} opdock topk [\d.]+\n){3}", stored().read_text())
    first, second, third = stored().read_text().splitlines(keepends=True)
    damaged = "\0\xff junk\n" + second[:9] + "\n"
    stored().write_text(first.replace("opdock", "torch") + first + damaged + third)
    assert run(calls) == [LEFT, LEFT, LEFT, MEASURED, TAKEN]


def test_a_verdict_does_not_change_within_a_process(run):
    program = """
first = who(4, 1000)
from opdock.torch._build import cache_folder
(path,) = cache_folder().glob("torch-verdicts-*")
path.write_text(path.read_text().replace("opdock", "torch") * 2)
[first, who(4, 2000), opdock.torch.disable() and enable() and who(4, 1000)]"""
    assert run(program) == [MEASURED, MEASURED, TAKEN]


def test_verdicts_are_for_a_count_of_threads_and_a_deployment(run):
    program = "[torch.set_num_threads(n) or who(4, 1000) for n in (1, 2, 1)]"
    assert run(program) == [MEASURED, MEASURED, TAKEN]
    assert run("who(4, 1000)", OPDOCK_FLAGS="cpu.threads=1") == MEASURED


def test_a_file_that_others_can_write_is_begun_again(run, stored):
    run("who(4, 1000)")
    stored().write_text(stored().read_text().replace("opdock", "torch"))
    stored().chmod(0o666)
    assert run("who(4, 1000)") == MEASURED
    assert stored().stat().st_mode & 0o777 == 0o600


def test_deterministic_algorithms_go_by_no_verdict(run):
    program = """
first = who(4, 1000)
torch.use_deterministic_algorithms(True)
[first, who(4, 1000), who(4, 2000), enable(always=True) and who(4, 3000)]"""
    left = ["deterministic algorithms are on", False]
    assert run(program) == [MEASURED, left, left, TAKEN]


@pytest.mark.parametrize("device", DEVICES)
def test_a_trial_leaves_no_trace(run, stored, device):
    program = """
def work():
    torch.manual_seed(0)
    x, p = torch.zeros(64, 64, device=device), torch.rand(64, 64, device=device)
    x.lerp_(torch.ones_like(x).T, 0.5)
    drawn = p.multinomial(1).tolist()
    return x.unique().tolist(), x._version, drawn, torch.rand(2, device=device).tolist()
stats(reset=True)
got, counted = work(), stats()
opdock.torch.disable()
[got == work(), got[:2], counted["lerp"]["opdock"] + counted["lerp"]["torch"]]"""
    assert run(program, device) == [True, [[0.5], 1], 1]
    assert " lerp " in stored().read_text()


def test_a_bad_call_leaves_no_verdict_on_good_ones(run):
    program = """
x, y = torch.zeros(4, 1000), torch.zeros(4, 1001)
try:
    x < y
except RuntimeError as error:
    told = str(error)
y < y
[told[:20], stats()["lt"]["why"].get("opdock does not take its arguments")]"""
    assert run(program) == ["The size of tensor a", 1]


@needs_gpu
def test_nothing_is_measured_in_a_capture_and_that_verdict_stays(run):
    program = """
known = who(4, 1000)
with torch.cuda.graph(torch.cuda.CUDAGraph()):
    captured = [who(4, 1000), who(4, 2000)]
[known, *captured, who(4, 2000)]"""
    left = ["it was first met in a graph capture", False]
    assert run(program, "cuda") == [MEASURED, TAKEN, left, left]
    assert run("who(4, 2000)", "cuda") == MEASURED


@needs_gpu
def test_a_trial_does_not_spoil_another_threads_capture(run):
    program = """
from concurrent.futures import ThreadPoolExecutor
x, graph, side = torch.ones(4, 1000, device=device), torch.cuda.CUDAGraph(), torch.cuda.Stream()
def beside(k):
    with torch.cuda.stream(side):
        x.topk(k)
with ThreadPoolExecutor(1) as pool:
    pool.submit(beside, 1).result()
    with torch.cuda.graph(graph):
        doubled = x * 2
        pool.submit(beside, 2).result()
graph.replay()
[doubled.unique().tolist(), stats()["topk"]["opdock"]]"""
    assert run(program, "cuda") == [[2], 2]
